"""Runs the code of `explain` pages behind a long kernel, and prints as JSON whether each waited for it.

Usage: python tests/gpu/rule_examples.py before|after RULE...
"""

import contextlib
import json
import sys
import traceback

import torch

from syncscope.rules import RULES

LONG_KERNEL_CYCLES = 400_000_000  # About 0.2 s


def blocks(setup, snippet):
    names = {}
    exec(setup, names)
    for _ in range(2):
        exec(snippet, names)
    torch.cuda.synchronize()
    torch.cuda._sleep(LONG_KERNEL_CYCLES)
    kernel_done = torch.cuda.current_stream().record_event()
    exec(snippet, names)
    waited = kernel_done.query()
    torch.cuda.synchronize()
    return waited


side, *rules = sys.argv[1:]
outcomes = {}
with contextlib.redirect_stdout(sys.stderr):
    for name in rules:
        try:
            outcomes[name] = blocks(RULES[name].setup, getattr(RULES[name], side))
        except Exception:
            outcomes[name] = traceback.format_exc()
print(json.dumps(outcomes))
