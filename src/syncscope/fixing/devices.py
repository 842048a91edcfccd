"""What the source tells of where a tensor is."""

import ast
import re

from syncscope.fixing import syntax
from syncscope.fixing.flow import origins
from syncscope.fixing.project import Project

_HOST = "host"  # "cpu" where it is not the fallback for a machine with no GPU
_FACTORIES = ("tensor", "as_tensor", "from_numpy", "zeros", "ones", "full", "empty", "eye", "arange", "linspace")
_RANDOM = ("rand", "randn", "randint", "randperm")
_TYPED = ("Tensor", "FloatTensor", "LongTensor")
_HOST_MAKERS = frozenset(f"torch.{name}" for name in (*_FACTORIES, *_RANDOM, *_TYPED))
_TYPES = ("float", "long", "int", "bool", "half", "bfloat16", "double")
VIEWS = ("view", "reshape", "flatten", "squeeze", "unsqueeze", "permute", "transpose", "contiguous", *_TYPES)


def target_of(project: Project, call: ast.Call) -> ast.expr | None:
    """The device that `.to()` is given, unless that can only be the host, or is a type."""
    device = syntax.keyword(call, "device") or (call.args[0] if call.args else None)
    if syntax.method(call) != "to" or device is None:
        return None
    names = _device_names(project, device)
    if re.search("(?i)cpu|host|offload", getattr(device, "id", getattr(device, "attr", ""))) or _HOST in names:
        return None
    is_unknown = None in names and "dev" in ast.unparse(device).lower()
    is_ranked = None in names and any(word in ast.unparse(device).lower() for word in ("rank", "gpu"))
    return device if is_unknown or is_ranked or names_cuda(project, device) else None


def is_upload(project: Project, call: ast.Call) -> bool:
    return not project.name_of(call) and (syntax.method(call) == "cuda" or target_of(project, call) is not None)


def names_cuda(project: Project, device: ast.expr) -> bool:
    return any(name and name.startswith("cuda") for name in _device_names(project, device))


def is_always_cuda(project: Project, device: ast.expr) -> bool:
    """Pinning fails on a machine with no GPU, which a script with a choice of devices may run on."""
    return all(name and name.startswith("cuda") for name in _device_names(project, device))


def is_fresh_on_host(project: Project, tensor: ast.expr) -> bool:
    """Made by torch on the host, in memory that is not pinned."""
    if project.mentions(r"set_default_device|set_default_tensor_type|with torch\.device"):
        return False
    return all(
        isinstance(node, ast.Call)
        and project.name_of(node) in _HOST_MAKERS
        and not syntax.has_unpacking(node)
        and {each.arg for each in node.keywords} <= {"dtype", "generator", "size"}
        and (not project.name_of(node).lower().endswith("tensor") or all(is_host_data(project, a) for a in node.args))
        for node, _ in origins(project, tensor, VIEWS)
    )


def is_host_data(project: Project, data: ast.expr) -> bool:
    """Numbers, lists or NumPy's arrays: not a tensor, which may be on the GPU already."""
    kinds = ast.Constant | ast.List | ast.Tuple | ast.ListComp
    return all(
        (isinstance(node, kinds) and not path)
        or project.name_of(node).startswith("numpy.")
        or syntax.method(node) in ("astype", "tolist", "numpy")
        for node, path in origins(project, data, ("reshape",))
    )


def is_on_device(project: Project, tensor: ast.expr, depth: int = 0) -> bool:
    """A tensor that was put on the script's device, or computed from one."""

    def is_placed(node: ast.AST) -> bool:
        if isinstance(node, ast.BinOp):
            return depth < 3 and any(is_on_device(project, each, depth + 1) for each in (node.left, node.right))
        if not isinstance(node, ast.Call):
            return False
        name, device = project.name_of(node), syntax.keyword(node, "device")
        if name.startswith("torch.") and device is not None:
            return _device_names(project, device) - {"cpu"} not in (set(), {_HOST})
        if name.startswith("torch.") and name.endswith("_like") and node.args:
            return depth < 3 and is_on_device(project, node.args[0], depth + 1)
        return is_upload(project, node)

    return all(is_placed(node) for node, _ in origins(project, tensor, VIEWS))


def _device_names(project: Project, device: ast.expr, depth: int = 0) -> set[str | None]:
    names: set[str | None] = set()
    for node, _ in origins(project, device):
        if isinstance(node, ast.Call) and project.name_of(node) == "torch.device" and node.args and depth < 3:
            names |= _device_names(project, node.args[0], depth + 1)
        elif syntax.literal(node) == "cpu":
            is_fallback = any(isinstance(each, ast.IfExp) or _is_choice(each) for each in syntax.ancestors(node))
            names.add("cpu" if is_fallback else _HOST)
        else:
            start = node.values[0] if isinstance(node, ast.JoinedStr) and node.values else node
            names.add(start.value if isinstance(start, ast.Constant) and isinstance(start.value, str) else None)
    return names


def _is_choice(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and bool(re.search("(?i)cuda|gpu|cpu", ast.unparse(node.test)))
