"""The CUDA and HIP runtimes: the roles of their calls, and the link from a call to its work on the GPU."""

import re

import numpy as np

from syncscope.read.building.builder import TraceBuilder
from syncscope.support.lookups import look_up
from syncscope.trace import HostMemory, Ints, Kind, Role

# Matched against a call's name without its vendor prefix and its version or per-thread suffix.
_CALLS = [
    (Role.GRAPH_LAUNCH, r"GraphLaunch"),
    (Role.LAUNCH, r"(?:Ext|Hcc)?(?:Module)?Launch(?!HostFunc)\w*"),
    (Role.COPY_ASYNC, r"(?:Drv)?Memcpy\w*Async|MemPrefetchAsync"),
    (Role.COPY_BLOCKING, r"(?:Drv)?Memcpy\w*"),
    (Role.FILL, r"Memset\w*"),
    (Role.STREAM_SYNC, r"StreamSynchronize"),
    (Role.DEVICE_SYNC, r"(?:Device|Ctx|Thread)Synchronize"),
    (Role.EVENT_SYNC, r"EventSynchronize"),
    (Role.EVENT_RECORD, r"EventRecord(?:WithFlags)?"),
    (Role.QUERY, r"(?:Event|Stream)Query"),
    (Role.STREAM_WAIT, r"StreamWaitEvent"),
    (Role.HOST_MALLOC, r"HostAlloc|MallocHost|HostMalloc|HostRegister|MemHostAlloc|MemAllocHost|MemHostRegister"),
    (Role.HOST_FREE, r"FreeHost|HostFree|HostUnregister|MemFreeHost|MemHostUnregister"),
    (Role.MALLOC, r"(?:Malloc|MemAlloc)(?:Managed|Pitch|Array|3D|3DArray)?|ExtMallocWithFlags|MemCreate|MemMap"),
    (Role.FREE, r"Free(?:Array)?|MemFree|MemUnmap|MemRelease"),
]
_ANY_CALL = "|".join(f"(?P<{role.name}>{pattern})" for role, pattern in _CALLS)
_CALL = re.compile(rf"(?:cuda|cu|hip)(?:{_ANY_CALL})(?:_v\d+|_ptsz|_ptds|_spt)*(?: .*)?")
_DIRECTION = re.compile(r"([HDAP])(?:to|2)([HDAP])")
_DIRECTIONS_IN_WORDS = {"HostToDevice": "HtoD", "DeviceToHost": "DtoH", "DeviceToDevice": "DtoD"}
_HIP_COPY_KINDS = {"1": Role.TO_DEVICE, "2": Role.TO_HOST, "3": Role.ON_DEVICE, "1024": Role.ON_DEVICE}


def call_role(name: str) -> Role:
    found = _CALL.fullmatch(name)
    return Role[found.lastgroup] if found and found.lastgroup else Role.NONE


def copy_direction(text: str) -> Role:
    """The direction in a name such as "Memcpy DtoH (Device -> Pinned)", "MemcpyD2H" or "hipMemcpyDtoHAsync"."""
    text = next((short for words, short in _DIRECTIONS_IN_WORDS.items() if words in text), text)
    found = _DIRECTION.search(text)
    if found is None or found[1] == found[2] == "H":
        return Role.NONE
    if found[1] == "P":
        return Role.PEER
    return Role.TO_DEVICE if found[1] == "H" else Role.TO_HOST if found[2] == "H" else Role.ON_DEVICE


def requested_direction(name: str, kind: str) -> Role:
    """The direction that a copy call asked for, by its hipMemcpyKind or its name."""
    return _HIP_COPY_KINDS.get(kind) or copy_direction(kind) or copy_direction(name)


def host_memory(text: str) -> HostMemory:
    text = text.lower()
    return HostMemory.PAGEABLE if "pageable" in text else HostMemory.PINNED if "pinned" in text else HostMemory.UNKNOWN


def reconcile_calls(builder: TraceBuilder) -> None:
    """Let each call and its GPU work fill in what the other leaves out or gets wrong."""
    table, kind, role = builder.table, builder.kind, builder.role
    calls = np.flatnonzero((kind == Kind.API) & (table.correlation >= 0))
    work = np.flatnonzero(builder.on_gpu & (table.correlation >= 0))
    found = look_up(table.correlation[calls], calls, table.correlation[work])
    work, call = work[found >= 0], found[found >= 0]

    # Kineto writes INVALID for calls that are newer than itself.
    is_named = table.by_label(lambda label: label.name.startswith(("cu", "hip")))
    is_unknown = (role[call] == Role.NONE) & ~is_named[call]
    for work_kind, launcher in [(Kind.MEMSET, Role.FILL), (Kind.COPY, Role.COPY_ASYNC), (Kind.KERNEL, Role.LAUNCH)]:
        role[call[is_unknown & (kind[work] == work_kind)]] = launcher

    # ROCm runs some copies and fills as kernels of its own.
    is_blit = table.by_label(lambda label: label.name.startswith("__amd_rocclr_"))[work]
    is_copy_call = (role == Role.COPY_ASYNC) | (role == Role.COPY_BLOCKING)
    is_copy_call &= kind == Kind.API
    kind[work[is_blit & is_copy_call[call]]] = Kind.COPY
    kind[work[is_blit & (role[call] == Role.FILL)]] = Kind.MEMSET

    is_copy = (kind[work] == Kind.COPY) & is_copy_call[call]
    copy, call = work[is_copy], call[is_copy]
    # ROCm labels a copy to pinned host memory DtoD, so the call's word counts for more.
    requested = _requested(builder, call)
    is_told = (requested != Role.NONE) & (role[copy] != Role.PEER)
    role[copy[is_told]] = requested[is_told]
    table.amount[copy] = np.where(table.amount[copy] < 0, table.amount[call], table.amount[copy])
    table.amount[call] = -1

    # With no copy on the GPU to show its direction, this call would pass for a wait. It never is one.
    is_copy_call[call] = False
    alone = np.flatnonzero(is_copy_call)
    role[alone[_requested(builder, alone) == Role.ON_DEVICE]] = Role.COPY_ASYNC
    table.amount[~(is_copy_call | (kind == Kind.COPY) | (kind == Kind.MEMSET))] = -1


def _requested(builder: TraceBuilder, calls: Ints) -> Ints:
    return builder.by_label_and_detail(calls, lambda label, detail: requested_direction(label.name, detail.kind))
