"""An operator finds a flood on one partition, and slows it."""

import time

from harness.flood import Flood
from harness.ring import SINGLE, USERS
from harness.stage import Stage
from harness.waiting import eventually

READ = f"SELECT v FROM {SINGLE}.kv WHERE k = ?"
RATE, SECONDS = 20, 8


def test_a_hot_partition_is_ranked_first_limited_and_released(stage: Stage) -> None:
    proxy = stage.proxy()
    web, etl = stage.session(proxy, USERS["node"]), stage.session(proxy, USERS["python"])
    others = stage.enter_context(Flood(web, READ, lambda n: [f"cart-{n % 50}"], 1))
    hot = stage.enter_context(Flood(etl, READ, lambda _: ["cart-hot"], 32))

    def hottest() -> str:
        top = proxy.command("top", "--keys")
        assert [row["key"] for row in top["partitions"][:1]] == ["'cart-hot'"]
        assert len(top["partitions"]) > 20
        assert (top["tenants"][0]["id"], top["statements"][0]["label"]) == (USERS["python"], READ)
        return str(top["partitions"][0]["id"])

    partition = eventually(hottest, 5)

    began = time.monotonic()
    proxy.command("limit", "--partition", partition, "--rate", f"{RATE}/s", "--for", f"{SECONDS}s")
    hot_before, others_before = hot.results, others.results

    def slowed() -> None:
        assert proxy.metric("decisions_total", limit="temporary.rate", outcome="delayed") >= 3 * RATE

    eventually(slowed)
    assert hot.results - hot_before <= 32 + 2 + RATE * (time.monotonic() - began)
    assert others.results - others_before > hot.results - hot_before

    def released() -> None:
        assert proxy.command("limit", "--list")["limits"] == []
        assert hot.results - hot_before > 10 * RATE * SECONDS

    eventually(released)
    assert (hot.errors, others.errors) == (0, 0)
    assert "temporary limit expired" in proxy.log.read_text()
    assert "cart-hot" not in proxy.log.read_text()


def test_a_drivers_reads_of_a_hot_key_are_merged_though_each_has_a_timestamp_of_its_own(stage: Stage) -> None:
    proxy = stage.proxy(settings="[[rules]]\nname = 'hot'\ncoalesce = true")
    hot = stage.enter_context(Flood(stage.session(proxy, USERS["python"]), READ, lambda _: ["cart-hot"], 64))

    def merged() -> None:
        assert proxy.metric("decisions_total", outcome="merged") >= 200

    eventually(merged)
    assert hot.errors == 0
