"""Writes that must not run twice, and the record of what became of each."""

import itertools
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager

from .ring import REPLICATED, Ring
from .waiting import eventually

TABLE = f"{REPLICATED}.appended"
APPEND = f"UPDATE {TABLE} SET marks = marks + ['x'] WHERE k = ?"

# Each stops after this many, whatever the test does.
MAX_WRITES = 20_000


class Writers(AbstractContextManager["Writers"]):
    """Calls each of `writes` in a thread of its own, with one new key after another."""

    def __init__(self, ring: Ring, writes: list[Callable[[str], object]], pause: float = 0.005) -> None:
        self._ring = ring
        self._pause = pause
        self._stop = threading.Event()
        self._keys = itertools.count()
        self._counts = [0] * len(writes)
        self._threads = [threading.Thread(target=self._run, args=each) for each in enumerate(writes)]
        self.acknowledged: list[str] = []
        self.errors: dict[str, Exception] = {}

    def __enter__(self) -> "Writers":
        self._ring.execute(f"CREATE TABLE IF NOT EXISTS {TABLE} (k text PRIMARY KEY, marks list<text>)")
        self._ring.await_schema_agreement()
        self._ring.execute(f"TRUNCATE {TABLE}")
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def await_progress(self, writes: int = 100) -> None:
        """Waits until each has had this many more acknowledged."""
        goals = [count + writes for count in self._counts]

        def check() -> None:
            assert all(count >= goal for count, goal in zip(self._counts, goals, strict=True)), self.kinds_of_error()

        eventually(check, 180)

    def stored(self) -> dict[str, int]:
        """How many times each key was written."""
        return {row.k: len(row.marks) for row in self._ring.execute(f"SELECT k, marks FROM {TABLE}")}

    def kinds_of_error(self) -> Counter[str]:
        return Counter(getattr(error, "kind", type(error).__name__) for error in list(self.errors.values()))

    def _run(self, writer: int, write: Callable[[str], object]) -> None:
        for _ in range(MAX_WRITES):
            key, pause = str(next(self._keys)), self._pause
            try:
                write(key)
                self.acknowledged.append(key)
                self._counts[writer] += 1
            except Exception as error:
                self.errors[key], pause = error, 0.05
            if self._stop.wait(pause):
                return
