"""Rules and customers, with the metadata that Cassandra really gives for prepared statements."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

import pytest
from cassandra import InvalidRequest
from cassandra.cluster import NoHostAvailable, Session
from cassandra.query import BatchStatement

from harness.matrix import PROTOCOLS, PROTOCOLS_SINCE_V4
from harness.ring import SINGLE, VERSION, Ring
from harness.stage import Stage
from harness.waiting import eventually

TABLE = f"{SINGLE}.compound"
ONCE = 'rate = "1/h"\non_limit = "reject"'
EVENTS = f"{SINGLE}.events"
ITEMS = f"{SINGLE}.items"
TYPED = f"{SINGLE}.typed"
# The older kind of index finds only equal values.
HAS_SAI = VERSION not in ("3.11", "4.0", "4.1")
# A value of each type, as a literal and as the driver binds it.
VALUES = {
    "ascii": ("$$it's$$", "it's"),
    "bigint": ("-7", -7),
    "blob": ("0xCAFE", b"\xca\xfe"),
    "boolean": ("true", True),
    "date": ("'2011-02-03'", date(2011, 2, 3)),
    "decimal": ("-1.50", Decimal("-1.50")),
    "double": ("0.1", 0.1),
    "float": ("0.5", 0.5),
    "inet": ("'::1'", "::1"),
    "int": ("blobAsInt(0x00000007)", 7),
    "smallint": ("300", 300),
    "text": ("'José''s'", "José's"),
    "time": ("'04:05:06.5'", time(4, 5, 6, 500_000)),
    "timestamp": ("'2011-02-03 05:05+0100'", datetime(2011, 2, 3, 4, 5, tzinfo=UTC)),
    "tinyint": ("-1", -1),
    "uuid": (str(UUID(int=7)), UUID(int=7)),
    "varint": ("-129", -129),
}


@pytest.fixture(scope="module", autouse=True)
def _tables(ring: Ring) -> None:
    """They are dropped with their keyspace."""
    ring.execute(
        f"CREATE TABLE {TABLE} (a text, b int, c int, v frozen<map<text, tuple<int, text>>>, PRIMARY KEY ((a, b), c))"
    )
    ring.execute(f"CREATE TABLE {EVENTS} (id uuid PRIMARY KEY, what text)")
    ring.execute(f"CREATE TABLE {ITEMS} (k int, c int, state int, PRIMARY KEY (k, c))")
    ring.execute(f"CREATE INDEX ON {ITEMS} (state)" + (" USING 'sai'" if HAS_SAI else ""))
    columns = ", ".join(f"a_{name} {name}" for name in VALUES)
    ring.execute(f"CREATE TABLE {TYPED} ({columns}, PRIMARY KEY (({', '.join(f'a_{name}' for name in VALUES)})))")
    ring.await_schema_agreement()


def served(session: Session, statements: list[Any]) -> int:
    count = 0
    for statement in statements:
        try:
            session.execute(statement, timeout=60)
            count += 1
        except NoHostAvailable as error:
            # The driver may raise it before it has added the node's answer.
            eventually(partial(assert_refused_as_hot, error), 5)
    return count


def assert_refused_as_hot(error: NoHostAvailable) -> None:
    assert "exceeded rules.hot.rate" in str(error)


def per_partition(burst: int) -> str:
    return f'[[rules]]\nname = "hot"\nmatch.keyspace = "{SINGLE}"\nper = "partition"\nburst = {burst}\n{ONCE}'


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_rule_follows_the_partitions_that_requests_touch(stage: Stage, protocol: int) -> None:
    proxy = stage.proxy(topology="gateway", settings=per_partition(5))
    # The driver reads no schema, so all that the proxy knows of it comes from its own queries.
    session = stage.session(proxy, protocol_version=protocol, schema_metadata_enabled=False)
    fresh = session.prepare(f"INSERT INTO {EVENTS} (id, what) VALUES (uuid(), ?)")
    markers = session.prepare(f"SELECT * FROM {ITEMS} WHERE k IN (?, ?)")
    one_list = session.prepare(f"SELECT * FROM {ITEMS} WHERE k IN ?")
    literal = session.prepare(f"INSERT INTO {ITEMS} (k, c) VALUES (9, ?)")
    named = session.prepare(f"UPDATE {ITEMS} SET state = :state WHERE c = 0 AND k = :key")
    forty = range(40)

    assert {
        "uuid()": served(session, [fresh.bind(["same"]) for _ in forty]),
        "IN (?, ?)": served(session, [markers.bind([7, 100 + n]) for n in forty]),
        "IN ?": served(session, [one_list.bind([[8, 200 + n]]) for n in forty]),
        "prepared literal": served(session, [literal.bind([n]) for n in forty]),
        "literal": served(session, [f"INSERT INTO {ITEMS} (k, c) VALUES (10, {n})" for n in forty]),
        "batch": served(session, [BatchStatement().add(named, [n, 300 + n]).add(named, [n, 11]) for n in forty]),
        "bound, after all those": served(session, [named.bind([0, key]) for key in range(7, 12)]),
    } == {
        "uuid()": 40,
        "IN (?, ?)": 5,
        "IN ?": 5,
        "prepared literal": 5,
        "literal": 5,
        "batch": 5,
        "bound, after all those": 0,
    }


def test_a_literal_of_any_type_is_the_partition_that_its_bound_value_is(stage: Stage) -> None:
    session = stage.session(stage.proxy(topology="gateway", settings=per_partition(1)))
    insert = f"INSERT INTO {TYPED} ({', '.join(f'a_{name}' for name in VALUES)}) VALUES "
    literals, values = zip(*VALUES.values(), strict=True)
    bound = session.prepare(f"{insert}({', '.join('?' * len(VALUES))})")

    assert served(session, [f"{insert}({', '.join(literals)})"]) == 1
    assert served(session, [bound.bind(values)]) == 0
    assert served(session, [bound.bind([*values[:-1], 0])]) == 1


def test_top_names_the_key_that_all_lists_share(stage: Stage) -> None:
    proxy = stage.proxy(topology="gateway")
    session = stage.session(proxy)
    read = session.prepare(f"SELECT * FROM {ITEMS} WHERE k IN (?, ?)")

    def check() -> None:
        served(session, [read.bind([7, 100 + n]) for n in range(40)])
        hottest = proxy.command("top", "--keys", "--sort", "requests")["partitions"][0]
        assert (hottest["label"], hottest["key"]) == (ITEMS, "7")

    eventually(check)


def test_a_scan_is_a_read_that_is_not_confined_to_partitions_that_it_names(stage: Stage) -> None:
    proxy = stage.proxy(settings=f'[[rules]]\nname = "no"\nmatch = {{ kind = "scan", table = "{ITEMS}" }}\ndeny = true')
    session = stage.session(proxy)

    for where, values in (
        ("state = 1", []),
        ("state > 0 LIMIT ?" if HAS_SAI else "state = 0 LIMIT ?", [5]),
        ("state = ?", [1]),
        ("k > ? ALLOW FILTERING", [1]),
    ):
        with pytest.raises(InvalidRequest, match=r"was refused by rules\.no\.deny"):
            session.execute(session.prepare(f"SELECT * FROM {ITEMS} WHERE {where}"), values)
    for where, values in (("k = ? AND c > ? ALLOW FILTERING", [-1, 1]), ("k IN (-1, ?) AND c > 0", [-2])):
        assert list(session.execute(session.prepare(f"SELECT * FROM {ITEMS} WHERE {where}"), values)) == []


@pytest.mark.parametrize("protocol", PROTOCOLS_SINCE_V4)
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
