import gzip
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from syncscope.analysis import analyze_paths
from syncscope.render.html import render_html

MARKUP = '</script><img src=x onerror="document.title=1"><b id=injected>'
_PATIENCE = 90
_TENSORBOARD_WITH_ONE_TAB = """import sys
from tensorboard import default, program
from syncscope.tensorboard_plugin import SyncscopeLoader
board = program.TensorBoard(plugins=[*default.get_static_plugins(), SyncscopeLoader()])
board.configure(sys.argv)
board.main()"""
_COLUMNS_IN_COLOUR = """(canvas, name) => new Promise((resolve) => requestAnimationFrame(() => {
  const wanted = parseInt(getComputedStyle(canvas).getPropertyValue(`--${name}`).slice(1), 16);
  const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const columns = new Set();
  for (let at = 0; at < data.length; at += 4)
    if (data[at + 3] === 255 && ((data[at] << 16) | (data[at + 1] << 8) | data[at + 2]) === wanted)
      columns.add((at / 4) % width);
  resolve(columns.size / width);
}))"""


def _eventually(probe, what):
    deadline = time.monotonic() + _PATIENCE
    while not (result := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


class Program:
    """A server that a test runs on loopback, at a port that the server picks and announces."""

    def __init__(self, log, *arguments, **options):
        self.http = pytest.importorskip("requests").Session()
        self.http.trust_env = False
        self.log = log
        with log.open("w") as output:
            command = [sys.executable, *map(str, arguments)]
            self.process = subprocess.Popen(command, stdout=output, stderr=output, **options)
        self.url = _eventually(self._address, "the server to start")[0].rstrip("/")

    def _address(self):
        assert self.process.poll() is None, self.log.read_text()
        return re.search(r"http://127\.0\.0\.1:\d+\S*", self.log.read_text())

    def call(self, method, path, **options):
        return self.http.request(method, self.url + path, timeout=_PATIENCE, **options)

    def settled(self, path):
        """The first answer that is not 202."""
        return _eventually(lambda: [r for r in [self.call("GET", path)] if r.status_code != 202], path)[0]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        self.process.wait()


class Server(Program):
    def __init__(self, folder, *flags, **options):
        pytest.importorskip("cheroot")
        self.data = folder / "data"
        command = ["-m", "syncscope", "serve", "--port", "0", "--data-dir", self.data, *flags]
        super().__init__(folder / "server.log", *command, **options)

    def post(self, *files, **options):
        """Each file is a path, or a name and its content."""
        parts = [("file", file if isinstance(file, tuple) else (file.name, file.read_bytes())) for file in files]
        return self.call("POST", "/api/traces", files=parts, **options)

    def upload(self, *files):
        response = self.post(*files)
        assert response.status_code == 201, response.text
        return response.json()["id"]

    def report(self, key):
        return self.settled(f"/api/traces/{key}/report")

    def listed(self):
        return {entry["id"]: entry for entry in self.call("GET", "/api/traces").json()["traces"]}


@pytest.fixture(scope="session")
def eventually():
    return _eventually


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    running = Server(tmp_path_factory.mktemp("server"))
    yield running
    running.stop()


@pytest.fixture
def start_server(tmp_path):
    """Servers of one test share a data folder."""
    started = []

    def start(*flags, **options):
        started.append(Server(tmp_path, *flags, **options))
        return started[-1]

    yield start
    for running in started:
        running.stop()


@pytest.fixture(scope="session")
def tensorboard(tmp_path_factory):
    pytest.importorskip("tensorboard")

    @contextmanager
    def run(*flags, alone=False):
        """`alone` leaves out torch-tb-profiler, which starts a process for each trace."""
        start = ["-c", _TENSORBOARD_WITH_ONE_TAB] if alone else ["-m", "tensorboard.main"]
        common = [*start, "--host", "127.0.0.1", "--port", "0", "--load_fast", "false"]
        # With --logdir_spec, torch-tb-profiler starts a process for each trace under the working directory.
        folder = tmp_path_factory.mktemp("tensorboard")
        running = Program(folder / "log", *common, *flags, cwd=folder, start_new_session=True)
        try:
            yield running
        finally:
            os.killpg(running.process.pid, signal.SIGTERM)  # Its plugins' processes too
            running.process.wait()

    return run


@pytest.fixture(scope="session")
def small(traces):
    return traces / "harmless_item" / "before.pt.trace.json.gz"


@pytest.fixture(scope="session")
def markup():
    return MARKUP


@pytest.fixture(scope="session")
def trace_with_markup(traces, tmp_path_factory):
    """A real trace in which every operator, kernel, label and source file has markup in its name."""
    trace = json.loads(gzip.decompress((traces / "two_sites" / "before.stack.pt.trace.json.gz").read_bytes()))
    for event in trace["traceEvents"]:
        if event.get("cat") in ("kernel", "cpu_op", "user_annotation") and "ProfilerStep" not in event["name"]:
            event["name"] += MARKUP
        elif event.get("cat") == "python_function":
            event["name"] = event["name"].replace(".py(", f"{MARKUP}.py(")
    path = tmp_path_factory.mktemp("markup") / "markup.json"
    path.write_text(json.dumps(trace))
    return path


@pytest.fixture(scope="session")
def driver():
    playwright = pytest.importorskip("playwright.sync_api")
    playwright.expect.set_options(timeout=30_000)
    with playwright.sync_playwright() as started:
        yield started


@pytest.fixture(scope="session")
def firefox(driver):
    program = next(filter(None, map(shutil.which, ["firefox-esr", "firefox"])), None)
    if program is None:
        pytest.skip("needs Firefox on PATH")
    launched = driver.firefox.launch(channel="moz-firefox", executable_path=program)
    yield launched
    launched.close()


@pytest.fixture(scope="session")
def chromium(driver):
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if program is None:
        pytest.skip("needs Chromium on PATH")
    launched = driver.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])
    yield launched
    launched.close()


@pytest.fixture
def browser(request):
    return request.getfixturevalue(os.environ.get("SYNCSCOPE_TEST_BROWSER", "chromium"))


@pytest.fixture
def page(browser):
    """Fails the test on any console error, and on any request that would leave the machine.

    A test lists in `page.expected` the patterns of errors that it causes.
    """
    context = browser.new_context(viewport={"width": 1280, "height": 1000}, has_touch=True)
    opened = context.new_page()
    opened.errors, opened.expected, outside = [], [], []

    def is_outside(url):
        return urlsplit(url).scheme not in ("file", "data", "blob") and urlsplit(url).hostname != "127.0.0.1"

    def block(route):
        outside.append(route.request.url)
        route.abort()

    context.route(is_outside, block)
    opened.on("pageerror", lambda error: opened.errors.append(str(error)))
    opened.on(
        "console",
        lambda message: message.type == "error" and opened.errors.append(f"{message.text} {message.location['url']}"),
    )
    yield opened
    context.close()
    unexpected = [error for error in opened.errors if not any(re.search(each, error) for each in opened.expected)]
    assert (unexpected, outside) == ([], [])


@pytest.fixture
def chromium_only(browser):
    if browser.browser_type.name != "chromium":
        pytest.skip("Playwright can neither catch downloads nor set the system's theme in a stock Firefox")


@pytest.fixture(scope="session")
def drawn():
    """The share of a timeline's width at which it has the colour of a style."""
    expect = pytest.importorskip("playwright.sync_api").expect

    def share(page, panel, style):
        canvas = page.get_by_role("img", name=f"{panel} timeline")
        expect(canvas).to_be_visible()
        return canvas.evaluate(_COLUMNS_IN_COLOUR, style)

    return share


@pytest.fixture
def open_file(page, tmp_path):
    expect = pytest.importorskip("playwright.sync_api").expect

    def open_report(*paths):
        analysis = analyze_paths(paths, workers=1)
        (tmp_path / "report.html").write_text(render_html(analysis), encoding="utf-8")
        page.goto("about:blank")
        page.goto((tmp_path / "report.html").as_uri())
        expect(page.locator(".timeline")).to_be_visible()
        return analysis

    return open_report
