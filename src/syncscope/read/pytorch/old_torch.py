"""What torch 1.8 to 1.11 wrote in another way, brought into today's form."""

import numpy as np

from syncscope.read.building.builder import TraceBuilder
from syncscope.read.pytorch import torch_names
from syncscope.trace import Kind, Role

_MAY_WAIT = (Role.COPY_ASYNC, Role.COPY_BLOCKING, Role.STREAM_SYNC, Role.DEVICE_SYNC, Role.EVENT_SYNC, Role.FREE)


def find_annotations(builder: TraceBuilder) -> None:
    """record_function regions were written as operators."""
    table = builder.table
    operators = [table.labels[label] for label in np.flatnonzero(np.bincount(table.label[builder.kind == Kind.OP]))]
    known = {label.name for label in operators if torch_names.is_torch_label(label.name)}
    is_old = not any(label.category == "user_annotation" for label in table.labels) and (
        bool(known) or any(label.category != "cpu_op" for label in operators)
    )
    if not known and not is_old:
        return
    is_label = table.by_label(lambda label: label.name in known)
    if is_old:
        # A custom autograd Function has no namespace either, but it has a sequence number.
        is_label |= table.by_label(lambda label: torch_names.looks_like_label(label.name)) & (table.sequence < 0)
    builder.kind[is_label & (builder.kind == Kind.OP)] = Kind.ANNOTATION


def add_frames(builder: TraceBuilder) -> None:
    """Stacks were an argument of each operator. Those around a call that may wait become frames, to name its site."""
    table = builder.table
    if not any(detail.call_stack for detail in table.details):
        return
    has_stack = table.by_detail(lambda detail: bool(detail.call_stack))
    operators = builder.outermost(np.flatnonzero(has_stack & (builder.kind == Kind.OP)))
    holders = builder.enclosing(np.flatnonzero(np.isin(builder.role, _MAY_WAIT)), operators)
    names, owners = [], []
    for row in operators[np.unique(holders[holders >= 0])].tolist():
        innermost_first = [frame for frame in table.details[table.detail[row]].call_stack.split(";") if frame]
        names += reversed(innermost_first)
        owners += [row] * len(innermost_first)
    rows = np.array(owners, np.intp)
    builder.add(names, Kind.FRAME, Role.NONE, builder.lane[rows], table.start[rows], builder.end(rows))
