"""Takes secrets out of text that is stored or shown: labels, source lines and a program's output."""

import functools
import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence

MASK = "***"

_SECRET_WORDS = {"password", "passwd", "passphrase", "secret", "secrets", "credential", "credentials", "apikey"}
# Wherever they stand, as in WANDB_API_KEY_TEAM
_SECRET_PAIRS = {("api", "key"), ("access", "key"), *((kind, "token") for kind in ("access", "api", "auth", "hf"))}
_SECRET_ENDINGS = {"token", "key", "auth", "authorization", "pass", "pw", "pat", "cookie", "dsn", "webhook", "sig"}
# In this field most tokens and keys are no secrets: `pad_token`, `--sort-key`.
_HARMLESS_KINDS = set(
    "bos eos pad unk sep cls mask eot start end stop special image video audio next last first per max min num new "  # noqa: SIM905
    "sort label input output text data metric monitor target feature cache primary dict state obs rng prng loss "
    "forward backward second single one two".split()
)
_SHORTEST_KNOWN = 6  # A shorter value would match ordinary text.

_SHAPES = re.compile(
    r"""(?<![A-Za-z0-9_])(?:
        hf_(?=[a-z]*[A-Z0-9])[A-Za-z0-9]{10,}(?!\w) | hf_[a-z]{30,} | api_org_\w{20,}
      | gh[pousr]_[A-Za-z0-9]{12,} | github_pat_\w{20,} | glpat-[\w-]{12,} | wandb_v1_\w{20,}
      | sk-[\w-]{16,} | [sr]k_(?:live|test)_\w{10,} | xox[a-z]-[\w-]{10,} | pypi-[\w-]{30,} | dapi[0-9a-f]{32}
      | (?:AKIA|ASIA)[A-Z0-9]{12,} | AIza[\w-]{30,} | ya29\.[\w-]{20,} | nvapi-[\w-]{20,}
      | eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]* | eyJ[A-Za-z0-9+/]{40,}=*
    )
    | -----BEGIN[A-Z ]*PRIVATE[ ]KEY-----[\s\S]*?(?:-----END[A-Z ]*-----|\Z)
    | (?<=Bearer[ ])[\w.~+/=-]{8,} | (?<=Basic[ ])(?=\w*[0-9=+/])[A-Za-z0-9+/=]{12,}
    | (?<=["'])(?=[\w+=]*[0-9][A-Za-z]+[0-9])[A-Za-z0-9+=]{32,}(?=["'])
    | (?<=wandb[ ]login[ ])\w{20,} | (?<=--relogin[ ])\w{20,}
    | (?<=hooks\.slack\.com/services/)[\w/]+ | (?<=/api/webhooks/)[\w/-]+
    """,
    re.VERBOSE,
)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,200}:)[^\s/]{1,500}(?=@)|(://)[\w-]{20,500}(?=@)")
_QUOTED = r"""(?P<quote>["'])(?P<quoted>(?:\\.|(?!(?P=quote)).)+)(?:(?P=quote)|$)"""
_NAME = r"(?<![\w-])(?P<name>[\w-]{2,80})"
# token="…", "token": "…", environ["TOKEN"] = "…", token: str = "…", getenv("TOKEN", "…"), "--token", default="…"
_NAMED_STRING = re.compile(
    rf"""(?={_NAME}(?:["']?\]?\s*(?::\s*\w+\s*)?(?:==?|:)|["'],(?:\s*type=\w+,)?(?:\s*default\s*=)?)\s*[rbf]?{_QUOTED})""",
    re.MULTILINE,
)
_NAMED_WORD = re.compile(rf"""(?={_NAME}(?:=|:[ ]+)(?P<word>[^\s"'&,;)]+))""")
_OPTION = re.compile(r"""(?=(?<![\w-])(?P<name>--[\w.-]{2,80})[ =](?P<word>[^\s"'-][^\s"']*))""")
_URL_FIELD = re.compile(r"""(?=[?&](?P<name>[\w-]{2,80})=(?P<word>[^\s"'&]+))""")
_LITERALS = re.compile(r"""#[^\n]*|("{3}|'{3}|"|')(?:\\.|(?!\1).)*(?:\1|\Z)""", re.DOTALL)
_LOGIN = re.compile(rf"(?:login|authenticate|set_token|save_token)\w*\(\s*{_QUOTED}", re.IGNORECASE)


def is_secret_name(name: str) -> bool:
    words = re.findall(r"[a-z]+", re.sub(r"([a-z])([A-Z])", r"\1_\2", name).lower())
    if not words or words[-1] in ("file", "path", "dir"):
        return False
    if _SECRET_PAIRS.intersection(itertools.pairwise(words)) and words[-1] not in ("env", "name", "var"):
        return True
    if _SECRET_WORDS.intersection(words) or words[-1].endswith(("password", "accesstoken", "authtoken", "signature")):
        return True
    return words[-1] in _SECRET_ENDINGS and not _HARMLESS_KINDS.intersection(words[-2:-1])


def secrets_in(words: Sequence[str] = (), variables: Mapping[str, str] | None = None) -> set[str]:
    """The values that a command passes under a secret's name. A program may print them with no name."""
    pairs = [*(variables or {}).items(), *(word.partition("=")[::2] for word in words)]
    pairs += [(name, value) for name, value in itertools.pairwise(words) if _takes_value(name, value)]
    return {value for name, value in pairs if len(value) >= _SHORTEST_KNOWN and is_secret_name(name)}


def mask_words(words: Sequence[str]) -> list[str]:
    """For a command line, where NAME=VALUE may be a variable or an override."""
    masked = []
    for previous, word in zip(["", *words], words, strict=False):
        name, _, value = word.partition("=")
        if _takes_value(previous, word) and is_secret_name(previous):
            masked.append(MASK)
        elif value and " " not in name and is_secret_name(name):
            masked.append(f"{name}={MASK}")
        else:
            masked.append(mask(word))
    return masked


def mask(text: str, known: Iterable[str] = ()) -> str:
    """For a program's output, and any other text."""
    return _mask_named(mask_source(text, known), _NAMED_WORD, "word")


def mask_source(text: str, known: Iterable[str] = ()) -> str:
    """For code, in which `token=args.token` holds no secret."""
    for secret in sorted({*known, *_own_secrets()}, key=len, reverse=True):
        text = text.replace(secret, MASK)
    text = _SHAPES.sub(MASK, text)
    text = _URL_PASSWORD.sub(lambda match: (match[1] or match[2]) + MASK, text)
    text = _LOGIN.sub(lambda match: match[0].replace(match["quote"] + match["quoted"], match["quote"] + MASK), text)
    for pattern, group in ((_NAMED_STRING, "quoted"), (_OPTION, "word"), (_URL_FIELD, "word")):
        text = _mask_named(text, pattern, group)
    return text


def without_literals(code: str) -> str:
    """With no comment, and every string masked. The lines stay as they are."""
    return _LITERALS.sub(lambda match: "" if match[0][0] == "#" else f'"{MASK}"' + "\n" * match[0].count("\n"), code)


def _mask_named(text: str, pattern: re.Pattern[str], group: str) -> str:
    pieces, end = [], 0
    for match in pattern.finditer(text):
        name, value = match["name"], match[group]
        # As in `log(rows, key="loss")` and `token == "<eos>"`
        is_word_of_code = (name in ("key", "pass") and len(value) < 16) or (name == "token" and value[0] in "<[")
        if match.start(group) >= end and is_secret_name(name) and not is_word_of_code:
            pieces += [text[end : match.start(group)], MASK]
            end = match.end(group)
    return "".join([*pieces, text[end:]])


def _takes_value(option: str, following: str) -> bool:
    return option.startswith("-") and "=" not in option and not following.startswith("--")


@functools.cache
def _own_secrets() -> set[str]:
    return {value for value in secrets_in(variables=os.environ) if not os.path.isabs(value)}
