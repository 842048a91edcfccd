"""Work on the host that no event covers, as plain Python in a trace with no stacks. Only its idle time shows it."""

from syncscope.analysis.study import Study
from syncscope.graph.spans import Spans


def unseen_host_work(study: Study) -> str | None:
    """The finding about host work whose own events cover next to none of it."""
    idle = study.idle.caused_by("host-work")
    for finding, diagnosis in study.diagnoses.items():
        is_about_it = diagnosis.rule.category == "host-work"
        if is_about_it and 10 * (idle & study.graph.spans(diagnosis.events)).total < idle.total:
            return finding
    return None


def long_host_gaps(study: Study) -> Spans:
    gaps = study.idle.caused_by("host-work")
    lengths = gaps.end - gaps.start
    long = lengths >= lengths.max() // 10
    return Spans(gaps.start[long], gaps.end[long])
