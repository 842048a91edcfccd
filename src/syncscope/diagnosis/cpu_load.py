"""What the recorder saw of the CPU's load, and how each framework sets its threads."""

from syncscope.trace import Trace

_CROWDED = 0.8  # Of the cores, busy with other processes

THREAD_SETTINGS = {
    "torch": "torch.set_num_threads(n) or OMP_NUM_THREADS",
    "jax": "OMP_NUM_THREADS for NumPy, and taskset to give the process cores of its own",
    "tensorflow": "tf.config.threading.set_intra_op_parallelism_threads(n) and set_inter_op_parallelism_threads(n)",
}


def is_crowded(trace: Trace) -> bool:
    recording = trace.recording
    if recording is None or not recording.usable_cores:
        return False
    return (recording.other_busy_cores or 0) > _CROWDED * recording.usable_cores


def has_load_evidence(trace: Trace) -> bool:
    recording = trace.recording
    return recording is not None and None not in (recording.usable_cores, recording.other_busy_cores)
