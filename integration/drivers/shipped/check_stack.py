"""The compose stack's proxy, Prometheus and load test, as processes with the stack's own files and names."""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

from harness import CHECKOUT
from harness.ring import JVM_OPTIONS, SCRIPT
from harness.shipped import await_listening, isolate, output, start, unpack_binary
from harness.tools import tool
from harness.waiting import eventually

SUBNET = "127.0.17"


def test_the_load_test_runs_and_prometheus_sees_its_tenants(tmp_path: Path) -> None:
    compose = [tool("docker-compose"), "--file", CHECKOUT / "docker/stack/compose.yaml", "config", "--format=json"]
    services = json.loads(output(*compose))["services"]
    for volume in services["prometheus"]["volumes"]:
        shutil.copy(volume["source"], tmp_path / Path(volume["target"]).name)
    [settings] = services["proxy"]["volumes"]

    # The load test is built unoptimised and cut short, since its figures are not judged here.
    load = services["load"]["command"]
    cargo, arguments = load[: load.index("--")], load[load.index("--") + 1 :]
    cargo += ["--profile=dev", f"--manifest-path={CHECKOUT}/Cargo.toml"]
    output(*cargo, "--no-run")
    for flag, value in (("--measure", "6s"), ("--rounds", "1")):
        arguments[arguments.index(flag) + 1] = value
    output(SCRIPT, "fetch")

    with ExitStack() as stack:
        hosts = {"localhost": "127.0.0.1", "proxy": "127.0.0.1", "cassandra": f"{SUBNET}.1"}
        inside = isolate(stack, tmp_path, hosts)
        environment = os.environ | services["load"]["environment"]
        environment |= {"XDG_STATE_HOME": str(tmp_path), "CASSANDRA_JVM_OPTS": JVM_OPTIONS}
        # As in the stack, the proxy is up before the node.
        proxy = [unpack_binary(tmp_path / "bin/cql-throttle"), "run", "--config", f"{settings['source']}/proxy.toml"]
        start(stack, tmp_path / "proxy.log", *inside, *proxy, env=environment)
        await_listening(tmp_path / "proxy.log")
        start(stack, tmp_path / "prometheus.log", *inside, tool("prometheus"), "--config.file=prometheus.yml")
        stack.callback(output, *inside, SCRIPT, "stop", tmp_path / "node")
        output(*inside, SCRIPT, "start", tmp_path / "node", "--subnet", SUBNET, env=environment)

        command = [*inside, *cargo, "--offline", "--", *arguments, "--warm-up=0s"]
        table = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True).stdout
        print(table)
        assert re.search(r"^quiet errors .* 0$", table, re.MULTILINE), "the last column is through the proxy"
        assert '"level":"ERROR"' not in (tmp_path / "proxy.log").read_text()

        def check() -> None:
            query = 'sum by (tenant) (cql_throttle_decisions_total{job="cql-throttle",outcome="admitted"}) > 0'
            tenants = output(*inside, tool("promtool"), "query", "instant", "http://127.0.0.1:9090", query)
            assert 'tenant="quiet_' in tenants
            assert 'tenant="noisy_' in tenants

        eventually(check)
