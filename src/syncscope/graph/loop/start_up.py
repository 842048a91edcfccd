"""What a process does before its loop and after it. A recording of a whole process holds both.

uploads of the weights │ step │ step │ step │ … a pause … frees, a last sync
"""

import re

import numpy as np

from syncscope.graph.arrays import NONE, groups, pick
from syncscope.graph.spans import Spans
from syncscope.graph.structure.nesting import Nesting, named
from syncscope.graph.structure.work import Work
from syncscope.trace import NS_PER_MS, Ints, Kind, Mask, Role, Trace

# No batch has this many tensors of this size in all.
_WEIGHT_TENSORS, _WEIGHT_BYTES = 16, 128 << 20
_START_UP_KERNELS, _MOST_OF_THE_BYTES = 0.02, 0.6
_MOST_HANDLE_FREES = 4
_PAUSE_NS = 20 * NS_PER_MS
_LIBRARY_KERNEL = re.compile(r"(?i)gemm|gemv|nvjet|cutlass|cublas|cudnn|xmma|^cijk_")
_LIBRARY_OPERATOR = re.compile(r"aten::(linear|matmul|b?mm|add(b?mm|mv)|baddbmm|einsum|conv\w*|lstm|gru)$")


def start_up_work(trace: Trace, work: Work) -> Ints:
    """The rows of the work that load the weights. Of a whole process, at least all that precedes the first kernel."""
    rows = weights_upload(trace, work)
    kernels = work.launched[work.linked][trace.kind[work.event[work.linked]] == Kind.KERNEL]
    if len(rows) or not len(kernels) or not trace.profiler.sees_whole_process:
        return rows
    before: Ints = work.linked[work.launched[work.linked] < kernels.min()]
    return before


def weights_upload(trace: Trace, work: Work) -> Ints:
    """Many uploads before nearly all kernel time, with the casts between them, and more than all later ones."""
    is_upload = trace.role[work.event] == Role.TO_DEVICE
    if np.count_nonzero(is_upload) < _WEIGHT_TENSORS:
        return NONE
    rows = work.linked[np.argsort(work.launched[work.linked], kind="stable")]
    events = work.event[rows]
    computed = np.cumsum((work.end - work.start)[rows] * (trace.kind[events] == Kind.KERNEL))
    early = np.flatnonzero(is_upload[rows] & (computed < _START_UP_KERNELS * computed[-1:].sum()))
    nbytes, total = trace.nbytes[events[early]].sum(), trace.nbytes[events[is_upload[rows]]].sum()
    if len(early) < _WEIGHT_TENSORS or nbytes < max(_WEIGHT_BYTES, total * _MOST_OF_THE_BYTES):
        return NONE
    # The last upload has its cast too.
    names, count = trace.name[events], int(early[-1]) + 1
    cast = names[early[-2] + 1 : early[-1]]
    return rows[: count + len(cast) * np.array_equal(names[count : count + len(cast)], cast)]


def beyond_pauses(trace: Trace, work: Work, bounds: Ints, times: Ints) -> Mask:
    """Which times lie across a pause from the loop. One pass of a model never leaves both host and GPU idle so long."""
    calls = np.flatnonzero(trace.kind == Kind.API)
    active = work.busy | Spans.union(trace.start[calls], trace.end[calls])
    resumes = active.start[1:][active.start[1:] - active.end[:-1] > _PAUSE_NS]
    began, ended = resumes[resumes <= bounds[0]].max(initial=-1), resumes[resumes >= bounds[-1]]
    beyond: Mask = (times < began) | (times >= ended[0] if len(ended) else False)
    return beyond


def exit_calls(trace: Trace, work: Work, calls: Ints) -> Mask:
    """Which calls come long after the GPU has finished for good."""
    late: Mask = trace.start[calls] > (work.end.max() + _PAUSE_NS if len(work) else trace.end.max())
    return late


def handle_frees(trace: Trace, nesting: Nesting, work: Work) -> Ints:
    """cuBLAS and cuDNN call cudaFree as they make a handle, in each thread's first call of theirs and never again."""
    frees = trace.with_role(Role.FREE)
    if not len(frees) or not len(work.linked):
        return NONE
    calls = work.call[work.linked]
    operator = nesting.outer_op[calls]
    in_library = named(trace, lambda name: _LIBRARY_KERNEL.search(name[:200]), work.event[work.linked])
    in_library[operator >= 0] |= named(trace, _LIBRARY_OPERATOR.match, operator[operator >= 0])
    following = work.by_thread.first_from(trace.lane[frees], trace.start[frees])
    launch = pick(work.call, following)
    found = [NONE]
    for lane, rows in groups(trace.lane[frees]):
        own = np.sort(calls[in_library & (trace.lane[calls] == lane)])
        if not len(own):
            continue
        scope = nesting.outer_op[own[0]]
        if scope >= 0:
            inside = nesting.outer_op[frees[rows]] == scope
        else:
            inside = (launch[rows] == own[0]) & trace.profiler.sees_whole_process
        recurs = (trace.start[frees[rows]][~inside] < trace.start[own[-1]]).any()
        found.append(frees[rows][inside & ~recurs])
    chosen = np.concatenate(found)
    # An allocator that has run out of memory frees all that it has cached.
    return chosen if len(chosen) <= _MOST_HANDLE_FREES * (len(found) - 1) else NONE
