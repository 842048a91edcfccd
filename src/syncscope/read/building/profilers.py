"""What each profiler records, what that costs, and how its user switches more on."""

from msgspec.structs import replace

from syncscope.trace import Profiler

KINETO = Profiler(
    name="torch.profiler",
    host_cost="callbacks",
    syncs_when_stopping=True,
    works_between_steps=True,
    to_record_gpu=(
        "Record on a machine with a GPU and a working CUPTI; with torch.profiler, pass "
        "activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]."
    ),
    to_record_operators="Add ProfilerActivity.CPU to the activities.",
    to_record_stacks=(
        "For exact lines, record with `syncscope run -o out train.py`; for functions, pass with_stack=True to the "
        "profiler."
    ),
    to_mark_steps="Call profiler.step() in a loop.",
    to_record_longer=(
        "Record fewer steps, or raise ACTIVITIES_MAX_GPU_BUFFER_SIZE_MB in the file that KINETO_CONFIG names."
    ),
)

JAX = Profiler(
    name="JAX's profiler",
    host_cost="timestamps",
    runs_eagerly=False,
    keeps_folders=False,
    to_record_gpu="Profile a run on a GPU, with CUPTI installed.",
    to_record_operators="Raise the profiler's host_tracer_level to 2.",
    to_mark_steps="Wrap each step in jax.profiler.StepTraceAnnotation.",
)

TENSORFLOW = replace(
    JAX, name="TensorFlow's profiler", to_mark_steps="Wrap each step in tf.profiler.experimental.Trace."
)

NSIGHT = Profiler(
    name="Nsight Systems",
    host_cost="unmeasured",
    sees_whole_process=True,
    to_record_gpu="Record with `nsys profile --trace=cuda,nvtx` on a machine with a GPU.",
    to_record_operators="Record inside torch.autograd.profiler.emit_nvtx(), or add NVTX ranges.",
    to_record_stacks="For exact lines, record with `syncscope run -o out train.py`.",
    to_mark_steps='Wrap each step in an NVTX range, such as torch.cuda.nvtx.range("step").',
    to_record_longer="Record fewer steps, and end the capture with torch.cuda.profiler.stop().",
)
