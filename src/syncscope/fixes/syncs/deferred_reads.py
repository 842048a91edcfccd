"""A number that is only summed, listed or logged stays on the GPU until it is used."""

import ast

from msgspec.structs import replace

from syncscope.fixes.change import Change
from syncscope.fixes.program import meters, reads, waits
from syncscope.fixes.program.holders import Holder
from syncscope.fixes.recipe import Example, Recipe
from syncscope.fixes.syncs import rare_logging
from syncscope.fixes.writing import Request, Writer
from syncscope.source import syntax
from syncscope.source.edits import DeclinedError
from syncscope.source.python import text_of

_SUM = Example(
    setup="total = 0.0",
    before="loss = x.square().mean().bfloat16()\ntotal += loss.item()",
    after="loss = x.square().mean().bfloat16()\ntotal += loss.detach().double()",
    finish="total = float(total)",
    result="total",
)

RUNNING_SUM = Recipe(
    kind="sum-on-gpu",
    sentence=(
        "Add on the GPU: `{line}`, and call `float({total})` wherever you use it. The .double() matters: a sum in 16 "
        "bits soon stops growing. On Apple's GPUs, take .float()."
    ),
    defaults={"line": "total += loss.detach().double()", "total": "total"},
    example=_SUM,
)

RUNNING_COUNT = Recipe(
    kind="sum-on-gpu",
    sentence="Count on the GPU: `{line}`, starting from 0 and not 0.0. Call `int({total})` where you use it.",
    defaults={"line": "count += (x > 0).sum()", "total": "count"},
    example=Example(
        setup="count = 0",
        before="count += (x > 0).sum().item()",
        after="count += (x > 0).sum()",
        finish="count = int(count)",
        result="[repr(count)]",
    ),
)

DEFER_READ = Recipe(
    kind="defer-read",
    sentence=(
        "If you log this value, keep it on the GPU (`total += loss.detach().double()`) and read the total every N "
        "steps. If it is a size, keep it as a Python number from the start. If it indexes a table, put that on the GPU."
    ),
    example=_SUM,
)

DEFER_COUNT = Recipe(
    kind="defer-read",
    sentence=(
        "This is a count. If you only add it up, keep it on the GPU (`count += (x > 0).sum()`), and call `int(count)` "
        "where you use it. If it is a size, work it out on the host, from the batch before its upload."
    ),
    example=RUNNING_COUNT.example,
)

COLLECT_VALUES = Recipe(
    kind="collect-on-gpu",
    sentence=(
        "Collect tensors: `{line}`. Where you need the numbers, read them at once: `torch.stack({values}).tolist()`."
    ),
    defaults={"line": "losses.append(loss.detach().clone())", "values": "losses"},
    example=Example(
        setup="losses = []",
        before="loss = x.mean()\nlosses.append(loss.item())",
        after="loss = x.mean()\nlosses.append(loss.detach().clone())",
        finish="losses = torch.stack(losses).tolist()",
        result="losses",
    ),
)


def _write(request: Request) -> Change:
    read = reads.only_read(request, request.statement)
    change = _deferred(request, request.statement, read)
    waits.check(change, request, read.call)
    return change


def _deferred(request: Request, statement: ast.stmt, read: reads.Read) -> Change:
    above = syntax.parent(read.whole)
    if isinstance(statement, ast.Expr) and isinstance(above, ast.Call) and above is statement.value:
        if syntax.method(above) == "update":
            return meters.give_tensor(request, read, above)
        if syntax.method(above) == "append":
            return _collected(request, read, syntax.receiver(above))
    match statement:
        case ast.AugAssign(target=target, op=ast.Add(), value=ast.List(elts=[read.whole])):
            return _collected(request, read, target)
        case ast.AugAssign(target=target, op=ast.Add() | ast.Sub(), value=read.whole):
            return _kept(request, read, target, is_sum=True)
        case ast.Assign(targets=[target], value=ast.BinOp(left=left, op=ast.Add(), right=read.whole)):
            if ast.unparse(left) == ast.unparse(target):
                return _kept(request, read, target, is_sum=True)
        case ast.Assign(targets=[target], value=read.whole):
            return _kept(request, read, target, is_sum=False)
    raise DeclinedError("the number is used at once")


def _holder(request: Request, target: ast.expr) -> Holder:
    return Holder(request, Change(f"Keep `{text_of(target)}` on the GPU until it is used", []), target)


def _collected(request: Request, read: reads.Read, target: ast.expr) -> Change:
    holder = _holder(request, target)
    holder.change.edits += read.left_on_gpu(request, widened=False)
    holder.read_lists(read.kind)
    return holder.change


def _kept(request: Request, read: reads.Read, target: ast.expr, *, is_sum: bool) -> Change:
    holder = _holder(request, target)
    starts = {type(each) for each in holder.starts()}
    if is_sum and read.kind == "int" and (starts == {float} or isinstance(target, ast.Subscript)):
        # 0.0 plus a tensor of whole numbers would be float32.
        if not starts:
            raise DeclinedError(f"the source does not show whether `{text_of(target)}` starts as a whole number")
        read = replace(read, kind="float")
    if read.kind == "int" and float in starts:
        raise DeclinedError(f"`{holder.name}` is a whole number at some times and not at others")
    holder.change.edits += read.left_on_gpu(request, widened=is_sum)
    holder.read_numbers(read.kind)
    return holder.change


WRITER = Writer(_write, [RUNNING_SUM, RUNNING_COUNT, DEFER_READ, COLLECT_VALUES])
LOGGING_WRITER = Writer(rare_logging.write_for_a_read, [DEFER_READ])
