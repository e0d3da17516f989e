"""The proxy as a child process."""

import json
import os
import subprocess
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from . import CHECKOUT
from .address import Address, sockets_of
from .waiting import eventually

BINARY = Path(os.environ.get("CQL_THROTTLE_BIN", CHECKOUT / "target/debug/cql-throttle")).resolve()
ANY_PORT = Address("127.0.0.1", 0)


class Proxy:
    """Runs in `directory`, which also gets its configuration and its log. `settings` holds further TOML tables."""

    def __init__(
        self,
        directory: Path,
        nodes: list[Address],
        topology: str = "sidecar",
        listen: Address = ANY_PORT,
        settings: str = "",
        identify_by: tuple[str, ...] = ("user", "address"),
        binary: Path = BINARY,
    ) -> None:
        self.address = listen
        self._directory = directory
        self._binary = binary
        self._config = f"""
            identify_by = {json.dumps(identify_by)}
            admin.listen = "{ANY_PORT}"
            cassandra.nodes = {json.dumps([str(node) for node in nodes])}
            cassandra.topology = "{topology}"
            {settings}
        """
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Returns once the proxy listens. A second start uses the port of the first."""
        (self._directory / "proxy.toml").write_text(f'listen = "{self.address}"\n{self._config}')
        log = self._directory / "proxy.log"
        with log.open("w") as stderr:
            command = [str(self._binary), "run", "--config", "proxy.toml"]
            process = self._process = subprocess.Popen(command, cwd=self._directory, stderr=stderr)

        def listening() -> dict[str, str]:
            if process.poll() is not None:
                raise RuntimeError(f"the proxy exited: {log.read_text()}")
            lines = [line for line in log.read_text().split("\n")[:-1] if '"message":"listening"' in line]
            assert lines, "the proxy has not logged its addresses"
            return dict(json.loads(lines[0]))

        addresses = eventually(listening)
        self.address, self._admin = Address.parse(addresses["listen"]), addresses["admin"]

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        process.terminate()
        try:
            status = process.wait(60)
        finally:
            process.kill()
        log = (self._directory / "proxy.log").read_text()
        print(log)
        assert status == 0
        assert "panicked" not in log

    def sockets(self) -> set[tuple[Address, Address]]:
        assert self._process
        return sockets_of(self._process.pid)

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the samples of cql_throttle_NAME that carry these labels."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self._admin}/metrics", timeout=30) as response:
            families = text_string_to_metric_families(response.read().decode())
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"cql_throttle_{name}" and labels.items() <= sample.labels.items()
        )
