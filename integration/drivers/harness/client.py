"""The programs of clients/ and cqlsh, as child processes."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from . import CACHE, CHECKOUT
from .address import Address
from .ring import PASSWORD, QUICK_START, USERS

CLIENTS = CHECKOUT / "integration/drivers/clients"
COMMANDS = {
    "python": [sys.executable, f"{CLIENTS}/python/client.py"],
    "java": ["java", *QUICK_START, "-cp", f"{CACHE}/java:{CACHE}/java/lib/*", "Client"],
    "node": ["node", f"{CLIENTS}/node/client.js"],
    "gocql": [f"{CACHE}/gocql-client"],
    "scylla": [f"{CACHE}/scylla/debug/examples/scylla-client"],
}


class DriverError(Exception):
    """An error that a driver gave its application."""

    def __init__(self, driver: str, kind: str, message: str) -> None:
        super().__init__(f"{driver}: {kind}: {message}")
        self.kind = kind
        self.message = message


class Client:
    """One driver, logged in as the user named after it. `options` become CQL_* variables; see clients/README.md."""

    def __init__(self, driver: str, contact: Address, datacenter: str, **options: object) -> None:
        self.driver = driver
        self.user = USERS[driver]
        environment = {f"CQL_{name.upper()}": str(value) for name, value in options.items()}
        self.process = subprocess.Popen(
            [*COMMANDS[driver], contact.host, str(contact.port), self.user, PASSWORD, datacenter],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | environment | {"NODE_PATH": f"{CACHE}/node/node_modules"},
        )

    def await_connected(self) -> None:
        self._receive()

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()

    def query(self, cql: str) -> list[str]:
        return list(self._call(op="query", cql=cql).get("values", []))

    def execute(self, cql: str, *values: str) -> list[str]:
        return self.paged(cql, *values, page_size=5000)[0]

    def paged(self, cql: str, *values: str, page_size: int) -> tuple[list[str], int]:
        answer = self._call(op="execute", cql=cql, values=values, page_size=page_size)
        return answer.get("values", []), answer["pages"]

    def batch(self, cql: str, rows: list[tuple[str, ...]]) -> None:
        self._call(op="batch", cql=cql, rows=rows)

    def burst(self, cql: str, count: int, in_flight: int) -> dict[str, int]:
        return dict(self._call(op="burst", cql=cql, count=count, in_flight=in_flight)["outcomes"])

    def paced(self, cql: str, count: int, per_second: int) -> list[tuple[int, str]]:
        """For each number: the millisecond in which its request ended, and its error, if any."""
        answer = self._call(op="paced", cql=cql, count=count, per_second=per_second)
        return list(zip(answer["millis"], answer["failures"], strict=True))

    def reaches_replica(self, cql: str, *values: str) -> bool:
        return bool(self._call(op="route", cql=cql, values=values)["replica"])

    def nodes(self) -> list[Address]:
        return sorted(map(Address.parse, self._call(op="nodes")["values"]))

    def nodes_down(self) -> list[Address]:
        return sorted(map(Address.parse, self._call(op="nodes_down").get("values", [])))

    def columns(self, keyspace: str, table: str) -> set[str]:
        return set(self._call(op="columns", keyspace=keyspace, table=table)["values"])

    def coordinators(self, queries: int = 60) -> set[str]:
        """Asks whichever nodes the driver picks for their own address."""
        cql = "SELECT CAST(listen_address AS text) FROM system.local"
        return {self.query(cql)[0] for _ in range(queries)}

    def _call(self, **command: object) -> dict[str, Any]:
        assert self.process.stdin
        print(json.dumps(command), file=self.process.stdin, flush=True)
        return self._receive()

    def _receive(self) -> dict[str, Any]:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line:
            raise RuntimeError(f"the {self.driver} client exited with status {self.process.wait()}")
        answer: dict[str, Any] = json.loads(line)
        if "error" in answer:
            raise DriverError(self.driver, answer["error"], answer["message"])
        return answer


class Cqlsh:
    """A shell that stays connected until `run` has given it its statements."""

    def __init__(self, contact: Address, home: Path) -> None:
        self.user = USERS["cqlsh"]
        self.process = subprocess.Popen(
            [Path(sys.executable).with_name("cqlsh"), "-u", self.user, "-p", PASSWORD, *map(str, contact)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | {"HOME": str(home)},
        )

    def run(self, *statements: str) -> subprocess.CompletedProcess[str]:
        output, _ = self.process.communicate("".join(f"{statement};\n" for statement in statements))
        return subprocess.CompletedProcess("cqlsh", self.process.returncode, output)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
