"""The combinations that the Python suite runs in."""

import pytest

TOPOLOGIES = ["sidecar", pytest.param("colocated", marks=pytest.mark.local_nodes), "gateway"]
# Protocol v5 has no Snappy.
WIRE_FORMATS = [
    (protocol, compression)
    for protocol in (3, 4, 5)
    for compression in ("none", "lz4", "snappy")
    if (protocol, compression) != (5, "snappy")
]
WIRE_FORMATS_SINCE_V4 = [wire for wire in WIRE_FORMATS if wire[0] >= 4]
