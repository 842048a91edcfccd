"""Programs whose syncs the first release named otherwise, or did not see. Each is built with and without stacks."""

from contextlib import nullcontext

from built import Program


def _one_operator_with_two_waits(program, frame):
    with frame("model.py(7): detect"), program.op("torchvision::nms"):
        program.item()
        program.kernel(1)
        with program.op("aten::nonzero"):
            program.copy("DtoH (Device -> Pinned)")
            program.stream_sync()


def _two_operators_with_one_kind_of_wait(program, frame):
    with frame("model.py(7): detect"):
        for name in ("torchvision::nms", "fbgemm::jagged_sum", None):
            program.kernel(1)
            with program.op(name):
                program.item()


def _operator_that_calls_the_runtime(program, frame):
    with frame("model.py(7): detect"), program.op("mine::count"):
        program.stream_sync()
    program.kernel(1)
    with frame("model.py(20): detect"):
        program.stream_sync()


def _expandable_segments(program, frame, unmap=True):
    with frame("train.py(3): step"), frame("torch/cuda/memory.py(200): empty_cache"):
        program.stream_sync()
        if unmap:
            program.call("cuMemUnmap")
            program.call("cuMemRelease")
        program.host(0.4)
    with program.op("aten::empty"):
        program.host(0.3)


def _expandable_segments_with_no_driver_calls(program, frame):
    _expandable_segments(program, frame, unmap=False)


def _allocator_that_unmaps_by_itself(program, frame):
    for line, name in enumerate(("aten::conv2d", "aten::linear")):
        program.kernel(1)
        with frame(f"model.py({line + 1}): layer{line}"), program.op(name):
            program.stream_sync()
            program.call("cuMemUnmap")
            program.call("cuMemRelease")


def _pinned_memory(program, frame):
    with frame("train.py(3): step"), program.op("aten::pin_memory"):
        program.call("cudaHostAlloc", until=program.free_at())
    program.kernel(2)
    with frame("train.py(9): release"):
        program.call("cudaFreeHost", until=program.free_at())


def programs():
    bodies = (
        _one_operator_with_two_waits,
        _two_operators_with_one_kind_of_wait,
        _operator_that_calls_the_runtime,
        _expandable_segments,
        _expandable_segments_with_no_driver_calls,
        _allocator_that_unmaps_by_itself,
        _pinned_memory,
    )
    for body in bodies:
        for has_stacks in (False, True):
            program = Program()
            for _ in program.steps(4):
                program.host(3)
                program.kernel(5)
                body(program, program.frame if has_stacks else lambda _: nullcontext())
            yield body.__name__[1:].replace("_", "-") + ".stack" * has_stacks, program
