"""The chart and the examples, in a real API server. No kubelet runs, so no pod starts."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from harness import CACHE, CHECKOUT
from harness.chart import CHART, EVERYTHING, QUOTA_SERVER_NAME, render, settings_files, write_secrets
from harness.pki import Authority
from harness.shipped import await_listening, isolate, output, start, unpack_binary
from harness.tools import tool
from harness.waiting import eventually

EXAMPLES = CHECKOUT / "docker/kubernetes"


def release(owner: str, name: str, tag: str) -> Path:
    """The files of an operator's release, for its custom resource definitions."""
    folder = CACHE / f"crds/{name}-{tag}"
    if not folder.exists():
        output("git", "clone", "--depth=1", f"--branch={tag}", f"https://github.com/{owner}/{name}", folder)
    return folder


class Cluster:
    """An API server and its etcd, in a network of their own."""

    def __init__(self, stack: ExitStack, folder: Path) -> None:
        self._inside = isolate(stack, folder, {"localhost": "127.0.0.1"})
        self._environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "KUBECONFIG": str(folder / "config")}
        Authority(folder).issue("api", "127.0.0.1")
        (folder / "tokens").write_text("token,admin,admin,system:masters\n")
        start(stack, folder / "etcd.log", *self._inside, tool("etcd"))
        flags = """
            --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=127.0.0.1
            --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/16 --token-auth-file=tokens
            --tls-cert-file=api.pem --tls-private-key-file=api.key --service-account-issuer=https://localhost
            --service-account-key-file=api.pem --service-account-signing-key-file=api.key
        """
        server = start(stack, folder / "api.log", *self._inside, tool("kube-apiserver"), *flags.split())
        stack.callback(server.kill)
        address = {"server": "https://127.0.0.1:6443", "certificate-authority": "ca.pem"}
        config = {
            "clusters": [{"name": "own", "cluster": address}],
            "users": [{"name": "own", "user": {"token": "token"}}],
            "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
            "current-context": "own",
        }
        (folder / "config").write_text(json.dumps(config))
        eventually(lambda: self.run("kubectl", "get", "--raw=/readyz"))

    def run(self, program: str, *arguments: object, stdin: str | None = None) -> str:
        return output(*self._inside, tool(program), *arguments, env=self._environment, input=stdin)

    def apply(self, manifests: str, *options: str) -> None:
        strict = ["--server-side", "--validate=strict", "--warnings-as-errors"]
        self.run("kubectl", "apply", *strict, *options, "--filename=-", stdin=manifests)

    def get(self, kind: str, name: str) -> Any:
        return json.loads(self.run("kubectl", "get", kind, name, "--output=json"))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    with ExitStack() as stack:
        cluster = Cluster(stack, tmp_path_factory.mktemp("kubernetes"))
        monitoring = release("prometheus-operator", "prometheus-operator", "v0.93.0") / "example"
        for kind in ("servicemonitors", "prometheusrules"):
            file = monitoring / f"prometheus-operator-crd/monitoring.coreos.com_{kind}.yaml"
            cluster.run("kubectl", "create", "--filename", file)
        cluster.run("kubectl", "create", "--kustomize", release("k8ssandra", "cass-operator", "v1.32.0") / "config/crd")
        eventually(lambda: cluster.run("kubectl", "wait", "--for=condition=Established", "crd", "--all"))
        yield cluster


def test_the_chart_installs_and_meets_the_restricted_pod_security_standard(cluster: Cluster) -> None:
    cluster.run("kubectl", "create", "namespace", "restricted")
    cluster.run("kubectl", "label", "namespace", "restricted", "pod-security.kubernetes.io/warn=restricted")
    cluster.apply(render(EVERYTHING, "--set=gateway.adminTlsSecret=admin"), "--namespace=restricted")

    cluster.run("helm", "install", "cql-throttle", CHART, EVERYTHING)
    alerts = (CHART / "monitoring/alerts.yaml").read_text()
    assert len(cluster.get("prometheusrule", "cql-throttle")["spec"]["groups"][0]["rules"]) == alerts.count("- alert:")
    dashboard = cluster.get("configmap", "cql-throttle-dashboard")["data"]["cql-throttle.json"]
    assert dashboard == (CHART / "monitoring/dashboard.json").read_text()

    def generation_after(change: str) -> int:
        cluster.run("helm", "upgrade", "cql-throttle", CHART, EVERYTHING, f"--set={change}")
        return int(cluster.get("deployment", "cql-throttle")["metadata"]["generation"])

    # A limit is reloaded, and other nodes need a restart.
    assert generation_after('gateway.settings=global.rate = "5/s"') == 1
    assert generation_after("gateway.nodes={other}") == 2


def test_the_examples_are_accepted_and_a_misspelt_field_is_not(cluster: Cluster) -> None:
    cluster.apply((EXAMPLES / "cass-operator.yaml").read_text())
    # The operator's schema lets unknown fields pass, so its pod is also checked as one. The operator adds the image.
    template = cluster.get("cassandradatacenter", "dc1")["spec"]["podTemplateSpec"]
    assert template["spec"]["initContainers"][0]["restartPolicy"] == "Always"
    template["spec"]["containers"][0]["image"] = "cassandra"
    pod = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "dc1"}, "template": template}

    for text in (json.dumps(pod), (EXAMPLES / "sidecar.yaml").read_text()):
        cluster.apply(text)
        with pytest.raises(AssertionError, match="restartPolicee"):
            cluster.apply(text.replace("restartPolicy", "restartPolicee"))


def test_the_chart_s_gateway_reaches_its_quota_server_with_the_settings_as_rendered(tmp_path: Path) -> None:
    root = tmp_path / "root"
    unpack_binary(root / "cql-throttle")
    write_secrets(root / "secrets")
    gateway, quota_server = settings_files(render(EVERYTHING))
    (root / "gateway.toml").write_text(gateway)
    (root / "quota.toml").write_text(quota_server)
    with ExitStack() as stack:
        binary = [*isolate(stack, tmp_path, {QUOTA_SERVER_NAME: "127.0.0.1"}), "chroot", root, "/cql-throttle"]
        (root / "etc").mkdir()
        shutil.copy(tmp_path / "hosts", root / "etc")
        start(stack, tmp_path / "quota.log", *binary, "quota-server", "--config=quota.toml")
        await_listening(tmp_path / "quota.log")
        environment = os.environ | {"CQL_THROTTLE_SERVICE_HOST": "10.96.0.7"}
        start(stack, tmp_path / "gateway.log", *binary, "run", "--config=gateway.toml", env=environment)
        await_listening(tmp_path / "gateway.log")

        def check() -> None:
            metrics = output(*binary[:-3], "curl", "--silent", "--noproxy", "*", "http://127.0.0.1:9180/metrics")
            assert "\ncql_throttle_fleet_store_up 1\n" in metrics

        eventually(check)
