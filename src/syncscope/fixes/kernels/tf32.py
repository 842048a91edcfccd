"""TF32 tensor cores for float32 products."""

from syncscope.fixes.change import Change
from syncscope.fixes.program import switches
from syncscope.fixes.recipe import Example, Recipe
from syncscope.fixes.writing import Request, Writer
from syncscope.source.edits import DeclinedError

_ALLOW = 'torch.set_float32_matmul_precision("high")'
_FEWER_BITS = "This changes the numbers: the products' inputs are rounded to 10 bits of mantissa instead of 23."

ALLOW_TF32 = Recipe(
    kind="allow-tf32",
    sentence=f"Call `{_ALLOW}` once at the start, so that they use TF32 tensor cores.",
    owner="setting",
    gives_up=_FEWER_BITS,
    example=Example(once=_ALLOW, before="y = x @ x / 16", after="y = x @ x / 16", result="y"),
)


def _write(request: Request) -> Change:
    if request.finding is None and not _multiplies_in_float32(request):
        raise DeclinedError("the program has no float32 products that TF32 could speed up")
    if given := switches.values_given(request, "matmul.allow_tf32", "set_float32_matmul_precision", "fp32_precision"):
        raise DeclinedError(f"line {given[0].lineno} makes the program's own choice of precision")
    return Change("Allow TF32", switches.at_start(request, _ALLOW), _FEWER_BITS)


def _multiplies_in_float32(request: Request) -> bool:
    environment = request.known.environment
    calls = [call for model in request.known.models if "float32" in model.dtypes for call in model.calls]
    is_off = (environment.capability or (0, 0)) >= (8, 0) and environment.matmul_precision == "highest"
    return is_off and any(not any(call.autocast) for call in calls)


WRITER = Writer(_write, [ALLOW_TF32], unasked=True)
