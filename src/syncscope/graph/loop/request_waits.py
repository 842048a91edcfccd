"""When a server had no request to work on. Its GPU is then idle by choice."""

import re

import numpy as np

from syncscope.graph.arrays import NONE
from syncscope.graph.spans import Spans
from syncscope.graph.structure.nesting import Nesting, named
from syncscope.graph.structure.threads import Threads
from syncscope.trace import NS_PER_MS, Ints, Kind, Role, Trace

_SERVER_CODE = re.compile(
    r"(^|/)(vllm|sglang|tensorrt_llm|text_generation_server|uvicorn|fastapi|flask|grpc|litserve|bentoml|ts)/"
    r"|(^|/)(socketserver|http/server|asyncio/base_events|\w*serv(e|er|ing))\.py"
)
_LISTENING = re.compile(
    r"(^|/)(queue\.py\(\d+\): get|selectors\.py\(\d+\): select|zmq/.*: (poll|recv\w*)|socket\.py\(\d+\): accept)$"
    r"|: (recv_requests|maybe_sleep|_process_input_queue)$"
)
# The labels that vLLM and SGLang put around each pass of the model.
_ENGINE_PASS = re.compile(r"execute_\w*context_\d|step\[(DECODE|EXTEND|PREFILL|MIXED)")
# An engine with work to do schedules its next pass in far less than this.
_SCHEDULING_NS = 50 * NS_PER_MS


def engine_passes(trace: Trace) -> Ints:
    return np.flatnonzero(named(trace, _ENGINE_PASS.match) & trace.is_region)


def find_request_waits(trace: Trace, nesting: Nesting, threads: Threads) -> Spans:
    waits = Spans(NONE, NONE)
    if len(trace.with_role(Role.BACKWARD, Role.DATA_LOAD)):
        return waits
    on_main = trace.lane == threads.main
    if any(_SERVER_CODE.search(frame.file) for frame in trace.frames.values()):
        listening = np.flatnonzero(named(trace, _LISTENING.search) & (trace.kind == Kind.FRAME) & on_main)
        listening = listening[trace.end[listening] - trace.start[listening] > NS_PER_MS]
        waits = Spans.union(trace.start[listening], trace.end[listening])
    elif len(passes := engine_passes(trace)) > 1:
        busy = np.concatenate([passes, nesting.operators, np.flatnonzero((trace.kind == Kind.API) & on_main)])
        working = Spans.union(trace.start[busy], trace.end[busy])
        long = working.start[1:] - working.end[:-1] > _SCHEDULING_NS
        waits = Spans(working.end[:-1][long], working.start[1:][long])
    return waits
