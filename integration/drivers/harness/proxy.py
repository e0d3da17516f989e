"""The proxy as a child process."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

from . import CHECKOUT
from .address import Address, sockets_of
from .ring import Ring
from .tools import get
from .waiting import eventually

BINARY = Path(os.environ.get("CQL_THROTTLE_BIN", CHECKOUT / "target/debug/cql-throttle")).resolve()
ANY_PORT = Address("127.0.0.1", 0)


class Proxy:
    """Runs in `directory`, which also gets its configuration, state and log. `settings` holds further TOML tables."""

    def __init__(
        self,
        directory: Path,
        nodes: list[Address],
        topology: str = "sidecar",
        listen: Address = ANY_PORT,
        settings: str = "",
        identify_by: tuple[str, ...] = ("user", "address"),
        binary: Path = BINARY,
        drain: str = "1s",
    ) -> None:
        self.address = listen
        self._directory = directory
        self._binary = binary
        self._config = f"""
            identify_by = {json.dumps(identify_by)}
            admin.listen = "{ANY_PORT}"
            shutdown = {{ grace = "0s", drain = "{drain}" }}
            cassandra.nodes = {json.dumps([str(node) for node in nodes])}
            cassandra.topology = "{topology}"
            {settings}
        """
        self._process: subprocess.Popen[bytes] | None = None
        self._starts = 0

    def start(self, *arguments: str) -> None:
        """Returns once the proxy listens. A second start uses the port of the first."""
        (self._directory / "proxy.toml").write_text(f'listen = "{self.address}"\n{self._config}')
        self._starts += 1
        log = self.log = self._directory / f"proxy{self._starts}.log"
        with log.open("w") as stderr:
            command = [str(self._binary), "run", "--config", "proxy.toml", *arguments]
            environment = os.environ | {"XDG_STATE_HOME": str(self._directory.resolve())}
            process = self._process = subprocess.Popen(command, cwd=self._directory, stderr=stderr, env=environment)

        def listening() -> dict[str, str]:
            if process.poll() is not None:
                raise RuntimeError(f"the proxy exited: {log.read_text()}")
            lines = [line for line in log.read_text().split("\n")[:-1] if '"message":"listening"' in line]
            assert lines, "the proxy has not logged its addresses"
            return dict(json.loads(lines[0]))

        addresses = eventually(listening)
        self.address, self.admin = Address.parse(addresses["listen"]), addresses["admin"]

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            _end(process, signal.SIGTERM, self.log)

    def kill(self) -> None:
        assert self._process
        self._process.kill()
        self._process.wait()
        self._process = None

    def upgrade(self) -> None:
        """Starts a second process at the same port, and has the first hand over to it."""
        old, log = self._process, self.log
        assert old
        try:
            self.start("--take-over")
        finally:
            _end(old, signal.SIGUSR2, log)

    def command(self, *arguments: str) -> Any:
        """The JSON that a command such as `top` prints about this proxy."""
        command = [str(self._binary), *arguments, "--admin", self.admin, "--json"]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    @property
    def pid(self) -> int:
        assert self._process
        return self._process.pid

    def sockets(self) -> set[tuple[Address, Address]]:
        return sockets_of(self.pid)

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the samples of cql_throttle_NAME that carry these labels."""
        families = text_string_to_metric_families(get(f"http://{self.admin}/metrics"))
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"cql_throttle_{name}" and labels.items() <= sample.labels.items()
        )


def proxy_hosts(ring: Ring, topology: str) -> list[str]:
    """What a proxy's certificate must name. For a sidecar `check` prints each node's address, as docs/tls.md has it."""
    if topology == "colocated":
        return [node.host for node in ring.nodes]
    hosts = ["localhost"]
    for first in ring.nodes[:2]:
        nodes = [f"--node={node}" for node in (first, *(node for node in ring.nodes if node != first))]
        printed = subprocess.run([BINARY, "check", *nodes], check=True, stdout=subprocess.PIPE, text=True).stdout
        hosts += re.findall(r"^# +([0-9.]+):", printed, re.MULTILINE)
    return sorted(set(hosts))


def _end(process: subprocess.Popen[bytes], how: signal.Signals, log: Path) -> None:
    process.send_signal(how)
    try:
        status = process.wait(60)
    finally:
        process.kill()
    text = log.read_text()
    print(text)
    assert status == 0
    assert "panicked" not in text
