"""Builds the trace of a small training step, part by part. Each operator takes the host 0.05 ms."""

import itertools
from contextlib import nullcontext

from built import AUTOGRAD, Program

H100 = {"deviceProperties": [{"id": 0, "name": "NVIDIA H100 80GB HBM3"}]}


class Training(Program):
    def __init__(self, **options):
        super().__init__(**(H100 | options))
        self.sequence, self.tape = itertools.count(), []

    def small(self, op, gpu_ms=0.002, name="elementwise_kernel", **args):
        with self.op(op, **args):
            self.host(0.045)
            self.kernel(gpu_ms, name, op=None)

    def layer(self, op="aten::linear", gpu_ms=0.002, name="nvjet_tst", module=None):
        self.tape.append((number := next(self.sequence), gpu_ms, name))
        with self.frame(f"nn.Module: {module}") if module else nullcontext():
            self.small(op, gpu_ms, name, **{"Sequence number": number})

    def forward(self, layers=20, **options):
        for _ in range(layers):
            self.layer(**options)

    def backward(self):
        with self.on_thread(AUTOGRAD):
            while self.tape:
                number, gpu_ms, name = self.tape.pop()
                with self.op("autograd::engine::evaluate_function: AddmmBackward0", **{"Sequence number": number}):
                    self.small("aten::mm", gpu_ms, name)

    def update(self, op="aten::_fused_adamw_", calls=1, name="AdamW"):
        with self.region(f"Optimizer.step#{name}.step"):
            for _ in range(calls):
                self.small(op)


def training(step, steps=4, **options):
    program = Training(**options)
    for _ in program.steps(steps):
        step(program)
    return program


def plain_step(program, **options):
    program.forward(**options)
    program.backward()
    program.update()
