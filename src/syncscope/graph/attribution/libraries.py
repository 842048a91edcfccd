"""Tells the user's files from those of libraries.

The profiler strips `sys.path` entries, so `torch/nn/linear.py` and `myproject/net.py` look alike: it takes a list.
"""

import re
from functools import cache

_PACKAGES = """
    _pytest accelerate apex asyncio bitsandbytes click collections concurrent ctypes datasets deepspeed detectron2 dgl
    diffusers einops fairscale fastai fbgemm_gpu flash_attn flax functorch hydra ignite importlib IPython ipykernel jax
    jaxlib json keras kornia lightning lightning_fabric lightning_utilities logging megatron mmcv mmengine monai
    multiprocessing numpy optax pandas peft PIL pluggy pytest pytorch_lightning ray scipy sentence_transformers sglang
    sklearn syncscope tensorboard tensordict tensorflow timm tokenizers torch torch_geometric torch_scatter torchao
    torchaudio torchmetrics torchrec torchrl torchtune torchvision tornado tqdm traitlets transformer_engine
    transformers triton trl typer ultralytics unittest vllm wandb xformers
"""
_STANDARD_FILES = (
    "abc contextlib copy dataclasses enum functools queue runpy selectors threading typing warnings weakref"
)
# XLA's tracer keeps only a file's base name.
_XLA_FILES = """
    array_data_adapter data_adapter_utils optree_impl python_utils stateless_scope tree_api variables
    api api_util array array_methods callback_list compiler core csv_logger dispatch dtypes epoch_iterator execute
    fromnumeric function lax lax_numpy ops pjit polymorphic_function profiler progbar progbar_logger pxla
    resource_variable_ops sharding sharding_impls tf_utils traceback_util traceback_utils tree_util
"""
_INSTALLED = re.compile(
    r"(^|/)((site|dist)-packages|lib(64)?/python\d[\d.]*|torch)/|^<(frozen|string|built-in|unknown)"
)
_WRAPPERS = re.compile(
    r"(^|/)torch/((_tensor|_tensor_str|_ops|functional|overrides|_jit_internal|_compile|__init__)\.py|cuda/|accelerator/"
    r"|autograd/|_dynamo/|_library/|amp/autocast_mode|nn/functional|utils/_(device|contextlib))"
    r"|(^|/)(numpy|syncscope|logging|tqdm)/|^<"
)


@cache
def is_library(file: str, keeps_folders: bool = True) -> bool:
    file = file.replace("\\", "/")
    if _INSTALLED.search(file):
        return True
    top, slash, _ = file.partition("/")
    if slash:
        return top in _PACKAGES.split()
    names = _STANDARD_FILES if keeps_folders else f"{_STANDARD_FILES} {_XLA_FILES}"
    return top.removesuffix(".py") in names.split()


def library_of(file: str) -> str:
    """The package that a library's file belongs to."""
    path = re.split(r"(?:site|dist)-packages/|lib(?:64)?/python\d[\d.]*/(?!(?:site|dist)-)", file.replace("\\", "/"))[
        -1
    ]
    parts = [part.removesuffix(".py") for part in path.split("/") if part]
    known = [part for part in parts if part in _PACKAGES.split()]
    return known[0] if known and path.startswith("/") else parts[0] if parts else file


def is_wrapper(file: str, function: str, keeps_folders: bool = True) -> bool:
    """Whether a library's frame only passes on what its caller asked for."""
    file = file.replace("\\", "/")
    # With no folders, a library's frames cannot be told apart.
    if not keeps_folders or _WRAPPERS.search(file) or library_of(file) in _STANDARD_FILES.split():
        return True
    return file.endswith("torch/nn/modules/module.py") and function not in ("state_dict", "load_state_dict")
