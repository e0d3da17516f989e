"""The .deb, the tarball and the image, each in a root of its own."""

import json
import os
import re
import shutil
import socket
import threading
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import CACHE, CHECKOUT
from harness.address import Address
from harness.shipped import DIST, assert_serves_cqlsh, await_listening, output, start, unpack_binary
from harness.stage import Stage

FREE_PORTS = ("--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0")
NAME_SERVER = "127.0.16.53"


@pytest.fixture
def debian(tmp_path: Path) -> Iterator[Path]:
    """A fresh Debian 12 with systemd and man."""
    cached, root = CACHE / "debian-root", tmp_path / "root"
    if not cached.exists():
        output("mmdebstrap", "--variant=apt", "--include=systemd,man-db", "bookworm", root)
        shutil.move(root, cached)
    output("cp", "--archive", cached, root)
    yield root
    shutil.rmtree(root)


def test_the_deb_installs_serves_cqlsh_and_leaves_cleanly(stage: Stage, debian: Path, tmp_path: Path) -> None:
    def inside(*command: str) -> str:
        return output("chroot", debian, *command, env={"PATH": "/usr/sbin:/usr/bin"})

    [package] = DIST.glob("*.deb")
    shutil.copy(package, debian / "package.deb")
    assert "systemctl enable --now" in inside("dpkg", "--install", "/package.deb")
    assert inside("dpkg", "--verify", "cql-throttle") == ""
    assert inside("systemd-analyze", "verify", "cql-throttle@a.service") == ""
    inside("systemctl", "enable", "cql-throttle@a")
    assert "--connect" in inside("man", "cql-throttle-check")
    completes = ". /usr/share/bash-completion/completions/cql-throttle; complete -p cql-throttle"
    assert inside("bash", "-ec", completes).startswith("complete ")
    inside("cql-throttle", "check", "--config", "/etc/cql-throttle/proxy.toml")

    # Only the addresses change, as an operator would change them, and an upgrade keeps that.
    config = debian / "etc/cql-throttle/proxy.toml"
    edited = config.read_text().replace("127.0.0.1:9042", str(stage.ring.nodes[0])).replace(":9043", ":0")
    edited += '[admin]\nlisten = "127.0.0.1:0"\n'
    config.write_text(edited)
    inside("dpkg", "--install", "/package.deb")
    assert config.read_text() == edited
    assert "ok      node" in inside("cql-throttle", "check", "--config", "/etc/cql-throttle/proxy.toml", "--connect")

    # What systemd would do for the unit.
    unit = (debian / "usr/lib/systemd/system/cql-throttle@.service").read_text()
    [command] = re.findall(r"^ExecStart=(.*)$", unit, re.MULTILINE)
    environment = dict(re.findall(r"^Environment=(\w+)=(.*)$", unit, re.MULTILINE), PATH="/usr/sbin:/usr/bin")
    inside("install", "--directory", "--owner=nobody", "/var/lib/cql-throttle")
    log = tmp_path / "log"
    proxy = start(stage, log, "chroot", "--userspec=65534:65534", debian, *command.split(), env=environment)
    assert_serves_cqlsh(await_listening(log), tmp_path)
    proxy.terminate()
    assert proxy.wait() == 0
    assert '"level":"ERROR"' not in log.read_text()

    inside("dpkg", "--purge", "cql-throttle")
    assert inside("find", "/etc", "/usr", "/var/lib", "-name", "*cql-throttle*") == ""


def test_the_tarball_installs_in_usr_local(debian: Path) -> None:
    [tarball] = DIST.glob("*.tar.gz")
    output("tar", "--extract", "--no-overwrite-dir", "--strip-components=1", "-C", debian / "usr/local", "-f", tarball)
    script = """
        systemd-analyze verify cql-throttle@a.service
        cql-throttle check --config /usr/local/share/doc/cql-throttle/proxy.toml >/dev/null
    """
    assert output("chroot", debian, "sh", "-ec", script, env={"PATH": "/usr/local/bin:/usr/sbin:/usr/bin"}) == ""


def answer_with(server: socket.socket, host: str) -> None:
    """A name server by which every name has this IPv4 address, until it gets an empty datagram."""
    while True:
        query, client = server.recvfrom(512)
        if not query:
            return
        question = query[12 : query.index(0, 12) + 5]
        wants_ipv4 = question.endswith(b"\0\1\0\1")
        header = query[:2] + bytes([0x81, 0x80, 0, 1, 0, wants_ipv4, 0, 0, 0, 0])
        record = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(host)
        server.sendto(header + question + (record if wants_ipv4 else b""), client)


@pytest.mark.parametrize("found_by", ["address", "hosts", "dns"])
def test_the_static_binary_serves_cqlsh_from_an_empty_root(stage: Stage, found_by: str, tmp_path: Path) -> None:
    root, node = tmp_path / "root", stage.ring.nodes[0]
    unpack_binary(root / "cql-throttle")
    if found_by != "address":
        (root / "etc").mkdir()
        # A module that the binary must not go by, since it could not load it safely.
        (root / "etc/nsswitch.conf").write_text("hosts: resolve\n")
        (root / "etc/resolv.conf").write_text(f"nameserver {NAME_SERVER}\n")
    if found_by == "hosts":
        (root / "etc/hosts").write_text(f"{node.host} db.test\n")
    if found_by == "dns":
        server = stage.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        server.bind((NAME_SERVER, 53))
        thread = threading.Thread(target=answer_with, args=(server, node.host))
        thread.start()
        stage.callback(thread.join)
        stage.callback(server.sendto, b"", (NAME_SERVER, 53))

    contact = node if found_by == "address" else Address("db.test", node.port)
    command = ["chroot", root, "/cql-throttle", "run", "--node", contact, *FREE_PORTS]
    start(stage, tmp_path / "log", *command, env={"PATH": os.environ["PATH"]})
    assert_serves_cqlsh(await_listening(tmp_path / "log"), tmp_path)


def test_the_image_serves_cqlsh_and_can_keep_state(stage: Stage, tmp_path: Path) -> None:
    """The tarball's binary stands in for the stage that compiles, which needs a registry and the same flags."""
    built = tmp_path / "build"
    unpack_binary(built / "out/bin/cql-throttle")
    shutil.copy("/etc/ssl/certs/ca-certificates.crt", built / "out")
    (built / "out/home").mkdir()
    dockerfile = (CHECKOUT / "docker/Dockerfile").read_text()
    last_stage = dockerfile[dockerfile.rindex("\nFROM ") :]
    (built / "Dockerfile").write_text(f"FROM scratch AS build\nCOPY out /out\n{last_stage}")
    buildah = ["buildah", "--storage-driver=vfs", f"--root={tmp_path}/storage", f"--runroot={tmp_path}/run"]
    output(*buildah, "build", "--isolation=chroot", "--pull-never", "--tag=cql-throttle", built)

    image = json.loads(output(*buildah, "inspect", "--type=image", "cql-throttle"))["OCIv1"]["config"]
    container = output(*buildah, "from", "--pull-never", "cql-throttle").strip()
    home = Path(output(*buildah, "mount", container).strip(), "home/nonroot")
    assert f"{home.stat().st_uid}:{home.stat().st_gid}" == image["User"] == "65532:65532"
    settings = tmp_path / "settings"
    settings.mkdir()
    (settings / "proxy.toml").write_text(
        f"listen = '127.0.0.1:0'\nadmin.listen = '127.0.0.1:0'\ncassandra.nodes = '{stage.ring.nodes[0]}'"
    )
    run = ["run", "--isolation=chroot", f"--volume={settings}:/etc/cql-throttle:ro", container, "--"]
    # In a PID namespace, so that all that buildah starts ends with it.
    own_processes = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
    log = tmp_path / "log"
    process = start(stage, log, *own_processes, *buildah, *run, *image["Entrypoint"], *image["Cmd"])
    stage.callback(process.kill)
    assert_serves_cqlsh(await_listening(log), tmp_path)
    assert '"level":"ERROR"' not in log.read_text()
