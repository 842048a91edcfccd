"""Finds the numbers in a line of output, without its times, rates and sizes of memory."""

import re
from typing import NamedTuple

_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_BAR_OR_WARNING = re.compile(r"\r|%\||it/s|s/it|[━█]|warning|^\s*cuda_graph:|^(\[rank\d+\]:?\s*)?\[?[WEI]\d{3}", re.I)
_CLOCK = re.compile(r"\d{2,4}[-/]\d\d[-/]\d{2,4}[T_]?|\d+:\d\d(?::\d\d)?(?:[.,]\d+)?\b(?!\.)|\d+(?:-\d\d){2}")
# As loggers write them. An edit moves the lines.
_SOURCE_LINE = re.compile(r"\.py[:(]\d+|\bline(?:no)?[:= ]+\d+|\b[a-z_][\w.]*:[a-z_<][\w>]*:\d+\b(?!\.)", re.I)
_NUMBER = re.compile(r"(?<![\w.])-?(?:(?:\d{1,3}(?:,\d{3})+\b|\d+)(?:\.(\d+))?(?:e([-+]?\d+))?|nan\b|inf\b)", re.I)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_SECONDS = r"s(?:ec|econd)?"
_UNIT = re.compile(rf"\s*(?:[nuµm]s|{_SECONDS}s?|min(?:ute)?s?|h|hours?|[KMGT]i?B|fps|hz|\w+ ?/ ?{_SECONDS})\b", re.I)
_PER_SECOND = re.compile(rf"/ ?{_SECONDS}\b", re.I)
_NOT_COMPUTED = re.compile(
    "times?|timestamp|elapsed|eta|took|runtime|duration|latency|wall|dt|ms|secs?|seconds?|minutes|date|remaining"
    "|speed|throughput|[fsitwuq]ps|mfu|t?flops|mem|memory|vram|rss|[mg]i?b|allocated|reserved|util|utilization"
    "|pid|port|workers|prefetch",
    re.I,
)
# Beside a time, as in "Time 0.41 Data 0.02", such a word alone names a part of it.
_TIME = re.compile(r"(?<![a-z])time(?![a-z])", re.I)
_PHASE = re.compile("data|load|loading|loader|fetch|io|forward|fwd|backward|bwd", re.I)
_SCORE = re.compile(
    "acc|accuracy|top|correct|hits?|err|errors?|[cw]er|precision|recall|prec|sensitivity|specificity|hr|ndcg|mrr", re.I
)
_F_SCORE = re.compile(r"(?<![a-z])f1(?!\d)", re.I)
# A row of a confusion matrix as NumPy or torch prints it, and one of scikit-learn's classification_report
_ROW_OF_COUNTS = re.compile(r"\s*(?:tensor\()?\[+[\d\s,]+\]+[,)]?")
_ROW_OF_SHARES = re.compile(r"(?:\s+[01]\.\d+){1,3}\s+(\d+)$")
_OF_ANOTHER_TABLE = re.compile(r"\d\.|^\s*\d+\t")  # In place of a class's name: more fractions, or an epoch and a tab


class Number(NamedTuple):
    value: float
    resolution: float  # Of its last digit, or 0 for a whole number
    text: str
    is_score: bool = False  # It counts right or wrong answers, and so moves in jumps.
    answers: int = 0  # How many it is about, where a table's row tells that


class Line(NamedTuple):
    form: str  # The same for all that one statement prints
    numbers: dict[int, Number]  # By their place among all of the line's
    text: str


def is_computed(name: str) -> bool:
    """False for the name of something that depends on the clock or the machine."""
    return not _PER_SECOND.search(name) and not any(map(_NOT_COMPUTED.fullmatch, _WORD.findall(name)))


def is_score(name: str) -> bool:
    return any(map(_SCORE.fullmatch, _WORD.findall(name))) or _F_SCORE.search(name) is not None


def parse_line(text: str) -> Line | None:
    """None for a progress bar, a warning, or a line with no number."""
    text = _COLOURS.sub("", text).rstrip()
    if _BAR_OR_WARNING.search(text):
        return None
    plain = _CLOCK.sub(" ", _SOURCE_LINE.sub(" ", text))
    found = list(_NUMBER.finditer(plain))
    numbers, position, counts, scores = {}, 0, True, False
    for place, match in enumerate(found):
        name = re.split(r"[|,;]", plain[position : match.start()])[-1]
        if words := _WORD.findall(name):  # Or else the last name holds, as in "Time 0.41 (0.52)"
            is_phase = all(map(_PHASE.fullmatch, words)) and _TIME.search(plain)
            counts, scores = is_computed(name) and not is_phase, is_score(name)
        position = match.end()
        unit = _UNIT.match(plain, position)
        # In "loss 0.5 tok/s 900" the unit is the next number's name.
        if unit and not (unit[0][0].isspace() and re.match(r"[\s:=]*-?\d", plain[unit.end() :])):
            position = unit.end()
        elif counts:
            decimals, exponent = match.groups()
            is_whole = decimals is None and exponent is None
            resolution = 0 if is_whole else 10.0 ** min(int(exponent or 0) - len(decimals or ""), 300)
            numbers[place] = Number(float(match[0].replace(",", "")), resolution, match[0], scores)
    numbers |= _in_a_table(plain, numbers)
    form = "".join(_NUMBER.sub("#", plain).split())
    return Line(form, numbers, " ".join(text.split())) if numbers else None


def _in_a_table(text: str, numbers: dict[int, Number]) -> dict[int, Number]:
    if _ROW_OF_COUNTS.fullmatch(text) and len(numbers) > 1:
        answers, cells = sum(each.value for each in numbers.values()), numbers
    elif "  " in text and (row := _ROW_OF_SHARES.search(text)) and not _OF_ANOTHER_TABLE.search(text[: row.start()]):
        answers, cells = int(row[1]), {place: each for place, each in numbers.items() if each.resolution}
    else:
        return {}
    return {place: each._replace(answers=int(answers)) for place, each in cells.items()}
