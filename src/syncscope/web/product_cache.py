"""Products on demand: a cache on disk, filled by a bounded number of worker processes."""

import logging
import queue
import shutil
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from syncscope.web.process import Limits, WorkerProcess
from syncscope.web.tasks import REPORT, Done, Failed, Product, Run, Task

_IDLE_SECONDS = 300  # Then a worker ends, and gives its memory back.
_ABANDONED_SECONDS = 3  # A page that still wants a product asks more often than this.
_log = logging.getLogger(__name__)


@dataclass
class Order:
    """A product that is queued, is being made, or has failed."""

    run: Run
    product: Product
    progress: float | None = None  # None while queued
    failure: Failed | None = None
    asked: float = 0  # When it was last asked for
    withdrawn: bool = False
    settled: threading.Event = field(default_factory=threading.Event)


class ProductCache:
    """`on_report` hears of each finished analysis: the report's file, or why there is none.

    With it, a report that was ordered is always made. Anything else is made only while someone keeps asking.
    """

    def __init__(
        self, cache: Path, limits: Limits, on_report: Callable[[Run, Path | Failed], None] | None = None
    ) -> None:
        self._cache = cache
        self._limits = limits
        self._on_report = on_report
        self._lock = threading.Lock()
        self._orders: dict[tuple[str, Product], Order] = {}
        self._analyses: queue.SimpleQueue[Order] = queue.SimpleQueue()
        # Open pages have a worker of their own, so that a tick never waits behind a queue of uploads.
        self._questions: queue.SimpleQueue[Order] = queue.SimpleQueue()
        for orders in [self._analyses] * limits.workers + [self._questions]:
            threading.Thread(target=self._work, args=(orders,), daemon=True).start()

    def get(self, run: Run, product: Product, wait: float = 0) -> Path | Order:
        """The product's file, or else its order, which is placed if need be."""
        path = self._path(run, product)
        with self._lock:
            order = self._orders.get((run.key, product))
            if order is None:
                if path.exists():
                    return path
                order = self._orders[run.key, product] = Order(run, product)
                (self._analyses if product == REPORT else self._questions).put(order)
            order.asked = time.monotonic() + wait
        if not order.settled.wait(wait):
            return order
        if order.failure is None:
            return path
        if order.failure.cause == "server" and not self._is_standing(order):  # Asking again tries again.
            with self._lock:
                self._orders.pop((run.key, product), None)
        return order

    def progress(self, run: Run) -> float | None:
        order = self._orders.get((run.key, REPORT))
        return order.progress if order else None

    def forget(self, run: Run) -> None:
        """Drop the run's products, failures and orders."""
        with self._lock:
            for key in [key for key in self._orders if key[0] == run.key]:
                self._orders.pop(key).withdrawn = True
            shutil.rmtree(self._cache / run.key, ignore_errors=True)

    def _is_standing(self, order: Order) -> bool:
        return order.product == REPORT and self._on_report is not None

    def _drop_if_abandoned(self, order: Order) -> bool:
        with self._lock:
            if order.withdrawn or self._is_standing(order) or time.monotonic() < order.asked + _ABANDONED_SECONDS:
                return False
            del self._orders[order.run.key, order.product]
            return True

    def _path(self, run: Run, product: Product) -> Path:
        return self._cache / run.key / product.file_name

    def _work(self, orders: queue.SimpleQueue[Order]) -> None:
        worker = WorkerProcess(self._limits)
        while True:
            try:
                order = orders.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                worker.stop()
            else:
                if not self._drop_if_abandoned(order):
                    self._settle(order, self._make(order, worker))

    def _make(self, order: Order, worker: WorkerProcess) -> Done | Failed:
        def advance(done: float) -> None:
            order.progress = done

        target = self._cache / order.run.key
        try:
            with self._lock:
                if order.withdrawn:
                    return Done()
                target.mkdir(parents=True, exist_ok=True)
            advance(0)
            return worker.perform(Task(order.run, order.product, str(target)), advance)
        except OSError as error:
            return Failed(f"The server could not start the analysis: {error.strerror}.")

    def _settle(self, order: Order, outcome: Done | Failed) -> None:
        if order.product == REPORT and self._on_report and not order.withdrawn:
            try:
                self._on_report(order.run, outcome if isinstance(outcome, Failed) else self._path(order.run, REPORT))
            except Exception:  # The thread must live on for the other orders.
                _log.exception("Could not record the outcome of %s", order.run.key)
        with self._lock:
            if order.withdrawn:
                order.failure = Failed("The trace was removed during its analysis.", "trace")
            elif isinstance(outcome, Failed):
                order.failure = outcome
            else:
                del self._orders[order.run.key, order.product]
        order.settled.set()
