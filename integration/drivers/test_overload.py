"""With default settings a limit slows a tenant: nothing times out, nothing runs late, and loaders get no error."""

import re
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import CACHE
from harness.proxy import Proxy
from harness.ring import PASSWORD, SINGLE, USERS, Ring
from harness.stage import Stage

TABLE = f"{SINGLE}.overload"
INSERT = f"INSERT INTO {TABLE} (k, v) VALUES (?, 'paced')"
SERVICES = ["java", "python", "node", "gocql"]


@pytest.fixture(scope="module")
def table(ring: Ring) -> Iterator[None]:
    ring.execute(f"CREATE TABLE {TABLE} (k text PRIMARY KEY, v text)")
    ring.await_schema_agreement()
    yield
    ring.execute(f"DROP TABLE {TABLE}")


@pytest.fixture(autouse=True)
def empty_table(ring: Ring, table: None) -> None:
    ring.execute(f"TRUNCATE {TABLE}")


def limited(stage: Stage, rate: int, topology: str = "gateway") -> Proxy:
    return stage.proxy(topology=topology, settings=f'[defaults]\nrate = "{rate}/s"')


def keys(stage: Stage) -> set[str]:
    return {row.k for row in stage.ring.execute(f"SELECT k FROM {TABLE}")}


def overload(stage: Stage, driver: str, topology: str, rate: int, offered: int, seconds: int) -> list[int]:
    """Gives how many writes succeeded in each second, having checked what became of the others."""
    proxy = limited(stage, rate, topology)
    outcomes = stage.client(driver, proxy).paced(INSERT, offered * seconds, offered)

    refusal = f'cql-throttle: tenant "{USERS[driver]}" exceeded rate ({rate}/s)'
    assert Counter(failure for _, failure in outcomes if failure and refusal not in failure) == {}
    # A timeout lists the refusals of the nodes that were tried before.
    assert [failure for _, failure in outcomes if re.search("timed ?out|timeout", failure, re.IGNORECASE)] == []
    assert proxy.metric("decisions_total", outcome="refused") > 0
    assert proxy.metric("queue_depth") == 0
    assert keys(stage) == {str(number) for number, (_, failure) in enumerate(outcomes) if not failure}
    by_second = Counter(millis // 1000 for millis, failure in outcomes if not failure)
    return [by_second[second] for second in range(seconds)]


@pytest.mark.parametrize("driver", SERVICES)
def test_a_service_over_its_rate_gets_results_and_refusals_only(stage: Stage, driver: str) -> None:
    assert sum(overload(stage, driver, "sidecar", rate=20, offered=200, seconds=3)) > 0


@pytest.mark.long
@pytest.mark.parametrize(
    ("topology", "rate", "offered"), [("gateway", 200, 300), ("gateway", 200, 2000), ("sidecar", 100, 1000)]
)
@pytest.mark.parametrize("driver", SERVICES)
def test_a_service_over_its_rate_gets_that_rate_in_every_second(
    stage: Stage, driver: str, topology: str, rate: int, offered: int
) -> None:
    by_second = overload(stage, driver, topology, rate, offered, seconds=30)
    print("successes by second:", *by_second)
    assert min(by_second[1:]) >= 0.95 * rate


def test_conditional_updates_that_could_not_be_sent_in_time_never_overwrite_newer_values(stage: Stage) -> None:
    for number in range(60):
        stage.ring.execute(f"INSERT INTO {TABLE} (k, v) VALUES ('{number}', 'first')")
    proxy = limited(stage, 5)
    outcomes = stage.client("java", proxy).paced(f"UPDATE {TABLE} SET v = 'old' WHERE k = ? IF EXISTS", 60, 300)
    failed = [number for number, (_, failure) in enumerate(outcomes) if "cql-throttle" in failure]
    assert len(failed) >= 40

    for number in failed:
        stage.ring.execute(f"UPDATE {TABLE} SET v = 'new' WHERE k = '{number}'")
    assert proxy.metric("queue_depth") == 0
    assert {row.k for row in stage.ring.execute(f"SELECT * FROM {TABLE}") if row.v == "new"} == set(map(str, failed))


def write_csv(tmp_path: Path, rows: int) -> Path:
    path = tmp_path / "rows.csv"
    path.write_text("".join(f"{number},loaded\n" for number in range(rows)))
    return path


# The Python driver's own requests could wait for 2.25 s.
@pytest.mark.parametrize(
    ("topology", "rows"),
    [
        ("gateway", 8000),
        pytest.param("gateway", 40_000, marks=pytest.mark.long),
        pytest.param("sidecar", 40_000, marks=pytest.mark.long),
    ],
)
def test_copy_from_is_slowed_without_an_error(stage: Stage, tmp_path: Path, topology: str, rows: int) -> None:
    proxy, started = limited(stage, 1000, topology), time.monotonic()
    shell = stage.cqlsh(proxy).run(f"COPY {TABLE} FROM '{write_csv(tmp_path, rows)}' WITH ERRFILE = '{tmp_path}/err'")
    print(f"{rows} rows in {time.monotonic() - started:.1f} s")
    assert (shell.returncode, "Failed" in shell.stdout) == (0, False), shell.stdout
    assert len(keys(stage)) == rows
    assert proxy.metric("decisions_total", outcome="delayed", limit="rate") > 0
    assert proxy.metric("decisions_total", outcome="refused") == 0


@pytest.mark.long
def test_dsbulk_is_slowed_without_an_error(stage: Stage, tmp_path: Path) -> None:
    """DSBulk batches the rows of a partition. With one row in each, a small machine would not reach the limit."""
    rows, rate, path = 200_000, 5000, tmp_path / "rows.csv"
    path.write_text("".join(f"{number // 100},{number}\n" for number in range(rows)))
    stage.ring.execute(f"CREATE TABLE {SINGLE}.bulk (k int, c int, PRIMARY KEY (k, c))")
    stage.ring.await_schema_agreement()
    proxy, started = limited(stage, rate), time.monotonic()
    loader = ["java", "-cp", f"{CACHE}/dsbulk/lib/*", "com.datastax.oss.dsbulk.runner.DataStaxBulkLoader", "load"]
    contact = ["-h", proxy.address.host, "-port", str(proxy.address.port), "-u", USERS["java"], "-p", PASSWORD]
    data = ["-k", SINGLE, "-t", "bulk", "-url", str(path), "-header", "false", "-m", "0=k,1=c"]
    subprocess.run([*loader, *contact, *data], cwd=tmp_path, check=True)
    elapsed = time.monotonic() - started
    print(f"{rows} rows in {elapsed:.1f} s")
    assert len(stage.ring.execute(f"SELECT c FROM {SINGLE}.bulk")) == rows
    assert elapsed >= 0.99 * rows / rate
    assert proxy.metric("decisions_total", outcome="delayed", limit="rate") > 0
    assert proxy.metric("decisions_total", outcome="refused") == 0
