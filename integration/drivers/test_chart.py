"""The Helm chart, with Helm and the binary. shipped/check_kubernetes.py gives it to an API server."""

import subprocess
import tomllib
from pathlib import Path

import pytest

from harness import CHECKOUT
from harness.chart import CHART, EVERYTHING, helm, render, settings_files, write_secrets
from harness.proxy import BINARY

pytestmark = pytest.mark.once


def test_the_chart_passes_lint_and_has_the_crate_s_version() -> None:
    result = helm("lint", "--strict", CHART, EVERYTHING)
    assert result.returncode == 0, result.stdout
    version = tomllib.loads((CHECKOUT / "Cargo.toml").read_text())["package"]["version"]
    assert f"image: cql-throttle:{version}\n" in render(EVERYTHING)


@pytest.mark.parametrize(
    ("option", "count"),
    [
        (EVERYTHING, 2),
        ("--set=gateway.nodes={db}", 1),
        ("--set=gateway.nodes={db},gateway.adminTlsSecret=cql-throttle-quota", 1),
    ],
    ids=["example", "least", "admin-tls"],
)
def test_the_settings_that_it_writes_pass_check(option: str, count: int, tmp_path: Path) -> None:
    write_secrets(tmp_path)
    files = settings_files(render(option))
    assert len(files) == count
    for text, command in zip(files, (["check"], ["quota-server", "--check"]), strict=False):
        (tmp_path / "settings.toml").write_text(text.replace("/secrets", str(tmp_path)))
        environment = {"CQL_THROTTLE_SERVICE_HOST": "10.96.0.7"}
        subprocess.run([BINARY, *command, "--config=settings.toml"], cwd=tmp_path, env=environment, check=True)


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ("gateway.nodes=null", "set gateway.nodes"),
        ("quotaServer.tlsSecret=", "set quotaServer.tlsSecret"),
        ("quotaServer.replicas=2", "set quotaServer.store"),
    ],
)
def test_values_that_cannot_work_are_refused(value: str, complaint: str) -> None:
    result = helm("template", CHART, EVERYTHING, f"--set={value}")
    assert result.returncode != 0
    assert complaint in result.stderr
