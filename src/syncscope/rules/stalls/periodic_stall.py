from collections.abc import Iterator

import numpy as np

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.cpu_load import is_crowded
from syncscope.diagnosis.rule import Advice, Diagnosis, SlowedSteps, TraceRule
from syncscope.diagnosis.shape_stalls import find_stalls
from syncscope.findings.units import counted, ms
from syncscope.fixes.loading import lasting_workers
from syncscope.fixes.manual import host
from syncscope.fixes.recipe import Fix
from syncscope.graph.arrays import NONE
from syncscope.graph.attribution.code_locations import place_of_stack
from syncscope.graph.long_run.stall_kinds import StallKind
from syncscope.graph.loop.loader import is_late_batch
from syncscope.trace import NS_PER_MS

_KINDS: dict[StallKind, tuple[str, Fix]] = {
    "logging": ("Logging", host.DO_LESS_OFTEN(how="Log less often, or hand the writing to another thread.")),
    "evaluation": (
        "Evaluation",
        host.DO_LESS_OFTEN(how="Evaluate less often or on fewer samples, with larger batches, under torch.no_grad()."),
    ),
    "checkpoint": ("Saving a checkpoint", host.SAVE_IN_BACKGROUND()),
    "loader-restart": ("The data loader's restart", lasting_workers.KEEP_WORKERS()),
    "data-loading": (
        "Waiting for a batch",
        host.DO_LESS_OFTEN(
            how="Give the loader more workers or a larger prefetch_factor, or make its slowest samples cheaper."
        ),
    ),
    "garbage-collection": ("Garbage collection", host.FREEZE_GARBAGE()),
    "inference": (
        "Extra model work, such as a rollout or a prefill,",
        host.DO_LESS_OFTEN(how="If it is a loop, make fewer, larger calls there. Fix the syncs that it has."),
    ),
    "other": ("Other host work", host.DO_LESS_OFTEN()),
}
# Samples do not look inside a model.
_SLOW_CALL = (
    "A slow call of the model",
    host.DO_LESS_OFTEN(
        how="The recording cannot tell why. Most often the model meets a new shape, and compiles or plans for it: if "
        "so, pad to a few shapes. It can also be other programs on the machine."
    ),
)
_ON_A_CROWDED_MACHINE = host.DO_LESS_OFTEN(
    how="Other processes kept most cores busy, which alone can cause such stalls. Record again when cores are free."
)
_WORTH_A_HEADLINE, _MOST_OF_THE_RUN = 0.15, 0.5


class PeriodicStall(TraceRule):
    """A few recorded steps can miss most of a run's time: checkpoints, evaluations, logging, a loader's restart at
    each epoch, garbage collection. `syncscope run` times every step, and samples where the slow ones spend their time.

    The speedup assumes that the stall goes away completely, so it is an upper limit.
    """

    name = "periodic-stall"
    title = "A stall repeats during the run"
    category = "stall"
    recipes = (host.SAVE_IN_BACKGROUND, lasting_workers.KEEP_WORKERS, host.FREEZE_GARBAGE, host.DO_LESS_OFTEN)
    needs_gpu_work = False
    is_ceiling = True

    def check(self, context: Context) -> Iterator[Diagnosis]:
        run = context.whole_run
        for stall in run.stalls if run else ():
            if stall.is_slow_call and context.once(find_stalls):
                continue  # The trace shows its cause, which has a finding of its own.
            if context.graph.loader and is_late_batch(stall):
                continue  # That is the loader's pace, which the replay has.
            # Below the user's line, the stack is only that of one sample.
            stack = stall.stack[: stall.stack.index(stall.location) + 1] if stall.location in stall.stack else ()
            subject, fix = _SLOW_CALL if stall.is_slow_call else _KINDS[stall.kind]
            each_ms = stall.lost_ns / stall.count / NS_PER_MS
            often = f"every {stall.period:,} steps" if stall.period else f"in {counted(stall.count, 'step')} of the run"
            figures = f"{subject} takes {stall.share:.0%} of the whole run: {ms(each_ms)}, {often}."
            evidence = {"run_share": stall.share, "stall_ms": each_ms, "stalls": stall.count}
            may_be_load = stall.kind == "other" and not stall.period and is_crowded(context.graph.trace)
            leads = stall.share >= (_MOST_OF_THE_RUN if stall.is_slow_call or may_be_load else _WORTH_A_HEADLINE)
            if may_be_load and not stall.is_slow_call:
                fix = _ON_A_CROWDED_MACHINE
            advice = Advice(
                figures,
                fix,
                evidence | ({"period_steps": stall.period} if stall.period else {}),
                title=f"{subject} stalls the run",
                caveat=figures if leads else "",
            )
            in_trace = np.array(stall.window_steps, dtype=np.int64) - (run.window.start if run else 0)
            yield Diagnosis(
                rule=self,
                advice=advice,
                events=NONE,
                place=place_of_stack(stack),
                run_share=stall.share,
                slows=SlowedSteps(subject.removesuffix(","), in_trace, (stall,)),
            )
