"""What `bench` and `fix` found, as the page takes it. The words are the terminal's."""

from collections.abc import Iterator

from syncscope.findings.bench import Bench
from syncscope.findings.fixes import Described, Fixed, LeftAlone
from syncscope.render import bench as bench_words
from syncscope.render import fixes as fix_words
from syncscope.render.page.words import Json
from syncscope.render.plain import place_text
from syncscope.render.sections.section import Section

_TONES = {"green": "good", "red": "bad", "yellow": "warn"}
_REACH = ("Covered", "Not seen")
_SAMENESS = {
    "identical": "Identical",
    "within-variation": "Within the variation",
    "rounding": "Equal up to rounding",
    "unknown": "Cannot tell",
    "different": "Different",
}


def bench_page(bench: Bench, diff: str) -> Json:
    """`diff` leads from one script to the other. It is empty where the versions are not two files."""
    return {
        "name": "bench",
        "verdicts": [_verdict(*each) for each in bench_words.verdicts(bench)],
        "parts": [
            _timings(bench),
            *_compared(bench),
            *_patch(
                "The change", "From the first script to the second. Other files are not shown.", diff, "bench.patch"
            ),
            _method(bench),
        ],
    }


def fix_page(fixed: Fixed) -> Json:
    total = fixed.total
    verdicts = [fix_words.headline(fixed), *(bench_words.verdicts(total)[1:] if total else ())]
    options = f" It also needs these options, which no file holds: `{fixed.command}`" * bool(fixed.command)
    hint = ("It was timed against the original." if total else "It is untimed.") + options
    parts = [
        *_patch("The patch", hint, fixed.diff, "syncscope.patch"),
        *([_timings(total), *_compared(total)] if total else ()),
        *_attempts(fixed),
        *(
            part
            for number, each in enumerate(fixed.shown, start=1)
            for part in _patch(
                fix_words.SHOWN, _shown_hint(each.edit, each.command), each.diff, f"shown-{number}.patch"
            )
        ),
        *_not_written(fixed),
        *([_method(total)] if total else ()),
    ]
    return {
        "name": "fix",
        "verdicts": [_verdict(*each) for each in verdicts],
        "notes": fix_words.notes(fixed),
        "parts": parts,
    }


def _verdict(sentence: str, style: str, detail: str) -> Json:
    return {"sentence": sentence, "tone": _TONES.get(style.rpartition(" ")[2]), "detail": detail}


def _patch(title: str, hint: str, diff: str, file: str) -> list[Json]:
    return [{"title": title, "hint": hint, "patch": diff, "file": file}] if diff else []


def _shown_hint(edit: Described, command: str | None) -> str:
    return " ".join(filter(None, [f"{edit.title}. Untimed.", edit.gives_up, command and f"`{command}`"]))


def _timings(bench: Bench) -> Section:
    return Section(
        title="Timings",
        hint="With no profiler.",
        facts=[("Before", bench.before.label), ("After", bench.after.label)],
        columns=["", "Before", "After"],
        rows=bench_words.figures(bench),
    )


def _compared(bench: Bench) -> Iterator[Section]:
    def share(value: float | None) -> str:
        return "" if value is None else f"{value:.2g}"

    results = bench.results
    if first := results.first_difference:
        where = f"{first.what}, at step {first.step}" + f" on rank {first.rank}" * (first.rank is not None)
        yield Section(
            title="The first difference", facts=[("In", where), ("Before", first.before), ("After", first.after)]
        )
    yield Section(
        title="What was compared",
        hint="Differences are shares of the quantity's size. The variation is between runs of the first version."
        * bool(results.compared),
        text=["Nothing could be compared."] * (not results.compared),
        facts=[each for each in bench_words.remarks(bench) if each[0] in _REACH],
        columns=["Quantity", "Outcome", "Up to step", "Difference", "Variation"],
        rows=[
            (each.name, _SAMENESS[each.status], f"{each.steps:,}", share(each.difference), share(each.variation))
            for each in results.compared
        ],
        text_columns=(0, 1),
    )


def _method(bench: Bench) -> Section:
    return Section(
        title="How it was measured",
        facts=[each for each in bench_words.remarks(bench) if each[0] not in ("Compared", *_REACH)],
    )


def _edit_facts(edit: Described) -> list[tuple[str, str]]:
    where = f" ({', '.join(edit.places)})" * bool(edit.places)
    return [("Edit", edit.title + where), *[("Gives up", edit.gives_up)] * bool(edit.gives_up)]


def _attempts(fixed: Fixed) -> Iterator[Section]:
    for attempt in fixed.attempts:
        reason = [("Results" if attempt.outcome == "kept" else "Why", attempt.reason)] * bool(attempt.reason)
        facts = [*(fact for edit in attempt.edits for fact in _edit_facts(edit)), *reason]
        yield Section(title=fix_words.OUTCOMES[attempt.outcome][0], hint=fix_words.timed(attempt), facts=facts)


def _not_written(fixed: Fixed) -> Iterator[Section]:
    if withheld := fixed.withheld:
        facts = [fact for edit in withheld.edits for fact in _edit_facts(edit)]
        yield Section(title=fix_words.WITHHELD, hint=fix_words.withheld_gain(withheld), facts=facts)
    if left := fix_words.left_alone(fixed):
        yield Section(title="Left as advice", facts=[fact for each in left for fact in _advice_facts(each) if fact[1]])


def _advice_facts(left: LeftAlone) -> list[tuple[str, str]]:
    finding = left.finding
    place = f" ({place_text(finding)})" * bool(finding.location)
    return [(f"Finding {finding.number}", finding.title + place), ("Fix", finding.fix), ("Not written", left.reason)]
