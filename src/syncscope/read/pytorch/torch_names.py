"""What the names of PyTorch's operators, annotations and frames mean."""

import re

from syncscope.read.decoding import collectives
from syncscope.trace import Role, SourceFrame

EVALUATE_NODE = "autograd::engine::evaluate_function: "

_STEP = re.compile(r"ProfilerStep#\d+")
_DATA_LOAD = re.compile(r"enumerate\(Data(?:Loader|Pipe)\w*\)|.*\.(?:train|val|test|predict)_(?:dataloader_)?next$")
_NODE = re.compile(r"(?!aten::).*Backward\d*$|torch::autograd::(?:AccumulateGrad|Copy\w+|GraphRoot|CppNode<)")
_COMPILE = re.compile(
    r".*\(dynamo_timed\)$|(?:entire_frame_compile|backend_compile|inductor_compile|_compile\.compile_inner)$"
    r"|CachingAutotuner\.|compile_fx"
)
_COMPILE_FRAME = re.compile(
    r"(?:_dynamo/convert_frame\.py\(\d+\): _compile|triton/compiler/compiler\.py\(\d+\): compile"
    r"|_inductor/compile_fx\.py\(\d+\): compile_fx\w*)$"
)
_TORCH_LABEL = re.compile(r"Optimizer\.\w+#|(?:Distributed)?DataParallel\.forward$|syncscope::")
# Operators that torch records with no namespace
_BARE_OPERATOR = re.compile(
    r"(?:detach_?|record_param_comms|_grad_sum_to_size|<backward op>|Scatter|Gather|Broadcast|ReduceAddCoalesced"
    r"|TensorExpr|CudaFusionGroup|fused_\w+|fallback_function)$"
)
_FRAME = re.compile(r"(.+)\((-?\d{1,9})\): (.*)", re.DOTALL)
_ESCAPES = str.maketrans({"\b": r"\b", "\f": r"\f", "\n": r"\n", "\r": r"\r", "\t": r"\t"})


def span_role(name: str) -> Role:
    """The role of an operator or an annotation."""
    if name.startswith("aten::"):
        return Role.NONE
    if name.startswith("syncscope::"):
        return Role.SITE_MARK
    if _STEP.match(name):
        return Role.STEP
    if _DATA_LOAD.match(name):
        return Role.DATA_LOAD
    if collectives.HOST_SPAN.match(name):
        return Role.COLLECTIVE
    return Role.COMPILE if _COMPILE.match(name) else Role.NONE


def is_autograd_node(name: str) -> bool:
    return name.startswith(EVALUATE_NODE) or _NODE.match(name) is not None


def frame_role(name: str) -> Role:
    if name.startswith("nn.Module: "):
        return Role.MODULE
    return Role.COMPILE if "compile" in name and _COMPILE_FRAME.search(name.replace("\\", "/")) else Role.NONE


def is_torch_label(name: str) -> bool:
    """Whether torch itself gives this name to a record_function region."""
    return span_role(name) in (Role.STEP, Role.DATA_LOAD, Role.COLLECTIVE) or _TORCH_LABEL.match(name) is not None


def looks_like_label(name: str) -> bool:
    """For traces that list record_function regions among the operators."""
    return "::" not in name and not _BARE_OPERATOR.match(name) and not is_autograd_node(name)


def with_backslashes_restored(name: str) -> str:
    r"""An unescaped torch\nn\functional.py is valid JSON, and decodes to a line break and a form feed."""
    if name.isprintable() or not (frame := _FRAME.fullmatch(name)) or not frame[1].endswith(".py"):
        return name
    return frame[1].translate(_ESCAPES) + name[frame.end(1) :]


def source_frame(name: str) -> SourceFrame | None:
    frame = _FRAME.fullmatch(name)
    return SourceFrame(frame[1], max(int(frame[2]), 0), frame[3]) if frame else None
