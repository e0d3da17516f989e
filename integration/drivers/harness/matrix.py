"""The combinations that the Python suite runs in."""

import pytest

from .ring import IS_BEFORE_4

NEWEST_PROTOCOL = 4 if IS_BEFORE_4 else 5
PROTOCOLS = range(3, NEWEST_PROTOCOL + 1)
PROTOCOLS_SINCE_V4 = PROTOCOLS[1:]
TOPOLOGIES = ["sidecar", pytest.param("colocated", marks=pytest.mark.local_nodes), "gateway"]
# Protocol v5 has no Snappy.
WIRE_FORMATS = [
    (protocol, compression)
    for protocol in PROTOCOLS
    for compression in ("none", "lz4", "snappy")
    if (protocol, compression) != (5, "snappy")
]
WIRE_FORMATS_SINCE_V4 = [wire for wire in WIRE_FORMATS if wire[0] >= 4]
