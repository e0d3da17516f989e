"""Rules and customers, with the metadata that Cassandra really gives for prepared statements."""

from collections.abc import Iterator

import pytest
from cassandra import InvalidRequest
from cassandra.cluster import NoHostAvailable
from cassandra.query import BatchStatement

from harness.ring import SINGLE, Ring
from harness.stage import Stage

TABLE = f"{SINGLE}.compound"
ONCE = 'rate = "1/h"\non_limit = "reject"'


@pytest.fixture(scope="module", autouse=True)
def _table(ring: Ring) -> Iterator[None]:
    ring.execute(
        f"CREATE TABLE {TABLE} (a text, b int, c int, v frozen<map<text, tuple<int, text>>>, PRIMARY KEY ((a, b), c))"
    )
    ring.await_schema_agreement()
    yield
    ring.execute(f"DROP TABLE {TABLE}")


@pytest.mark.parametrize("protocol", [4, 5])
def test_a_compound_partition_key_is_found_wherever_its_columns_are_bound(stage: Stage, protocol: int) -> None:
    proxy = stage.proxy(settings=f'[[rules]]\nname = "hot"\nmatch.table = "{TABLE}"\nper = "partition"\n{ONCE}')
    session = stage.session(proxy, protocol_version=protocol)
    write = session.prepare(f"UPDATE {TABLE} SET v = ? WHERE c = ? AND b = ? AND a = ?")
    read = session.prepare(f"SELECT v FROM {TABLE} WHERE a = :first AND b = :second")
    batch = BatchStatement().add(write, [{}, 1, 9, "other"]).add(write, [{}, 2, 7, "hot"])

    session.execute(write, [{"k": (1, "v")}, 1, 7, "hot"])

    for statement in (read.bind(["hot", 7]), batch):
        with pytest.raises(NoHostAvailable, match=r"exceeded rules\.hot\.rate"):
            session.execute(statement)
    assert list(session.execute(read, ["hot", 8])) == []


def test_customers_are_told_apart_by_a_bound_column(stage: Stage) -> None:
    proxy = stage.proxy(settings='[defaults]\nsplit_by = "column:a"\neach.rate = "1/h"\non_limit = "reject"')
    session = stage.session(proxy)
    write = session.prepare(f"INSERT INTO {TABLE} (v, c, b, a) VALUES (?, ?, ?, ?)")

    session.execute(write, [{}, 1, 1, "first"])
    session.execute(write, [{}, 1, 1, "second"])

    with pytest.raises(NoHostAvailable, match=r"exceeded each\.rate"):
        session.execute(write, [{}, 2, 2, "first"])


def test_a_denied_statement_is_invalid_and_is_not_tried_on_other_nodes(stage: Stage) -> None:
    proxy = stage.proxy(settings='[[rules]]\nname = "no"\nmatch.allow_filtering = true\ndeny = true')
    session = stage.session(proxy)

    with pytest.raises(InvalidRequest, match=r"was refused by rules\.no\.deny"):
        session.execute(f"SELECT v FROM {TABLE} WHERE c = 1 ALLOW FILTERING")

    assert proxy.metric("decisions_total", outcome="refused") == 1
