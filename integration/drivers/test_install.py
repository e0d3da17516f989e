"""Both ways of installing give a binary that needs nothing from the checkout. The first is the Dockerfile's."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import CACHE, CHECKOUT
from harness.checks import assert_only_proxies_reach_nodes, assert_reads_and_writes
from harness.ring import SINGLE, Ring
from harness.stage import Stage

pytestmark = pytest.mark.once

DOCKERFILE = CHECKOUT / "docker/Dockerfile"


@pytest.fixture(params=["path", "git"])
def source(request: pytest.FixtureRequest) -> list[str]:
    if request.param == "path":
        [arguments] = re.findall(r"^ +--locked (.*) --root /out$", DOCKERFILE.read_text(), re.MULTILINE)
        return str(arguments).split()
    # Cargo keeps a copy of each repository address for good, so the address stays the same from run to run.
    clone = CACHE / "clone"
    shutil.rmtree(clone, ignore_errors=True)
    subprocess.run(["git", "clone", "--quiet", CHECKOUT, clone], check=True)
    return ["--git", clone.as_uri()]


@pytest.mark.timeout(1800)
def test_installed_binary_proxies_from_another_directory(
    stage: Stage, ring: Ring, source: list[str], tmp_path: Path
) -> None:
    # An unoptimised build shares its dependencies with the tests, which saves a quarter of their time.
    places = ["--debug", f"--root={tmp_path}", f"--target-dir={CHECKOUT}/target"]
    subprocess.run(["cargo", "install", "--locked", *places, *source], cwd=CHECKOUT, check=True)
    # With --git, Cargo moves the binary out of the target directory, where the other tests look for it.
    subprocess.run(["cargo", "build", "--locked"], cwd=CHECKOUT, check=True)

    proxy = stage.proxy(binary=tmp_path / "bin/cql-throttle")
    client = stage.client("python", proxy)

    assert_reads_and_writes(client, SINGLE)
    assert_only_proxies_reach_nodes(ring, [proxy], {client.user})
