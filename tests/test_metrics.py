import json
import logging
from collections import Counter

import pytest

from stitchfs.testing import Fault
from tests.support import KiB, connect, noise, ops, python


def test_the_counts_are_what_the_server_saw(server, fs):
    fs.pipe({f"bkt/{n}": noise(100 * KiB) for n in range(20)})
    fs.cat([f"bkt/{n}" for n in range(20)])
    fs.ls("bkt")

    assert fs.metrics["requests"] == len(server.requests) - fs.metrics["hedges"]
    assert fs.metrics["bytes_sent"] == sum(request.bytes_in for request in server.requests)
    assert fs.metrics["bytes_received"] == pytest.approx(2000 * KiB, rel=0.05)
    assert not connect().metrics["requests"]


def test_latency_is_kept_for_each_operation(server, fs):
    server.latency = 0.03
    fs.pipe("bkt/a.txt", b"a")
    fs.sizes(["bkt/a.txt"] * 2)

    latency = fs.metrics.latency
    assert {operation: each["count"] for operation, each in latency.items()} == Counter(ops(server))
    assert latency["stat"]["seconds"] > 0.05
    assert sum(count for bound, count in latency["stat"]["buckets"].items() if bound > 0.025) == 2
    fs.metrics.reset()
    assert (fs.metrics.latency, any(fs.metrics.counters.values())) == ({}, False)


def test_retries_conflicts_and_appends(server):
    fs = connect(speed=50)
    server.put("bkt/log", b"1")
    server.inject(Fault("status", op="upload", times=2))
    fs.append("bkt/log", b"2")
    assert (fs.metrics["retries"], fs.metrics["conflicts"]) == (2, 0)

    server.before("compose", lambda: server.put("bkt/log", b"12x"))
    fs.append("bkt/log", b"3", append_mode="compose", timeout=30)
    assert [fs.metrics[name] for name in ("conflicts", "appends_by_rewrite", "appends_by_compose")] == [1, 1, 1]


def test_each_request_is_logged_at_debug(server, fs, caplog):
    with caplog.at_level(logging.DEBUG, "stitchfs"):
        fs.pipe("bkt/a", b"a")

    assert [message.partition(" in ")[0] for message in caplog.messages] == ["upload 'gs://bkt/a': 200"]


def test_opentelemetry_receives_them_once_a_provider_is_set(server):
    code = """
        import json, sys, stitchfs
        fs = stitchfs.GCSFileSystem()
        fs.pipe("bkt/a", b"abc")
        assert "opentelemetry" not in sys.modules

        from opentelemetry import metrics
        from opentelemetry.sdk.metrics import MeterProvider, export
        fs.cat("bkt/a")
        reader = export.InMemoryMetricReader()
        metrics.set_meter_provider(MeterProvider([reader]))
        fs.cat("bkt/a")
        fs.append("bkt/a", b"d")
        print(reader.get_metrics_data().to_json())
    """
    (scope,) = json.loads(python(code).stdout)["resource_metrics"][0]["scope_metrics"]

    points = {
        (metric["name"], point["attributes"].get("operation")): point
        for metric in scope["metrics"]
        for point in metric["data"]["data_points"]
    }
    assert points["stitchfs.requests", "upload"]["value"] == 1
    assert points["stitchfs.appends_by_rewrite", None]["value"] == 1
    assert points["stitchfs.bytes_received", "download"]["value"] >= 3
    assert points["stitchfs.request.duration", "upload"]["explicit_bounds"][0] == 0.005


def test_an_opentelemetry_too_old_for_bucket_bounds_fails_no_request(server):
    code = """
        import stitchfs
        from opentelemetry import metrics

        class Old(metrics.NoOpMeter):
            def create_histogram(self, name, unit="", description=""):
                print(name)
                return super().create_histogram(name, unit, description)

        metrics.get_meter = Old
        stitchfs.GCSFileSystem().pipe("bkt/a", b"a")
    """
    assert python(code).stdout.split() == ["stitchfs.request.duration"]
