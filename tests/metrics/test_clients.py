"""OpenTelemetry's exporter, InfluxDB's client and collectd, each at its defaults."""

import os

import pytest
from influxdb_client import InfluxDBClient, Point
from influxdb_client.client.write_api import SYNCHRONOUS
from influxdb_client.rest import ApiException
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from serving import wait_for


def test_opentelemetry_names_are_those_of_prometheus(skein):
    login = {"Authorization": "Bearer agent:secret"}
    reader = PeriodicExportingMetricReader(
        OTLPMetricExporter(f"{skein.url}/v1/metrics", headers=login)
    )
    resource = Resource({"service.name": "shop", "service.instance.id": "a", "host.name": "h"})
    provider = MeterProvider([reader], resource)
    meter = provider.get_meter("test")
    meter.create_counter("http.requests", "{request}").add(3, {"http.method": "GET"})
    meter.create_up_down_counter("queue.size", "By").add(-2)
    meter.create_gauge("cpu.utilization", "1").set(0.5)
    duration = meter.create_histogram(
        "http.duration", "s", explicit_bucket_boundaries_advisory=[0.1, 1]
    )
    for value in (0.05, 0.5, 0.7, 4):
        duration.record(value)
    provider.shutdown()

    target = """tags @> '{"job": "shop", "instance": "a"}'"""
    assert skein.rows(
        f"SELECT metric, tags - 'job' - 'instance', value FROM metrics WHERE {target} ORDER BY 1, 3"
    ) == [
        ("cpu_utilization_ratio", {}, 0.5),
        ("http_duration_seconds_bucket", {"le": "0.1"}, 1),
        ("http_duration_seconds_bucket", {"le": "1"}, 3),
        ("http_duration_seconds_bucket", {"le": "+Inf"}, 4),
        ("http_duration_seconds_count", {}, 4),
        ("http_duration_seconds_sum", {}, 5.25),
        ("http_requests_total", {"http_method": "GET"}, 3),
        ("queue_size_bytes", {}, -2),
        ("target_info", {"host_name": "h"}, 1),
    ]


@pytest.mark.parametrize("gzip", [False, True])
def test_influx_fields_become_metrics(skein, gzip):
    with InfluxDBClient(skein.url, "agent:secret", org="any", enable_gzip=gzip) as client:
        assert client.ping()
        writer = client.write_api(SYNCHRONOUS)
        point = Point("disk io").tag("path", "C:\\a, b=é").time(1772442000_123456789)
        writer.write("any", record=point.field("used", 1e22).field("ok", True).field("n", 7))
        with pytest.raises(ApiException, match="sys_note: a string field") as refusal:
            writer.write("any", record='sys note="up",load=2 1772442000', write_precision="s")
        assert refusal.value.status == 400
    tags, time = {"path": "C:\\a, b=é"}, "09:00:00.123456"
    assert skein.rows("SELECT metric, tags, value, ts::time::text FROM metrics ORDER BY 1") == [
        ("disk io_n", tags, 7, time),
        ("disk io_ok", tags, 1, time),
        ("disk io_used", tags, 1e22, time),
        ("sys_load", {}, 2, "09:00:00"),
    ]


def test_collectd_writes_put_lines(skein, run, tmp_path):
    root = os.environ["AGENTS"]
    (tmp_path / "collectd.conf").write_text(f"""
        Hostname "web"
        FQDNLookup false
        Interval 1
        BaseDir "{tmp_path}"
        PluginDir "{root}/usr/lib/collectd"
        TypesDB "{root}/usr/share/collectd/types.db"
        LoadPlugin load
        LoadPlugin memory
        LoadPlugin write_tsdb
        <Plugin write_tsdb>
          <Node "skein">
            Host "127.0.0.1"
            Port "{skein.http_port}"
          </Node>
        </Plugin>
    """)
    run("sbin/collectd", "-f", "-C", "collectd.conf")
    found = wait_for(
        lambda: skein.rows(
            "SELECT tags FROM metrics WHERE metric LIKE 'memory.used%' AND value > 0"
        )
    )
    assert found[0] == ({"fqdn": "web"},)
