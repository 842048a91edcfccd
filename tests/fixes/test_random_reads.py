"""However a program uses a number that it reads, a safe edit keeps what it prints, also past the recorded steps."""

import random
import re
import textwrap

import pytest
from fixes.written import observed, offered, run, sides, words_of, write

from syncscope.fixes.change import Safety

PROGRAM = """\
import json

def train():
    total, count, last, values, saved = {}, 0, 0.0, [], []
    for step, x in enumerate(torch.randn(14, 5)):
        loss = x.square().mean(){}
{}
{}
    print(repr([total, count, last, values, saved]))

train()
"""
READS = (
    "total += loss.item()",
    "total = total + loss.item() * len(x)",
    "total -= float(loss) / 3",
    "count += (x > 0).sum().item()",
    "total += int((x > 0).sum())",
    "last = loss.item()",
    "values.append(loss.item())",
    "values.append((x > 0).sum().item())",
)
USES = (
    "print(repr(total), repr(count), repr(last))",
    "print(f'{total / (step + 1):.12f} {count} {last}')",
    "print(json.dumps([total, count, last, values[-2:]]))",
    "print(sum(values), len(values), max(values, default=0))",
    "saved.append(total)",
    "saved.append({'last': last, 'values': values})",
    "saved.append([each * 2 for each in values] + [count + each for each in (1, 2)])",
    "total = 0",
    "total, count = 0.0, 0",
    "total, last = last, total",
    "total /= 2",
    "total += last",
    "count //= 2",
    "last = max(last, total)",
    "last = None if step > 20 else last",
    "values = []",
    "values.clear()",
    "values = values[-2:]",
    "values.append(1.5)",
    "values.extend([0.25])",
    "values += [last]",
    "values = [0.5]",
    "values.sort()",
    "loss *= 2",
    "x += 1",
    "print((lambda: (total, last, values))())",
    "print(x[count % 5].tolist())",
)
TESTS = ("step % 3 == 0", "step > 9", "total > 2", "step > 9 and last > 1", "count % 2", "values")


def statements(rng, pool, depth=0, *, in_loop=True):
    def block():
        jump = rng.choices(["", "\ncontinue", "\nbreak"], (8, in_loop, in_loop * 0.3))[0]
        return textwrap.indent(statements(rng, pool, depth + 1, in_loop=in_loop) + jump, "    ")

    forms = (
        lambda: rng.choice(pool),
        lambda: f"if {rng.choice(TESTS)}:\n{block()}",
        lambda: f"if {rng.choice(TESTS)}:\n{block()}\nelif {rng.choice(TESTS)}:\n{block()}",
        lambda: f"for _ in range(step % 3):\n{block()}",
        lambda: f"try:\n    1 / (step - 10)\n{block()}\nexcept ZeroDivisionError:\n{block()}",
    )
    weights = (5 + 20 * depth**2, 3, 1, 0.5, 0.5)
    return "\n".join(form() for form in rng.choices(forms, weights, k=rng.randint(1, 2)))


def case_of(rng):
    reads = [f"{each}  # sync" for each in rng.sample(READS, rng.randint(1, 2))]
    loop = [statements(rng, USES), *reads, statements(rng, USES)][rng.randint(0, 1) :]
    parts = textwrap.indent("\n".join(loop), " " * 8), textwrap.indent(statements(rng, USES, in_loop=False), " " * 4)
    script = PROGRAM.format(rng.choice(("0", "0.0")), rng.choice(("", ".bfloat16()")), *parts)
    return {"script": script, "kind": "defer-read"}


def safe_patch(seed, folder):
    """What the original prints, and the two versions. Programs that get no safe edit are passed over."""
    rng = random.Random(seed)
    while True:
        write(before := sides(case := case_of(rng))[0], folder)
        printed, facts = observed(case, folder)
        project, changes, _ = offered(case, folder, facts)
        if safe := [each for each in changes if each.safety is Safety.SAFE]:
            edited = project.edited(rng.choice(safe).edits)
            return printed, before["train.py"], edited[folder / "train.py"]


def as_values(printed):
    """A sum that is still at its start of 0 comes back as 0.0."""
    return re.sub(r"\b0\.0\b", "0", printed)


@pytest.mark.parametrize("seed", range(25))
def test_a_safe_edit_of_a_random_program_prints_the_same(tmp_path, seed):
    pytest.importorskip("torch")
    printed, before, after = safe_patch(seed, tmp_path / "before")
    print(before, after)
    write({"train.py": after}, tmp_path / "after")
    assert as_values(run(tmp_path / "after", words_of({}))[0]) == as_values(printed)
