"""Closed-loop load from the Python driver."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from cassandra.cluster import Session

# It stops after this many, whatever the test does.
MAX_REQUESTS = 1_000_000


class Flood(AbstractContextManager["Flood"]):
    """Keeps `in_flight` executions of a statement under way. `values` gives the values of the n-th."""

    def __init__(self, session: Session, cql: str, values: Callable[[int], list[Any]], in_flight: int) -> None:
        self._session, self._statement, self._values = session, session.prepare(cql), values
        self._left = MAX_REQUESTS
        self.results = self.errors = 0
        for _ in range(in_flight):
            self._send()

    def __exit__(self, *_: object) -> None:
        self._left = 0

    def _send(self) -> None:
        if self._left > 0:
            self._left -= 1
            future = self._session.execute_async(self._statement, self._values(self._left), timeout=60)
            future.add_callbacks(self._on_result, self._on_error)

    def _on_result(self, _: object) -> None:
        self.results += 1
        self._session.submit(self._send)

    def _on_error(self, _: object) -> None:
        self.errors += 1
        self._session.submit(self._send)
