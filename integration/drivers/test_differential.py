"""Random sessions get the same answers from Cassandra through a default proxy as directly."""

import os
from collections.abc import Iterator
from random import Random
from typing import Any

import pytest
from cassandra import InvalidRequest
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import Cluster, Session
from cassandra.query import BatchStatement, BatchType, SimpleStatement

from harness.matrix import WIRE_FORMATS
from harness.ring import PASSWORD, SINGLE, USERS, Ring
from harness.stage import Stage

TABLE = f"{SINGLE}.differential"
COLUMNS = [f"v{number}" for number in range(12)]
# For each protocol version and compression.
STEPS = int(os.environ.get("DIFFERENTIAL_STEPS", "40"))
OPTIONS: dict[str, Any] = {"prepare_on_all_hosts": False, "schema_metadata_enabled": False}


@pytest.fixture
def direct(ring: Ring) -> Iterator[Session]:
    columns = ", ".join(f"{column} blob" for column in COLUMNS)
    ring.execute(f"CREATE TABLE {TABLE} (run text, k int, c int, {columns}, PRIMARY KEY ((run, k), c))")
    ring.await_schema_agreement()
    credentials = PlainTextAuthProvider(USERS["python"], PASSWORD)
    with Cluster([ring.nodes[0].host], port=ring.nodes[0].port, auth_provider=credentials, **OPTIONS) as cluster:
        yield cluster.connect(wait_for_all_pools=True)


def statement(session: Session, random: Random, run: str) -> Any:
    """Nearly each one has a text of its own. Only `run` tells one side's partitions from the other's."""
    key, row = random.randrange(5), random.randrange(200)
    columns = ", ".join(chosen := random.sample(COLUMNS, random.randint(1, 6)))
    kind = random.randrange(100)
    if kind < 4:
        batch = BatchStatement(BatchType.UNLOGGED)
        for number in range(random.randint(1, 150)):
            first, second = random.sample(COLUMNS, 2)
            batch.add(
                f"UPDATE {TABLE} SET {first} = 0x01, {second} = 0x01 WHERE run = '{run}' AND k = {key} AND c = {number}"
            )
        return batch
    if kind < 6:
        where = f"WHERE run = '{run}' AND k = {key}"
        deletes = [
            f"DELETE {', '.join(random.sample(COLUMNS, 3))} FROM {TABLE} {where} AND c = {c}" for c in range(row)
        ]
        return session.prepare(f"BEGIN UNLOGGED BATCH {'; '.join(deletes)} APPLY BATCH")
    if kind < 8:
        return f"SELECT {columns}, absent FROM {TABLE}"
    if kind < 60:
        values = [random.randbytes(300_000 if random.random() < 0.005 else random.randrange(50)) for _ in chosen]
        insert = f"INSERT INTO {TABLE} (run, k, c, {columns}) VALUES (?, {key}, ?{', ?' * len(chosen)})"
        return session.prepare(insert).bind([run, row, *values])
    select = f"SELECT k, c, {columns} FROM {TABLE} WHERE c >= {row} AND"
    if kind < 70:
        read = SimpleStatement(f"{select} run = '{run}' AND k = {key}")
    else:
        read = session.prepare(f"{select} run = :run AND k IN :keys").bind([run, [key, random.randrange(5)]])
    read.fetch_size = random.choice([40, 5000])
    return read


def play(session: Session, seed: int, side: str) -> Iterator[object]:
    random = Random(seed)
    for _ in range(STEPS):
        try:
            yield [tuple(row) for row in session.execute(statement(session, random, f"{side}{seed}"), timeout=60)]
        except InvalidRequest as error:
            yield str(error)


def test_random_sessions_get_the_same_answers_as_directly(stage: Stage, direct: Session) -> None:
    proxy = stage.proxy()
    rows = 0

    for seed, (protocol, compression) in enumerate(WIRE_FORMATS):
        session = stage.session(
            proxy, protocol_version=protocol, compression=compression != "none" and compression, **OPTIONS
        )
        for step, (expected, got) in enumerate(zip(play(direct, seed, "d"), play(session, seed, "p"), strict=True)):
            assert got == expected, f"step {step} in v{protocol} with {compression}"
            rows += len(got) if isinstance(got, list) else 0

    assert rows > STEPS
    assert proxy.metric("decisions_total", outcome="refused") == 0
