"""Starts, drives and stops the processes that the tests need."""

import os
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[3]
CACHE = Path(os.environ.get("CQL_THROTTLE_CACHE", CHECKOUT / ".cache"))
