"""A parser for the broken JSON that profilers write. On valid JSON it agrees with any other, and repairs nothing."""

import json
import re
from collections import Counter

from syncscope.read import limits
from syncscope.read.damage import Repair
from syncscope.read.decoding.values import Numeral
from syncscope.read.limits import Unreadable

_SEPARATORS = re.compile(rb"[ \t\r\n,]*+")
_KEY = re.compile(rb'"((?:[^"\\]++|\\.)*+)"\s*+:\s*+', re.DOTALL)
_WORDS = rb"[A-Za-z][\w ()/%.-]{0,80}+"
_KEY_WITHOUT_QUOTE = re.compile(rb'"?(%s)"?:\s*+' % _WORDS)
_START_OF_BARE_KEY = re.compile(rb'%s"?\Z' % _WORDS)
_START_OF_KEY = re.compile(rb'"(?:[^"\\]++|\\.)*+(?:\\|"\s*+)?\Z', re.DOTALL)
_UP_TO_QUOTE = re.compile(rb'(?:[^"\\]++|\\.)*+"', re.DOTALL)
_PLAIN_TEXT = re.compile(rb"[ !#-\[\]-~]*+")
_BAD_ESCAPE = re.compile(r'(?:[^\\]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+\\')
_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x1f]")

# What follows the quote that really ends a string. The end of the data always passes, since more may come.
_AFTER_MEMBER = re.compile(
    rb'[ \t]*+[\r\n]\s*+\}|\s*+(?:\Z|,[\s,]*+(?:\Z|\}|"(?:[^"\\]++|\\.)*+(?:\\?\Z|"\s*+(?::|\Z)))'
    rb'|,\s*+(?:%s(?:"(?::|\Z)|\Z)|"%s:\s*+[-\d"{\[]|(?:ph|cat|name|pid|tid|ts|dur|args):)'
    % (_WORDS, _WORDS)
    + rb'|\}[\s}\]]*+(?:\Z|,\s*+(?:\Z|[-\w"{}\[\]])|\{)|(?<=\s)"[\w ]++"\s*+:)',
    re.DOTALL,
)
_AFTER_ITEM = re.compile(rb'\s*+(?:\Z|,\s*+(?:\Z|[-\d"{\[\]]|true|false|null|[a-z]{1,4}\Z)|\]\s*+(?:\Z|[,}\]]))')
_MAX_BARE_QUOTES = 1000
_SWALLOWED_FIELD = re.compile(rb'"(?:ts|pid|ph)"\s*+:')  # Shows that the closing quote is missing altogether

# No key starts with a digit, so in an object a comma between digits is part of the number.
_WORD_IN_OBJECT = re.compile(rb'(?:[^\s,:"{}\[\]]++|(?<=\d),(?=\d))*+')
_WORD_IN_ARRAY = re.compile(rb'[^\s,:"{}\[\]]*+')
_INTEGER = re.compile(rb"-?(?:0|[1-9]\d{0,19})")
_NUMBER = re.compile(rb"-?(?:0|[1-9]\d*+)(?:\.\d++)?(?:[eE][-+]?\d++)?")
_LOCAL_NUMBER = re.compile(rb"[-+]?[\d.,]++(?:[eE][-+]?\d++)?")
_NON_FINITE = re.compile(rb"[-+]?(?:inf|nan|1\.#)", re.IGNORECASE)
# The value of a key. An escaped quote, or one that opens a string, has no word character before it.
_BAD_NUMBERS = {
    Repair.NUMBER_FORMAT: re.compile(rb'":(?<=[\w)%]":)\s*+(-?\d[\d.]*+(?:,\d[\d.]*+)++)(?=\s*+[,}])'),
    Repair.NON_FINITE: re.compile(rb'":(?<=[\w)%]":)\s*+(-?(?:inf|nan|NaN|Infinity))(?=\s*+[,}])'),
}
_LITERALS = {b"true": True, b"false": False, b"null": None}


class Incomplete(Exception):
    """The data ends inside the value."""


class Malformed(Exception):
    """The value is beyond repair."""


class Parser:
    """Parses from `position` on and leaves it after the value. Numbers with a fraction stay text, to stay exact."""

    def __init__(self, data: bytes, position: int = 0) -> None:
        self.data = data
        self.position = position
        self.repairs: Counter[Repair] = Counter()
        self._values = 0

    def value(self, depth: int = 0, in_object: bool = True) -> object:
        if depth > limits.MAX_DEPTH:
            raise Unreadable(f"its JSON is nested deeper than the limit of {limits.MAX_DEPTH} levels")
        self._values += 1
        if self._values > limits.MAX_REPAIRED_VALUES:
            raise Unreadable(f"a broken item holds more than the limit of {limits.MAX_REPAIRED_VALUES:,} values")
        first = self._next_byte()
        if first == b"{":
            members: dict[str, object] = {}
            while self._has_item(b"}", is_first=not members):
                key = self.key()
                members[key] = self.value(depth + 1)
            return members
        if first == b"[":
            items: list[object] = []
            while self._has_item(b"]", is_first=not items):
                items.append(self.value(depth + 1, in_object=False))
            return items
        if first == b'"':
            return self._string(_AFTER_MEMBER if in_object else _AFTER_ITEM)
        return self._word(in_object)

    def key(self) -> str:
        if found := _KEY.match(self.data, self.position):
            self.position = found.end()
            return self._text(found[1])
        # A key that holds a colon and is cut off looks like one that lost its quote.
        if _START_OF_KEY.match(self.data, self.position):
            raise Incomplete
        if found := _KEY_WITHOUT_QUOTE.match(self.data, self.position):
            self.position = found.end()
            self.repairs[Repair.KEY_QUOTE] += 1
            return found[1].decode()
        raise Incomplete if _START_OF_BARE_KEY.match(self.data, self.position) else Malformed

    def _next_byte(self) -> bytes:
        if self.position >= len(self.data):
            raise Incomplete
        return self.data[self.position : self.position + 1]

    def _has_item(self, closer: bytes, is_first: bool) -> bool:
        separators = _matched(_SEPARATORS, self.data, self.position + is_first)
        self.position += is_first + len(separators)
        is_closed = self._next_byte() == closer
        if separators.count(b",") != (not is_first and not is_closed):
            self.repairs[Repair.PUNCTUATION] += 1
        self.position += is_closed
        return not is_closed

    def _word(self, in_object: bool) -> object:
        word = _matched(_WORD_IN_OBJECT if in_object else _WORD_IN_ARRAY, self.data, self.position)
        self.position += len(word)
        follower = self._next_byte()
        if _INTEGER.fullmatch(word):
            return int(word)
        if word in _LITERALS:
            return _LITERALS[word]
        if _NUMBER.fullmatch(word):
            if abs(float(word)) == float("inf"):
                self.repairs[Repair.NON_FINITE] += 1
        elif _NON_FINITE.match(word):
            self.repairs[Repair.NON_FINITE] += 1
        elif _LOCAL_NUMBER.fullmatch(word):
            self.repairs[Repair.NUMBER_FORMAT] += 1
        elif follower in b":]" if in_object else not word:
            raise Malformed
        else:
            self.repairs[Repair.BAD_VALUE] += 1
            return word.decode(errors="replace") or None
        return Numeral(word.decode(errors="replace"))

    def _string(self, after: re.Pattern[bytes]) -> str:
        start = self.position + 1
        end, has_bare_quotes = self._closing_quote(start, after)
        self.position = end + 1
        if has_bare_quotes:
            if _SWALLOWED_FIELD.search(self.data, start, end):
                raise Malformed
            self.repairs[Repair.BARE_QUOTE] += 1
        return self._text(self.data[start:end])

    def _closing_quote(self, start: int, after: re.Pattern[bytes]) -> tuple[int, bool]:
        """Where the string ends, and whether unescaped quotes stand inside it."""
        data, position = self.data, start
        fallback = None
        open_brackets = 0
        for inner_quotes in range(_MAX_BARE_QUOTES):
            piece = _UP_TO_QUOTE.match(data, position)
            if piece and after.match(data, piece.end()):
                is_candidate = True
            else:
                # "C:\logs\", "pid": the backslash hides the closing quote.
                is_candidate = False
                hidden = data.rfind(b'\\"', position, piece.end() - 1 if piece else len(data))
                if hidden >= 0 and piece and fallback is None and after.match(data, hidden + 2):
                    return hidden + 1, inner_quotes > 0
            if piece is None:
                break
            position = piece.end()
            open_brackets += sum(map(piece[0].count, b"{[(")) - sum(map(piece[0].count, b"}])"))
            if is_candidate:
                # In "{"a": "b", "c": "d"}(3): call" the quote after b is followed by a key, but ends no string.
                if inner_quotes % 2 == 0 or (open_brackets <= 0 and fallback is None):
                    return position - 1, inner_quotes > 0
                fallback = fallback or position - 1
            if fallback and (open_brackets < 0 or _SWALLOWED_FIELD.match(data, position - 1)):
                break
        if fallback:
            return fallback, True
        raise Incomplete if piece is None else Malformed

    def _text(self, raw: bytes) -> str:
        if _PLAIN_TEXT.fullmatch(raw):
            return raw.decode()
        text = raw.decode(errors="surrogateescape")
        if _CONTROL.search(text):
            self.repairs[Repair.CONTROL_CHARACTER] += 1
        if _BAD_ESCAPE.match(text):
            # One bad escape shows that the writer escaped nothing: in lib\nn\modules, \n is no line break.
            self.repairs[Repair.BACKSLASH] += 1
        elif "\\" in text:
            quoted = re.sub(r'(\\.)|"', lambda found: found[1] or '\\"', text, flags=re.DOTALL)
            text = json.loads(f'"{quoted}"', strict=False)
        text, invalid = _SURROGATE.subn("\ufffd", text)
        if invalid:
            self.repairs[Repair.ENCODING] += 1
        return text


def with_bad_numbers_quoted(text: bytes) -> tuple[bytes, Counter[Repair]]:
    """A shortcut for the faults that can touch every event of a file. `values` reads such numbers from strings."""
    repairs: Counter[Repair] = Counter()
    for repair, pattern in _BAD_NUMBERS.items():
        text, repairs[repair] = pattern.subn(lambda found: b'":"%s"' % found[1], text)
    return text, +repairs


def _matched(pattern: re.Pattern[bytes], data: bytes, position: int) -> bytes:
    found = pattern.match(data, position)
    return found[0] if found else b""
