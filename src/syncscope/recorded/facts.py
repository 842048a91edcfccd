"""What the running program showed, for the edits that need more than its source.

`inside/facts` writes these as the field `facts` of a recording. Every field has a default, so that fields can be added.
None means that it was not seen, which proves nothing. A fact covers the steps that ran, and no later one.
"""

from typing import Literal

from msgspec import Struct, field

_SHORT_PASS = 4  # Batches


class Place(Struct, frozen=True, kw_only=True):
    """The expression that a frame of the user's code was running. Columns are UTF-8 offsets, as in `ast`."""

    file: str  # As in the recording's frames: relative to its repository or the working directory
    function: str = ""
    line: int = 0
    end_line: int | None = None
    column: int | None = None
    end_column: int | None = None


Stack = tuple[Place, ...]  # The user's frames alone, outermost first. Empty on a library's own thread.
# Numbers, booleans and None are kept. Text is kept where it is a plain word and its name is not a secret's. A list of
# these is kept if it is short. All else is its type, as in "<torch.Generator>".
Plain = bool | int | float | str | list[bool | int | float | str | None] | None


class Origin(Struct, frozen=True, kw_only=True):
    """Where and how an object was made."""

    type: str = ""  # With its module, as in "torch.optim.adamw.AdamW"
    bases: tuple[str, ...] = ()
    stack: Stack = ()  # Ends at the call of its class, outside its own __init__
    through: str = ""  # The library that made it, such as "transformers". Empty if the stack's last frame did.
    arguments: dict[str, Plain] = {}  # Those really passed, by name, positional ones too
    copies: tuple[Stack, ...] = ()  # Where it was copied or pickled whole
    saved: tuple[Stack, ...] = ()  # Calls of state_dict()
    resumed: tuple[Stack, ...] = ()  # Calls of load_state_dict()


class Value(Struct, frozen=True, kw_only=True):
    type: str = ""  # "torch.Tensor", "float", "list"
    dtype: str | None = None  # "float32". For a list, its items' types, as in "int" or "float|int"
    shape: tuple[int, ...] | None = None  # The first that was seen
    device: str | None = None  # "cuda", "cpu"
    pinned: bool = False
    requires_grad: bool = False
    items: "dict[str, Value]" = {}  # Of a short tuple, list or dict of tensors, by index or key


class Call(Struct, frozen=True, kw_only=True):
    """The calls of one model from one stack."""

    stack: Stack = ()
    through: str = ""  # The library that made the call, if the stack's last frame did not
    holder: str | None = None  # What names the model in the stack's last frame, such as "self.model"
    per_step: float = 0
    training: tuple[bool, ...] = ()  # Each of these has all that were seen.
    grad_enabled: tuple[bool, ...] = ()
    autocast: tuple[str | None, ...] = ()  # "bfloat16"
    inputs: dict[str, Value] = {}  # By position or keyword
    input_shapes: int = 0  # How many differed
    output: Value | None = None
    output_kept: bool | None = None  # Whether an output's memory was still held when the second call after it began


class Child(Struct, frozen=True, kw_only=True):
    name: str = ""
    type: str = ""
    parameters: int = 0
    stack: Stack = ()  # Where it was made


class Model(Struct, frozen=True, kw_only=True):
    """A module that was called from outside any other. That takes in a loss, and the parts that a method calls."""

    origin: Origin = field(default_factory=Origin)
    owner: int | None = None  # The model that it is a part of, or that wraps it. That one is listed even if not called.
    name: str = ""  # Its path in the owner, such as "net" or "module"
    calls: tuple[Call, ...] = ()
    parameters: int = 0  # Elements
    trainable: int = 0
    dtypes: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    layers: dict[str, int] = {}  # How many modules it has of each type, itself included
    children: tuple[Child, ...] = ()
    optimizers: tuple[int, ...] = ()  # Those that train any of its parameters
    wrappers: tuple[str, ...] = ()  # Any of "ddp", "data-parallel", "fsdp", "compile", "script", "checkpointing"
    has_hooks: bool = False
    is_random: bool | None = None  # A call in training mode advanced a global random generator.
    is_copy: bool = False  # Then `origin.stack` is where it was copied.
    moved: tuple[Stack, ...] = ()  # Calls of to() or cuda()


class Optimizer(Struct, frozen=True, kw_only=True):
    origin: Origin = field(default_factory=Origin)
    defaults: dict[str, Plain] = {}
    devices_when_made: tuple[str, ...] = ()  # Of its parameters
    devices: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    parameter_types: tuple[str, ...] = ()  # "torch.nn.parameter.Parameter", or a DTensor's
    tensors: int = 0
    sparse_gradients: bool = False
    scaled: bool = False  # An enabled gradient scaler steps it.
    closure: bool = False
    changing: tuple[str, ...] = ()  # Keys of its groups whose values changed between steps, such as "lr"
    backwards_per_step: float = 0


class Scheduler(Struct, frozen=True, kw_only=True):
    origin: Origin = field(default_factory=Origin)
    optimizer: int | None = None


class Loader(Struct, frozen=True, kw_only=True):
    """A DataLoader. `origin.arguments` has what was passed, and `settings` what it came to."""

    origin: Origin = field(default_factory=Origin)
    settings: dict[str, Plain] = {}  # num_workers, pin_memory, batch_size, persistent_workers, sampler, collate_fn, ...
    dataset: str = ""
    iterable_style: bool = False
    in_memory: bool = False  # A TensorDataset, a tensor or a list, alone or in a Subset
    length: int | None = None  # In batches
    iterated: tuple[Stack, ...] = ()
    epochs: int = 0  # Iterators made
    batches: int = 0  # Fetched
    overlapping: bool = False  # An iterator was made while an earlier one was alive and unfinished.
    batch: Value | None = None
    batches_kept: bool | None = None  # Whether a batch's memory was still held three batches later
    wait_s: float | None = None  # The mean wait for a batch
    # The next three are seen in the program's process, and in workers that are forked.
    batch_s: float | None = None  # What one process takes to make a batch.
    draws_random: tuple[str, ...] | None = None  # Global generators that making a batch advances: torch, numpy, random
    changes_when_read: bool | None = None
    changes: bool | None = None  # The data set, or a global that its code reads, changed after its first epoch began.
    reads: tuple[str, ...] = ()  # Globals and closure variables that its code names, other than code
    own_generator: bool = False  # The data set holds a generator, of which each worker would have a copy.

    @property
    def restarts_often(self) -> bool:
        """As with `next(iter(loader))`. Workers have made no batch ahead when a pass begins."""
        is_cut_short = self.length is None or self.length > _SHORT_PASS
        return is_cut_short and self.epochs >= _SHORT_PASS and self.batches < _SHORT_PASS * (self.epochs - 1)


class Callee(Struct, frozen=True, kw_only=True):
    """A function that was handed a value. `place` is its first line, if it is the user's."""

    name: str = ""  # "builtins.list.append", "utils.AverageMeter.update"
    place: Place | None = None
    parameter: str | None = None


class Transfer(Struct, frozen=True, kw_only=True):
    """A read of a tensor, a copy between devices, or another sync. Reads and to() are listed on a CPU too."""

    stack: Stack = ()
    through: str = ""
    # item, float, int, bool, index, format, repr, tolist, numpy, cpu, to, cuda, tensor, as_tensor. Or "sync", for any
    # other operation that waited for the GPU.
    operation: str = ""
    values: tuple[Value, ...] = ()  # The receiver, or the data of torch.tensor: one for each type, dtype and device
    target: str | None = None  # The device that it went to
    non_blocking: bool = False
    default_stream: bool = True
    loader: int | None = None  # Whose batch it was
    model: int | None = None  # In whose call it happened
    names: dict[str, Value] = {}  # The variables that the stack's last line reads, such as "loss" or "self.total"
    goes_to: Callee | None = None  # Where a number that was read went next, if into a call
    per_step: float = 0


class MetricCall(Struct, frozen=True, kw_only=True):
    """A torchmetrics metric or collection that is called, and so computes its value."""

    type: str = ""
    stack: Stack = ()
    holder: str | None = None
    per_step: float = 0


class Framework(Struct, frozen=True, kw_only=True):
    kind: Literal["lightning", "fabric", "training-arguments", "trainer", "accelerator", "scaler"]
    origin: Origin = field(default_factory=Origin)
    settings: dict[str, Plain] = {}  # What it came to: precision, mixed_precision, torch_compile, enabled, ...


EventKind = Literal[
    "fetch", "call", "backward", "zero_grad", "clip", "optimizer", "scheduler", "transfer",
    "scale", "unscale", "scaler_step", "scaler_update",
]  # fmt: skip


class Event(Struct, frozen=True, kw_only=True):
    kind: EventKind
    stack: Stack = ()
    through: str = ""
    # Into loaders for "fetch", models for "call", schedulers, transfers, and optimizers for all that have one
    index: int | None = None
    holder: str | None = None  # What names that object in the stack's last frame
    grad_enabled: bool = True
    repeats: int = 1  # In a row


class Environment(Struct, frozen=True, kw_only=True):
    python: str = ""  # "3.12.3"
    versions: dict[str, str] = {}  # torch, and the known libraries that were imported
    platform: str = ""  # sys.platform
    device: str = "cpu"  # The type that the models are on
    gpu: str | None = None
    capability: tuple[int, int] | None = None
    bf16: bool = False  # In hardware
    gpu_bytes: int | None = None
    peak_gpu_bytes: int | None = None
    has_triton: bool = False
    usable_cores: int | None = None
    start_method: str = ""  # Of multiprocessing
    world_size: int = 1
    matmul_precision: str = ""
    cudnn_benchmark: bool = False
    deterministic: bool = False
    main: str | None = None  # The file of __main__
    argv: tuple[str, ...] = ()  # With secrets masked
    configs: tuple[str, ...] = ()  # The YAML, JSON and TOML files that were read, outside libraries


class Facts(Struct, frozen=True, kw_only=True):
    """An index counts into the tuple of its kind here."""

    environment: Environment = field(default_factory=Environment)
    models: tuple[Model, ...] = ()
    optimizers: tuple[Optimizer, ...] = ()
    schedulers: tuple[Scheduler, ...] = ()
    loaders: tuple[Loader, ...] = ()
    transfers: tuple[Transfer, ...] = ()
    metrics: tuple[MetricCall, ...] = ()
    frameworks: tuple[Framework, ...] = ()
    # The events of the first few steps, in order. Each step ends with its "optimizer" event, if it has one. The first
    # has all since the program began, such as a rollout, and so the last is the one to go by. A step of
    # over 256 events has each distinct one once, with all its repeats.
    steps: tuple[tuple[Event, ...], ...] = ()
    step_s: float | None = None  # The median step's wall time

    @property
    def feeding_loader(self) -> Loader | None:
        """The one that the steps wait for most. One evaluation may outweigh the few steps that were seen."""
        fetched = [{event.index for event in step if event.kind == "fetch"} for step in self.steps]

        def weight(at: int) -> tuple[bool, float, int]:
            loader, is_usual = self.loaders[at], 2 * sum(at in each for each in fetched) > len(fetched)
            return is_usual, (loader.wait_s or 0) * loader.batches, loader.batches

        used = [at for at, each in enumerate(self.loaders) if each.batches]
        return self.loaders[max(used, key=weight)] if used else None

    # zlib.crc32 of the text of each file that a place names, in UTF-8 with "\n" for line ends and no BOM
    checksums: dict[str, int] = {}
