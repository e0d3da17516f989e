"""Waiting for a condition."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def eventually(
    check: Callable[[], T],
    seconds: float = 60,
    retry_on: type[Exception] | tuple[type[Exception], ...] = AssertionError,
) -> T:
    """Calls `check` until it stops raising; past the deadline, its last failure is raised."""
    started = time.monotonic()
    while True:
        try:
            return check()
        except retry_on:
            if time.monotonic() - started > seconds:
                raise
        # Most conditions come true within milliseconds.
        time.sleep(min(0.2, 0.01 + (time.monotonic() - started) / 4))
