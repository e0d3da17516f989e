"""Proxies come and go on port 9042 of a ring whose drivers change nothing. `make drop-in` runs it.

Each node has a network namespace, so that it has a loopback address and a firewall of its own.
"""

import re
import signal
import socket
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psutil
import pytest

from harness.checks import RECONNECT_SECONDS, assert_uses_nodes
from harness.client import Client, Cqlsh
from harness.machine import Machine
from harness.ring import DRIVERS, USERS, Ring, own_ring
from harness.waiting import eventually
from harness.writers import APPEND, Writers

pytestmark = pytest.mark.timeout(3600)

CLIENT = "10.99.0.100"
# Each client has one request under way at a time. A close that the proxy cannot time, like that of a node's restart,
# can catch one on each of its connections to the node.
ONE_CLOSE = Counter(python=1, java=1, node=1, gocql=2, scylla=1)
NONE = Counter[str]()

# Answers OPTIONS, and prints where each connection that sent it came from.
STAND_IN = """
import socket, sys
server = socket.create_server((sys.argv[1], 9042), family=socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET)
print(flush=True)
kept = []
while True:
    peer, address = server.accept()
    if peer.recv(9):
        print(*address[:2], flush=True)
        peer.sendall(bytes([0x84, 0, 0, 0, 6, 0, 0, 0, 2, 0, 0]))
        kept.append(peer)
"""

# Takes one connection and prints its first request. When told to, it answers with more than fits in a TCP window, and
# then prints what else came.
SLOW_STAND_IN = """
import socket, sys
server = socket.create_server((sys.argv[1], 9042), family=socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET)
print(flush=True)
peer, _ = server.accept()
print(peer.recv(100), flush=True)
input()
peer.sendall(bytes(1_000_000))
try:
    print(peer.recv(100), flush=True)
except ConnectionError:
    print("closed", flush=True)
"""


@pytest.fixture
def machines(tmp_path: Path) -> Iterator[list[Machine]]:
    with ExitStack() as stack:
        machines = [Machine(number, tmp_path) for number in (1, 2, 3)]
        for machine in machines:
            stack.callback(machine.stop_proxy, signal.SIGKILL)
        yield machines


@pytest.mark.parametrize(
    ("bound", "public", "options"),
    [
        ("10.99.0.1", "10.99.0.1", ["--redirect"]),
        ("0.0.0.0", "10.99.0.1", ["--redirect"]),
        ("fd99::1", "fd99::1", ["--redirect"]),
        ("::", "fd99::1", ["--redirect"]),
        ("127.0.0.1", "10.99.0.1", []),
        ("::1", "fd99::1", []),
    ],
)
def test_the_rules_for_each_kind_of_address(
    machines: list[Machine], tmp_path: Path, bound: str, public: str, options: list[str]
) -> None:
    machine, yaml = machines[0], tmp_path / "cassandra.yaml"
    yaml.write_text(f"partitioner: any\nrpc_address: '{bound}'\nbroadcast_rpc_address: '{public}'\n")
    machine.colocate(yaml, *options)
    with ExitStack() as stack:
        command = [*machine.inside, sys.executable, "-c", STAND_IN, bound]
        node = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(node.kill)
        assert node.stdout
        node.stdout.readline()

        def connect() -> tuple[socket.socket, bool]:
            """Also says whether it went through the proxy, which has a port of its own at the client's address."""
            assert node.stdout
            client = stack.enter_context(socket.create_connection((public, 9042), timeout=30))
            client.sendall(bytes([4, 0, 0, 0, 5, 0, 0, 0, 0]))
            assert client.recv(100)[0] == 0x84
            host, port = node.stdout.readline().split()
            assert host == client.getsockname()[0]
            return client, int(port) != client.getsockname()[1]

        earlier = connect()[0] if options else None
        machine.start_proxy()
        assert connect()[1]
        if earlier:
            with pytest.raises(ConnectionResetError):
                earlier.recv(1)
            machine.stop_proxy(signal.SIGKILL)
            assert not connect()[1]


@pytest.mark.parametrize("address", ["10.99.0.1", "fd99::1"])
def test_a_redirect_closes_a_connection_between_requests(machines: list[Machine], tmp_path: Path, address: str) -> None:
    machine, yaml = machines[0], tmp_path / "cassandra.yaml"
    yaml.write_text(f"partitioner: any\nrpc_address: '{address}'\n")
    machine.colocate(yaml, "--redirect")
    with ExitStack() as stack:
        command = [*machine.inside, sys.executable, "-c", SLOW_STAND_IN, address]
        node = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        stack.callback(node.kill)
        assert node.stdout
        node.stdout.readline()
        client = stack.enter_context(socket.create_connection((address, 9042), timeout=30))
        client.sendall(b"earlier")
        assert node.stdout.readline() == "b'earlier'\n"

        machine.start_proxy()
        client.sendall(b"later")
        print(file=node.stdin, flush=True)
        with client.makefile("rb") as answers:
            assert answers.read(1_000_000) == bytes(1_000_000)
        assert node.stdout.readline() == "closed\n"
        with pytest.raises(ConnectionResetError):
            client.recv(1)

    def holds_nothing() -> None:
        assert "drop" not in machine.run("nft", "list", "ruleset")

    eventually(holds_nothing)


def test_a_proxy_that_loses_its_rules_exits(machines: list[Machine], tmp_path: Path) -> None:
    machine, yaml = machines[0], tmp_path / "cassandra.yaml"
    yaml.write_text("partitioner: any\nrpc_address: 10.99.0.1\n")
    machine.colocate(yaml, "--redirect")
    proxy = machine.start_proxy()
    machine.await_log("redirecting the node's port")
    [nft] = psutil.Process(proxy.pid).children()
    nft.kill()
    assert machine.await_exit() == 1


@pytest.fixture(scope="module")
def directory(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return tmp_path_factory.mktemp("cassandra-")


@pytest.fixture(scope="module")
def ring(directory: Path) -> Iterator[Ring]:
    with own_ring(directory, "5.0", 3, "10.99.0") as ring:
        yield ring


@pytest.fixture(scope="module")
def clients(ring: Ring) -> Iterator[list[Client]]:
    with ExitStack() as stack:
        clients = [Client(driver, ring.nodes[0], ring.datacenter) for driver in DRIVERS]
        for client in clients:
            stack.callback(client.close)
        for client in clients:
            client.await_connected()
            assert_uses_nodes(client, 3)
        yield clients


def assert_proxied(ring: Ring, expected: list[bool]) -> None:
    """Every driver is connected to every node from its own address, and directly only to those without a proxy."""

    def check() -> None:
        rows = [(node, row) for node, row in ring.clients() if row.username and row.username != USERS["cqlsh"]]
        own = {
            (each.raddr[0].removeprefix("::ffff:"), each.laddr[1])
            for each in open_sockets()
            if each.raddr and each.laddr
        }
        seen = {(node, row.username, row.address, (node.host, row.port) not in own) for node, row in rows}
        nodes = zip(ring.nodes, expected, strict=True)
        assert seen == {(node, USERS[driver], CLIENT, proxied) for node, proxied in nodes for driver in DRIVERS}

    open_sockets = partial(psutil.net_connections, "tcp")
    eventually(check, RECONNECT_SECONDS, retry_on=Exception)


@pytest.fixture
def step(ring: Ring, clients: list[Client]) -> Callable[..., None]:
    # A test that failed has had its proxies killed, and with them connections of the drivers and of `ring` itself.
    assert_proxied(ring, [False] * 3)

    def run(name: str, change: Callable[[], object], proxied: list[bool], allowed: Counter[str] = ONE_CLOSE) -> None:
        """Makes a change while every driver writes."""
        with Writers(ring, [partial(client.execute, APPEND) for client in clients], pause=0.05) as writers:
            writers.await_progress(10)
            change()
            assert_proxied(ring, proxied)
            writers.await_progress(10)
        # A node that stops says this itself, to the requests that it gets before it closes their connections.
        errors = [str(error) for error in writers.errors.values() if "Server is shutting down" not in str(error)]
        failed = Counter(error.split(":")[0] for error in errors)
        stored = writers.stored()
        missing = [key for key in writers.acknowledged if key not in stored]
        doubled = [key for key, times in stored.items() if times > 1]
        print(f"{name}: {len(writers.acknowledged)} written, failed: {dict(failed)}, {missing=}, {doubled=}")
        assert failed <= allowed, writers.errors
        assert (missing, doubled) == ([], [])

    return run


def assert_cqlsh_works(ring: Ring, home: Path) -> None:
    shell = Cqlsh(ring.nodes[0], home).run("SELECT rpc_address, rpc_port FROM system.local")
    assert re.search(r"10\.99\.0\.1 \| +9042", shell.stdout), shell.stdout


def test_by_a_redirect(
    ring: Ring, machines: list[Machine], step: Callable[..., None], directory: Path, tmp_path: Path
) -> None:
    for index, machine in enumerate(machines):
        machine.colocate(directory / f"node{index + 1}/cassandra.yaml", "--redirect")
        step(f"redirect on node {index + 1}", machine.start_proxy, [each <= index for each in range(3)])
    assert_cqlsh_works(ring, tmp_path)
    step("upgrade on node 1", machines[0].upgrade_proxy, [True] * 3, NONE)
    for index, how in enumerate([signal.SIGTERM, signal.SIGKILL, signal.SIGTERM]):
        stop = partial(machines[index].stop_proxy, how)
        allowed = ONE_CLOSE if how == signal.SIGKILL else NONE
        step(f"{how.name} on node {index + 1}", stop, [each > index for each in range(3)], allowed)


def test_by_cassandra_yaml(
    ring: Ring, machines: list[Machine], step: Callable[..., None], directory: Path, tmp_path: Path
) -> None:
    files = [directory / f"node{number}/cassandra.yaml" for number in (1, 2, 3)]
    originals = [file.read_text() for file in files]

    def restart(index: int, yaml: str, between: Callable[[], object]) -> None:
        files[index].write_text(yaml)
        ring.stop_node(ring.nodes[index])
        between()
        ring.start_node(ring.nodes[index])

    for index, machine in enumerate(machines):
        lines = re.findall(r"^#      (\w+: .+\n)", machine.colocate(files[index]), re.MULTILINE)
        changed = re.sub(r"^rpc_address: .*\n", "".join(lines), originals[index], flags=re.MULTILINE)
        change = partial(restart, index, changed, machine.start_proxy)
        step(f"proxy before node {index + 1}", change, [each <= index for each in range(3)])
    assert_cqlsh_works(ring, tmp_path)
    step("upgrade on node 1", machines[0].upgrade_proxy, [True] * 3, NONE)
    for index, machine in enumerate(machines):
        change = partial(restart, index, originals[index], machine.stop_proxy)
        step(f"node {index + 1} plain again", change, [each > index for each in range(3)])
