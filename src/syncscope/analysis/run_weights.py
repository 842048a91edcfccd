"""Weights the gains of the recorded steps by the whole run."""

from collections.abc import Sequence
from statistics import fmean, median

from msgspec import Struct

from syncscope.analysis.prediction import Diagnoses, Keys, Predictions, to_ms
from syncscope.analysis.step_causes import cause_in_run
from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Diagnosis
from syncscope.diagnosis.syncs.run_rates import run_frequency, step_counts
from syncscope.findings.report import HOST_SYNC, Finding, rate_of, with_symptoms
from syncscope.findings.whole_run import RunPoint, RunReport
from syncscope.replay.model import Gain


class RunWeights(Struct, frozen=True):
    context: Context
    diagnoses: Diagnoses
    predictions: Predictions | None

    def speedup(self, keys: Keys, gain: Gain | None) -> float | None:
        """None where the recorder did not watch the run."""
        run, members = self.context.whole_run, [self.diagnoses[key] for key in keys]
        if run is None:
            return None
        saved = sum(each.run_share or 0 for each in members)
        if gain is not None and self.predictions is not None:
            replayed = [self.diagnoses[key] for key in keys if key in self.predictions.replayed]
            # A gain from outside the replayed steps is over the run already.
            usual_ns = max(run.median_step_ns, self.predictions.replay.baseline.loader_ns)
            usual_share = min(usual_ns / run.mean_step_ns, 1) if replayed else 1
            saved += (1 - 1 / max(gain.speedup, 1)) * usual_share * max(map(self._rarity, replayed), default=1)
        return round(1 / max(1 - saved, 0.01), 4) if saved or gain else None

    def _rarity(self, diagnosis: Diagnosis) -> float:
        """Below 1 for a sync that the replayed steps happened to catch."""
        steady = self.context.graph.steps.steady
        if step_counts(self.context, diagnosis)[steady.start : steady.stop].all():
            return 1
        return min(run_frequency(self.context, diagnosis) or 1, 1)

    def count_per_step(self, key: str) -> float | None:
        diagnosis = self.diagnoses[key]
        if (frequency := run_frequency(self.context, diagnosis)) is None:
            return diagnosis.run_count_per_step
        return round(frequency * float(step_counts(self.context, diagnosis).mean()), 6)

    def report(self, findings: Sequence[Finding]) -> RunReport | None:
        run, recording = self.context.whole_run, self.context.graph.trace.recording
        if run is None:
            # An older recording has only the steps before its window.
            timings = recording.unprofiled_step_ns if recording else ()
            if not timings:
                return None
            return RunReport(
                steps=len(timings), mean_step_ms=to_ms(fmean(timings)), median_step_ms=to_ms(median(timings))
            )
        reachable = tuple(
            key for key, each in self.diagnoses.items() if len(each.syncs) and each.advice.fix.is_reachable
        )
        syncs = [each for each in with_symptoms(findings) if each.category == HOST_SYNC]
        return RunReport(
            steps=run.steps,
            mean_step_ms=to_ms(run.mean_step_ns),
            median_step_ms=to_ms(run.median_step_ns),
            series=[
                RunPoint(
                    first_step=each.first_step,
                    steps=each.steps,
                    mean_ms=to_ms(each.mean_ns),
                    longest_ms=to_ms(each.longest_ns),
                    host_mean_ms=to_ms(each.host_mean_ns),
                    cause=cause,
                    finding=key,
                )
                for each in run.series
                for cause, key in [cause_in_run(each, run, self.diagnoses)]
            ],
            period=run.period,
            warm_up_steps=run.warm_up_steps,
            warm_up_share=round(run.warm_up_share, 4),
            slow_share=round(run.slow_share, 4),
            syncs_per_step=round(sum(map(rate_of, syncs)), 6) if run.counts_syncs else None,
            counts_syncs=run.counts_syncs,
            reachable_speedup=self.speedup(reachable, self.predictions.reachable) if self.predictions else None,
        )
