"""Forking is unsafe among pytest's threads, so each case runs in a process of its own."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs Linux and two cores"
)

PROGRAM = """
import os, signal, sys, threading
from read.tiny import content
from syncscope.read import read_trace
from syncscope.read.decoding import pieces
from syncscope.read.decoding import second_core

path, case = sys.argv[1:]
pieces.PIECE_BYTES = 500
requests, request = [], second_core.SecondCore.request

def counted(self, text):
    requests.append(text)
    if case == "killed" and len(requests) == 2:
        os.kill(self._process, signal.SIGKILL)
    request(self, text)

second_core.SecondCore.request = counted
results = []
read = lambda: results.append(read_trace(path))
if case == "thread":
    thread = threading.Thread(target=read)
    thread.start()
    thread.join()
else:
    read()
pieces.SECOND_CORE_AFTER = 0
read()
both, one = results
assert (content(both), both.anomalies) == (content(one), one.anomalies)
try:
    os.wait()
except ChildProcessError:
    print(len(requests))
"""


@pytest.mark.parametrize(("case", "is_used"), [("plain", True), ("damaged", True), ("killed", True), ("thread", False)])
def test_two_cores_give_the_result_of_one_and_leave_no_process(tmp_path, raw, case, is_used):
    path = tmp_path / "trace.json"
    path.write_bytes(raw.replace(b'"cudaMemcpyAsync"', b'"a "b" },{ c"') if case == "damaged" else raw)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", PROGRAM, path, case], capture_output=True, text=True, env=environment)
    assert done.stderr == ""
    assert (int(done.stdout) > 1) == is_used
