"""What the checks of the packages, the image and the manifests share. They need root, for chroot and namespaces."""

import json
import os
import subprocess
import tarfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from . import CHECKOUT
from .address import Address
from .client import Cqlsh
from .ring import SINGLE
from .waiting import eventually

DIST = Path(os.environ.get("CQL_THROTTLE_DIST", CHECKOUT / "target/dist"))


def output(*command: object, **options: Any) -> str:
    """Both streams of a command, which must succeed."""
    words = [str(word) for word in command]
    result = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert result.returncode == 0, result.stdout
    return str(result.stdout)


def unpack_binary(to: Path) -> Path:
    """Writes the tarball's binary to this path."""
    [tarball] = DIST.glob("*.tar.gz")
    with tarfile.open(tarball) as archive:
        binary = archive.extractfile(tarball.name.removesuffix(".tar.gz") + "/bin/cql-throttle")
        assert binary
        to.parent.mkdir(parents=True, exist_ok=True)
        to.write_bytes(binary.read())
    to.chmod(0o755)
    return to


def start(stack: ExitStack, log: Path, *command: object, **options: Any) -> subprocess.Popen[bytes]:
    """Runs a server until the stack unwinds."""
    with log.open("w") as file:
        words = [str(word) for word in command]
        process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=file, stderr=file, **options)
    stack.callback(lambda: print(log.read_text()[-3000:]))
    stack.enter_context(process)
    stack.callback(process.terminate)
    return process


def await_listening(log: Path) -> Address:
    def listening() -> Address:
        lines = [line for line in log.read_text().split("\n")[:-1] if '"message":"listening"' in line]
        assert lines, log.read_text()
        return Address.parse(json.loads(lines[0])["listen"])

    return eventually(listening)


def assert_serves_cqlsh(address: Address, home: Path) -> None:
    result = Cqlsh(address, home).run(
        f"INSERT INTO {SINGLE}.kv (k, v) VALUES ('shipped', '{home.name}')",
        f"SELECT v FROM {SINGLE}.kv WHERE k = 'shipped'",
    )
    assert result.returncode == 0, result.stdout
    assert home.name in result.stdout.split()


def isolate(stack: ExitStack, folder: Path, hosts: dict[str, str]) -> list[str]:
    """Makes a network that has only loopback and these names. Gives the words that run a command in it."""
    (folder / "hosts").write_text("".join(f"{address} {name}\n" for name, address in hosts.items()))
    script = "ip link set lo up; mount --bind hosts /etc/hosts; touch isolated; exec sleep 3600"
    holder = start(stack, folder / "namespace.log", "unshare", "--net", "--mount", "sh", "-ec", script, cwd=folder)
    eventually((folder / "isolated").stat, retry_on=FileNotFoundError)
    return ["nsenter", f"--target={holder.pid}", "--net", "--mount", f"--wd={folder}"]
