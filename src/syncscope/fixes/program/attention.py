"""Finds attention that is written out: a product, a scale, a mask, a softmax, dropout, and a second product."""

import ast
import re
from collections.abc import Iterator

from msgspec import Struct, field

from syncscope.source import scopes, syntax, values
from syncscope.source.python import text_of

_CASTS = ("float", "to", "type_as", "type", "contiguous")
_PRODUCTS = ("matmul", "bmm")
_HIDING = r"""-?(float\(['"]-?inf['"]\)|(math|torch|np)\.inf)|torch\.finfo\(.*\)\.min"""


class Attention(Struct, frozen=True):
    product: ast.expr  # The second
    statements: list[ast.stmt]  # Those before it, which only work out the weights
    query: ast.expr
    key: ast.expr
    value: ast.expr
    options: dict[str, str]  # For scaled_dot_product_attention, as code


def written_attention(place: ast.AST) -> Iterator[Attention]:
    for product in syntax.nodes(place, ast.expr):
        if (factors := _factors(product)) and (found := _Reading(product).attention(*factors)):
            yield found


class _Reading(Struct):
    """Walks back from the second product, through the statements just before it."""

    product: ast.expr
    statements: list[ast.stmt] = field(default_factory=list)
    options: dict[str, str] = field(default_factory=dict)
    followed: list[ast.Name] = field(default_factory=list)
    condition: ast.expr | None = None  # Of the `if` around the statement that is being read

    def attention(self, weights: ast.expr, value: ast.expr) -> Attention | None:
        node = self._followed(weights)
        while inner := self._past_cast_or_dropout(node):
            node = self._followed(inner)
        scores, rest = _operands(node, "softmax")
        axis = rest[0] if rest else isinstance(node, ast.Call) and syntax.keyword(node, "dim")
        if scores is None or not axis or syntax.literal(axis) != -1 or self.condition:
            return None
        node, scale = self._followed(scores), None
        if syntax.method(node) == "float" and not self.condition:
            node = self._followed(syntax.receiver(node))
        if inner := self._past_mask(node):
            node = self._followed(inner)
        if self.condition:
            return None
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Div):
            is_turned = isinstance(node.op, ast.Mult) and _factors(node.right) is not None
            inner, factor = (node.right, node.left) if is_turned else (node.left, node.right)
            scale = f"1 / ({text_of(factor)})" if isinstance(node.op, ast.Div) else text_of(factor)
            if "Parameter" in ast.unparse(values.value_of(factor)):
                return None
            node = self._followed(inner)
        query, turned = _factors(node) or (None, None)
        key = _untransposed(turned) if turned else None
        if query is None or key is None or self.condition or not self._is_closed():
            return None
        sizes = "|".join(re.escape(text_of(each)) for each in (query, key))
        if not re.fullmatch(rf"1(\.0)? / \(?math\.sqrt\(({sizes})\.(size\(-1\)|shape\[-1\])\)\)?", scale or ""):
            self.options["scale"] = scale or "1.0"
        return Attention(self.product, self.statements, query, key, value, dict(reversed(self.options.items())))

    def _followed(self, node: ast.expr) -> ast.expr:
        """What the nearest earlier statement that mentions the name sets it to."""
        self.condition = None
        if not isinstance(node, ast.Name):
            return node
        start = self.statements[-1] if self.statements else syntax.statement_of(self.product)
        for outer in syntax.earlier(start):
            if not any(each.id == node.id for each in syntax.nodes(outer, ast.Name)):
                continue
            is_guarded = isinstance(outer, ast.If) and len(outer.body) == 1 and not outer.orelse
            match outer.body[0] if isinstance(outer, ast.If) and is_guarded else outer:
                case ast.Assign([ast.Name(node.id)], found) | ast.Expr(
                    ast.Call(ast.Attribute(ast.Name(node.id), "masked_fill_")) as found
                ):
                    self.statements.append(outer)
                    self.followed.append(node)
                    self.condition = outer.test if isinstance(outer, ast.If) else None
                    return found
            break
        return node

    def _past_cast_or_dropout(self, node: ast.expr) -> ast.expr | None:
        if not isinstance(node, ast.Call) or self.condition:
            return None
        if syntax.method(node) in _CASTS:
            return syntax.receiver(node)
        if "dropout_p" in self.options or not node.args:
            return None
        if scopes.name_of(values.value_of(node.func)) == "torch.nn.Dropout" and values.stores(node.func):
            layer = text_of(node.func)
            self.options["dropout_p"] = f"{layer}.p if {layer}.training else 0.0"
            return node.args[0]
        rate, mode = (
            node.args[at] if len(node.args) > at else syntax.keyword(node, name)
            for at, name in ((1, "p"), (2, "training"))
        )
        if scopes.name_of(node) == "torch.nn.functional.dropout" and rate:
            self.options["dropout_p"] = f"{text_of(rate)} if {text_of(mode)} else 0.0" if mode else text_of(rate)
            return node.args[0]
        return None

    def _past_mask(self, node: ast.expr) -> ast.expr | None:
        scores, rest = _operands(node, "masked_fill", "masked_fill_")
        if scores and len(rest) == 2 and _hides(rest[1]):
            mask = _shown(rest[0])
            if _is_causal(rest[0]) and not self.condition:
                self.options["is_causal"] = "True"
                return scores
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            scores, mask = node.left, text_of(node.right)
        else:
            return None
        self.options["attn_mask"] = f"{mask} if {text_of(self.condition)} else None" if self.condition else mask
        return scores

    def _is_closed(self) -> bool:
        """Whether nothing else uses the weights, and no statement in between changes what they are made from."""
        last = syntax.statement_of(self.product)
        between = syntax.earlier(last)
        between = between[: between.index(self.statements[-1])] if self.statements else []
        others = [each for each in between if each not in self.statements]
        read = {ast.unparse(name) for each in self.statements for name in syntax.nodes(each, ast.Name)}
        changed = [name for each in others for name in syntax.nodes(each, ast.Name) if syntax.is_binding(name)]
        changed += [
            written
            for each in others
            for node in ast.walk(each)
            if isinstance(written := values.written_in_place(node), ast.Name)
        ]
        uses = [each for name in self.followed for each in scopes.occurrences(name) if not syntax.is_binding(each)]
        sets = [
            syntax.statement_of(each)
            for each in uses
            if each not in self.followed and isinstance(each, ast.Name) and not _is_set_anew(each, last)
        ]
        is_in_place = all(
            isinstance(each, ast.Expr) and any(syntax.is_inside(each, own) for own in self.statements) for each in sets
        )
        return is_in_place and read.isdisjoint(map(ast.unparse, changed))


def _is_set_anew(use: ast.Name, last: ast.stmt) -> bool:
    """As in `x = softmax(x) @ v`, after which `x` is the result."""
    return all(syntax.position(each) >= syntax.position(last) for each in values.reaching(use)) and use.lineno > (
        last.end_lineno or 0
    )


def _operands(node: ast.expr, *names: str) -> tuple[ast.expr | None, list[ast.expr]]:
    """The tensor and the other arguments of `x.name(...)` or `torch.name(x, ...)`."""
    if not isinstance(node, ast.Call):
        return None, []
    if (imported := scopes.name_of(node)).startswith("torch.") and imported.rpartition(".")[2] in names and node.args:
        return node.args[0], node.args[1:]
    return (syntax.receiver(node), node.args) if syntax.method(node) in names and not imported else (None, [])


def _factors(node: ast.expr) -> tuple[ast.expr, ast.expr] | None:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult):
        return node.left, node.right
    first, rest = _operands(node, *_PRODUCTS)
    return (first, rest[0]) if first and len(rest) == 1 else None


def _untransposed(node: ast.expr) -> ast.expr | None:
    if isinstance(node, ast.Attribute) and node.attr == "mT":
        return node.value
    key, axes = _operands(node, "transpose")
    return key if {syntax.literal(each) for each in axes} == {-1, -2} else None


def _hides(value: ast.expr) -> bool:
    number = syntax.literal(value)
    code = ast.unparse(value)
    return (
        number <= -1e4
        if isinstance(number, int | float)
        else bool(re.fullmatch(_HIDING, code) and re.search("-|min", code))
    )


def _shown(hidden: ast.expr) -> str:
    """The fused function's mask is True where a position may be seen."""
    match hidden:
        case ast.UnaryOp(ast.Invert(), shown):
            return text_of(shown)
        case ast.Compare(left, [ast.Eq()], [right]) if syntax.is_primary(left):
            return f"{text_of(left)} != {text_of(right)}"
    return f"~{text_of(hidden)}" if syntax.is_primary(hidden) else f"~({text_of(hidden)})"


def _is_causal(hidden: ast.expr) -> bool:
    """For `self.mask[:, :, :T, :T] == 0`, where the class registers a lower triangle of ones under that name."""
    found = re.fullmatch(r"self\.(\w+)\[(?::, |\.\.\., )*:(\w+), :\2\] == 0", ast.unparse(hidden))
    own = syntax.class_of(hidden)
    if not found or own is None:
        return False
    triangle = r"torch\.tril\(torch\.ones\([^()]*\)\)(\.view\([^()]*\))?"
    return bool(re.search(rf"register_buffer\('{found[1]}', {triangle}[,)]", ast.unparse(own)))
