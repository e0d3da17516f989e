"""The Helm chart, rendered."""

import json
import re
import shutil
import subprocess
from pathlib import Path

from . import CHECKOUT
from .pki import Authority
from .tools import tool

CHART = CHECKOUT / "docker/helm/cql-throttle"
EVERYTHING = f"--values={CHECKOUT}/docker/helm/example-values.yaml"
QUOTA_SERVER_NAME = "cql-throttle-quota.default.svc"


def helm(*arguments: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run([tool("helm"), *map(str, arguments)], capture_output=True, text=True)


def render(*options: str) -> str:
    result = helm("template", "cql-throttle", CHART, "--namespace=default", *options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def settings_files(manifests: str) -> list[str]:
    """The gateway's, then the quota server's."""
    return [json.loads(text) for text in re.findall(r'^  settings\.toml: (".*")$', manifests, re.MULTILINE)]


def write_secrets(folder: Path) -> None:
    """The Secrets of the example values, as a pod finds them in /secrets."""
    keys = folder / "cql-throttle-quota"
    keys.mkdir(parents=True)
    Authority(keys).issue("own", QUOTA_SERVER_NAME)
    for made, name in (("ca.pem", "ca.crt"), ("own.pem", "tls.crt"), ("own.key", "tls.key")):
        shutil.move(keys / made, keys / name)
    (folder / "cql-throttle").mkdir()
    (folder / "cql-throttle/admin.token").write_text("0123456789abcdef")
