"""The findings of a whole report, one for each site, with counts that compare across recordings."""

import math
from dataclasses import dataclass

from syncscope.findings.document import Report
from syncscope.findings.report import HOST_SYNC, Finding, TraceReport, ranked, with_symptoms

_SAMPLING = 1.25  # A rate over the whole run is known to this factor


@dataclass(frozen=True, eq=False)
class Site:
    """A finding, counted in the trace where it is most frequent. A trace with no steps counts as one step."""

    finding: Finding
    count: int  # Inside steps
    steps: int
    steps_seen: int
    burst: int = 0  # Set where the figures are over the whole run: the most that one step has

    @property
    def per_step(self) -> float:
        return self.count / self.steps

    @property
    def is_regular(self) -> bool:
        return self.steps_seen == self.steps > 1 and self.count % self.steps == 0

    def explains(self, steps: int) -> int:
        """The highest count that the same code could give in a recording of that many steps.

        Five steps with one sync may be a sync that happens once, or in every third step:

            . . x . .               1 in 5
            . . x                   1 in 3 is the same code
            . . x . . x . . x       and so is 3 in 9
        """
        if self.burst:
            return self.burst * math.ceil(_SAMPLING * self.per_step / self.burst * steps)
        if 0 < self.steps_seen < self.steps:
            burst = math.ceil(self.count / self.steps_seen)
            return self.count if steps == self.steps else burst * self._recurrences(self.steps_seen, steps)
        in_every_step, occasional = divmod(self.count, self.steps)
        return in_every_step * steps + self._recurrences(occasional, steps)

    def _recurrences(self, seen: int, steps: int) -> int:
        if seen == 0 or steps <= self.steps:
            return min(seen, steps)
        shortest_period = self.steps // (seen + 1) + 1
        return max(math.ceil(steps / shortest_period), math.ceil(seen * steps / self.steps))


def sites_of(report: Report) -> list[Site]:
    """What matters comes first. A job's sites hold its merged findings, whose gains are those of the whole job."""
    merged = {finding.id: finding for finding in with_symptoms(ranked(report.job.findings))} if report.job else {}
    sites: dict[str, Site] = {}
    for trace in report.traces:
        for finding in with_symptoms(ranked(trace.findings)):
            site = _site(merged.get(finding.id, finding), finding, trace)
            if finding.id not in sites or site.per_step > sites[finding.id].per_step:
                sites[finding.id] = site
    for finding in merged.values():
        if finding.category != HOST_SYNC:  # Such as a straggler, which no single rank shows
            sites.setdefault(finding.id, Site(finding, round(finding.count_per_step), 1, 0))
    if merged:
        return [sites[key] for key in merged if key in sites] + [
            site for key, site in sites.items() if key not in merged
        ]
    return sorted(sites.values(), key=lambda site: site.finding.harmless)


def findings_of(report: Report) -> list[Finding]:
    return with_symptoms(ranked(report.job.findings)) if report.job else [site.finding for site in sites_of(report)]


def _site(shown: Finding, counted: Finding, trace: TraceReport) -> Site:
    if counted.run_count_per_step is not None and trace.whole_run:
        steps = trace.whole_run.steps
        count = max(round(counted.run_count_per_step * steps), 1)
        burst = counted.count / counted.steps_seen if counted.steps_seen else counted.evidence.get("syncs_each_time", 1)
        return Site(shown, count, steps, min(count, steps), math.ceil(round(burst, 1)))
    steps = max(trace.steps, 1)
    return Site(shown, round(counted.count_per_step * steps), steps, counted.steps_seen)
