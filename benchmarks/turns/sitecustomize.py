"""Has the trials and recordings of several benchmarks take turns at one GPU.

Most of a trial goes to imports and compiling, which can overlap. A process holds the GPU from one of its first steps
until it ends or compiles. The wait is in no step's time.
"""

import collections
import fcntl
import os
import sys

from syncscope.timing import inside


class Turn:
    def __init__(self):
        self.is_ours = self._hears_compiler = False
        self._lock = os.open(__file__, os.O_RDONLY)

    def take(self):
        if not self._hears_compiler and (compiler := sys.modules.get("torch._dynamo")):
            compiler.on_compile_start(lambda cause: cause.callback_trigger.name == "DYNAMO" and self.give())
            self._hears_compiler = True
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self.is_ours = True

    def give(self):
        fcntl.flock(self._lock, fcntl.LOCK_UN)
        self.is_ours = False


def watch_in_turns(*arguments, watch=inside._watch):
    from syncscope.inside.patching import uncompiled
    from syncscope.inside.recorder.recorder import Recorder
    from syncscope.timing.inside.stopwatch import Stopwatch

    turn = Turn()

    @uncompiled(callees=True)
    def time_step(self, step=Stopwatch.step):
        step(self)
        if not turn.is_ours:
            if self._edges[-1].event:
                self._edges[-1].event.synchronize()
            self._report()
            turn.take()
            self._edges = collections.deque([self._edge()])

    @uncompiled(callees=True)
    def record_step(self, step=Recorder.step):
        if not turn.is_ours:
            turn.take()
        step(self)

    def then_give(finish):
        def finish_and_give(*arguments, **keywords):
            finish(*arguments, **keywords)
            turn.give()

        return finish_and_give

    Stopwatch.step, Stopwatch.finish = time_step, then_give(Stopwatch.finish)
    Recorder.step, Recorder.finish = record_step, then_give(Recorder.finish)
    watch(*arguments)


inside._watch = watch_in_turns
