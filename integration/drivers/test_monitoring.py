"""The dashboard, the alerts and the compose files, with the real tools."""

import json
import re
import socket
import subprocess
from pathlib import Path
from urllib.error import URLError
from urllib.parse import urlencode

import pytest

from harness import CHECKOUT
from harness.flood import Flood
from harness.proxy import BINARY
from harness.ring import SINGLE, USERS
from harness.stage import Stage
from harness.tools import get, tool
from harness.waiting import eventually

pytestmark = pytest.mark.once

MONITORING = CHECKOUT / "docker/monitoring"
ALERTS = re.findall(r"alert: (\w+)", (MONITORING / "alerts.yaml").read_text())

# Something for every panel.
SETTINGS = f"""
    [[tenants]]
    name = "{USERS["python"]}"
    rate = "50/s"
    fleet_rate = "1000/s"
    max_queue = 4

    [[tenants]]
    name = "{USERS["node"]}"
    rate = "1/min"
    on_limit = "reject"

    [[rules]]
    name = "planned"
    mode = "observe"
    rate = "1/s"
"""


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


def start_quota_server(stage: Stage) -> str:
    address = free_address()
    flags = ["--listen", address, "--admin", "127.0.0.1:0"]
    stage.callback(stage.enter_context(subprocess.Popen([BINARY, "quota-server", *flags])).kill)
    return address


def start_prometheus(stage: Stage, target: str, directory: Path) -> str:
    job = {"job_name": "cql-throttle", "scrape_interval": "1s", "static_configs": [{"targets": [target]}]}
    config = {"scrape_configs": [job], "rule_files": [str(MONITORING / "alerts.yaml")]}
    (directory / "prometheus.yaml").write_text(json.dumps(config))
    address = free_address()
    flags = ["--config.file=prometheus.yaml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    process = stage.enter_context(subprocess.Popen([tool("prometheus"), *flags], cwd=directory))
    stage.callback(process.kill)
    eventually(lambda: get(f"http://{address}/-/ready"), retry_on=URLError)
    return address


def test_every_query_of_the_dashboard_returns_data(stage: Stage, tmp_path: Path) -> None:
    fleet = f"state_dir = 'state'\nfleet.store = 'grpc://{start_quota_server(stage)}'"
    proxy = stage.proxy(settings=fleet + SETTINGS)
    for user, in_flight in (("python", 32), ("node", 1)):
        session = stage.session(proxy, USERS[user])
        stage.enter_context(Flood(session, f"SELECT v FROM {SINGLE}.kv WHERE k = ?", lambda n: [str(n)], in_flight))
    stage.session(proxy).cluster.shutdown()
    prometheus = start_prometheus(stage, proxy.admin, tmp_path)
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]
    queries += re.findall(r"label_values\((\w+),", json.dumps(dashboard["templating"]))

    def has_data(query: str) -> bool:
        query = re.sub(r"\$(instance|tenant)", ".*", query.replace("$__rate_interval", "20s"))
        answer = json.loads(get(f"http://{prometheus}/api/v1/query?{urlencode({'query': query})}"))
        return any(series["value"][1] != "NaN" for series in answer["data"]["result"])

    def check() -> None:
        assert [query for query in queries if not has_data(query)] == []

    assert len(queries) > 20
    eventually(check)
    page = get(f"http://{proxy.admin}/metrics")
    subprocess.run([tool("promtool"), "check", "metrics"], input=page, text=True, check=True)
    reference = (CHECKOUT / "docs/metrics.md").read_text()
    assert [name for name in re.findall(r"# TYPE cql_throttle_(\w+)", page) if f"`{name}`" not in reference] == []


def test_each_alert_fires_and_has_its_entry_in_the_runbook() -> None:
    subprocess.run([tool("promtool"), "test", "rules", "alerts.test.yaml"], cwd=MONITORING, check=True)
    fired = re.findall(r'alertname="(\w+)"', (MONITORING / "alerts.test.yaml").read_text())
    explained = re.findall(r"^### (CqlThrottle\w+)", (CHECKOUT / "docs/runbook.md").read_text(), re.MULTILINE)
    assert set(fired) == set(explained) == set(ALERTS)


@pytest.mark.parametrize("file", ["compose.yaml", "stack/compose.yaml"])
def test_a_compose_file_is_valid_and_what_it_mounts_exists(file: str) -> None:
    command = [tool("docker-compose"), "--file", f"{CHECKOUT}/docker/{file}", "config", "--format", "json"]
    services = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["services"].values()
    paths = [Path(volume["source"]) for service in services for volume in service.get("volumes", [])]
    paths += [
        Path(service["build"]["context"], service["build"]["dockerfile"]) for service in services if "build" in service
    ]
    assert len(services) >= 3
    assert [path for path in paths if not path.exists()] == []
