"""Writes Kineto events as the SQLite export that Nsight Systems would make of the same run."""

import re
import sqlite3
from contextlib import closing

PLACE = "start, end, deviceId, streamId, correlationId, globalPid"
TABLES = {
    "StringIds": "id, value",
    "CUPTI_ACTIVITY_KIND_RUNTIME": "start, end, globalTid, correlationId, nameId",
    "CUPTI_ACTIVITY_KIND_KERNEL": f"{PLACE}, demangledName",
    "CUPTI_ACTIVITY_KIND_GRAPH_TRACE": f"{PLACE}, graphId",
    "CUPTI_ACTIVITY_KIND_MEMCPY": f"{PLACE}, bytes, copyKind, srcKind, dstKind",
    "CUPTI_ACTIVITY_KIND_MEMSET": f"{PLACE}, bytes",
    "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION": f"{PLACE}, syncType, eventId",
    "CUPTI_ACTIVITY_KIND_CUDA_EVENT": "streamId, correlationId, globalPid, eventId",
    "NVTX_EVENTS": "start, end, eventType, text, globalTid",
    "TARGET_INFO_GPU": "id, name",
    "TARGET_INFO_CUDA_DEVICE": "gpuId, cudaId, pid",
}
DIRECTIONS = {"HtoD": 1, "DtoH": 2, "DtoD": 8}
MEMORY = {"Pageable": 0, "Pinned": 1, "Device": 2}
SYNCS = {"Event Sync": 1, "Stream Wait Event": 2, "Stream Sync": 3, "Context Sync": 4}


def write_export(path, *processes):
    """Each process is a list of events. They get the ids 11, 12 and so on, and a GPU each."""
    strings = {}
    with closing(sqlite3.connect(path)) as database, database:
        for table, columns in TABLES.items():
            database.execute(f"CREATE TABLE {table} ({columns})")
        rows = [row for at, events in enumerate(processes) for row in _rows(events, 11 + at, strings)]
        rows += [("StringIds", key, value) for value, key in strings.items()]
        for gpu in range(len(processes)):
            rows += [("TARGET_INFO_GPU", gpu, f"Card {gpu}"), ("TARGET_INFO_CUDA_DEVICE", gpu, 0, 11 + gpu)]
        for table, *values in rows:
            table = table if table in TABLES else f"CUPTI_ACTIVITY_KIND_{table}"
            database.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})", values)
    return path


def _rows(events, pid, strings):
    process = 1 << 48 | pid << 24
    for number, event in enumerate(event for event in events if event["ph"] == "X"):
        category, name, args = event["cat"], event["name"], event.get("args", {})
        start = round(event["ts"] * 1000)
        times = start, start + round(event["dur"] * 1000)
        place = *times, args.get("device"), args.get("stream", 0) % 2**32, args.get("correlation"), process
        if category in ("cuda_runtime", "cuda_driver"):
            key = strings.setdefault(f"{name}_v7000" if name.startswith("cuda") else name, len(strings))
            yield "RUNTIME", *times, process | event["tid"], args["correlation"], key
        elif category == "kernel":
            yield "GRAPH_TRACE" if name == "graph" else "KERNEL", *place, strings.setdefault(name, len(strings))
        elif category == "gpu_memcpy":
            _, direction, source, target = re.findall(r"\w+", name)
            yield "MEMCPY", *place, args["bytes"], DIRECTIONS[direction], MEMORY[source], MEMORY[target]
        elif category == "gpu_memset":
            yield "MEMSET", *place, args["bytes"]
        elif category == "cuda_sync":
            yield "SYNCHRONIZATION", *place, SYNCS[name], 5
            if "wait_on_stream" in args:
                yield "CUDA_EVENT", args["wait_on_stream"], args["wait_on_cuda_event_record_corr_id"], process, 5
        elif category == "cpu_op":
            sequence = f", seq = {args['Sequence number']}" if "Sequence number" in args else ""
            yield "NVTX_EVENTS", *times, 59, f"{name}{sequence}, op_id = {number + 1}", process | event["tid"]
        elif category == "user_annotation":
            yield "NVTX_EVENTS", *times, 59, name.replace("ProfilerStep#", "iteration "), process | event["tid"]
