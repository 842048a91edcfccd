"""When a trace's events would happen with some findings fixed."""

from collections.abc import Sequence

import numpy as np

from syncscope.analysis.study import Study
from syncscope.graph.arrays import NEVER
from syncscope.view.lines import Times


def predicted_times(study: Study, findings: Sequence[str], recorded: Times, origin: int, until: int) -> Times:
    """Of the events that start between `origin`, where the replay does, and `until`."""
    predicted, work = study.predicted_timeline(findings), study.graph.work
    start, end, shown = recorded.start.copy(), recorded.end.copy(), np.zeros(len(study.trace), bool)
    start[predicted.events], end[predicted.events] = predicted.start, np.maximum(predicted.end, predicted.start)
    shown[predicted.events] = True

    # The GPU is still working off earlier steps, as it did in the recording.
    replayed = shown[work.event]
    resumes = np.full(len(study.trace.lanes), NEVER)
    np.minimum.at(resumes, work.stream[replayed], start[work.event[replayed]])
    backlog = ~replayed & (work.launched < origin) & (work.end > origin) & (work.start < resumes[work.stream])
    shown[work.event[backlog]] = True
    end[work.event[backlog]] = np.minimum(work.end, resumes[work.stream])[backlog]
    return Times(start, end, shown & recorded.shown & (start < until))
