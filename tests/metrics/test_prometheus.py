"""A real Prometheus scrapes a node exporter, writes to skein, and is compared with it."""

import json
import math
import os
import subprocess
import time

import pytest
from serving import api, free_port, request, wait_for

DASHBOARD = [
    'count(count(node_cpu_seconds_total{job="node"}) by (cpu))',
    '100 * (1 - avg(rate(node_cpu_seconds_total{mode="idle"}[10s])) by (instance))',
    (
        'sum by (mode) (irate(node_cpu_seconds_total{mode=~"user|system|iowait"}[10s]))'
        " / scalar(count(count(node_cpu_seconds_total) by (cpu)))"
    ),
    "(1 - node_memory_MemAvailable_bytes / node_memory_MemTotal_bytes) * 100",
    "node_time_seconds - node_boot_time_seconds",
    "increase(node_context_switches_total[10s])",
    "node_load1 / on (instance) group_left (release) (node_uname_info > 0)",
    "topk(1, max_over_time(node_memory_MemFree_bytes[10s]))",
    "deriv(node_time_seconds[10s])",
    "predict_linear(node_time_seconds[10s], 60)",
    "quantile_over_time(0.9, scrape_duration_seconds[10s] offset 3s)",
    "max_over_time(rate(node_context_switches_total[5s])[6s:2s])",
    'label_replace(up, "port", "$1", "instance", ".*:(.*)")',
    'absent(up{job="none"}) or changes(up[20s])',
    'count({__name__=~"node_memory.*"}) by (__name__)',
]


def prometheus(run, tmp_path, name, config):
    (tmp_path / f"{name}.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    files = [f"--config.file={name}.yml", f"--storage.tsdb.path={name}"]
    run("bin/prometheus", *files, f"--web.listen-address={address}")
    wait_for(lambda: request(f"http://{address}/-/ready")[0] == 200)
    return f"http://{address}"


@pytest.fixture
def scraping(run):
    address = f"127.0.0.1:{free_port()}"
    collectors = [
        f"--collector.{own}" for own in ["cpu", "loadavg", "meminfo", "stat", "time", "uname"]
    ]
    flags = ["--collector.disable-defaults", *collectors, f"--web.listen-address={address}"]
    run("bin/prometheus-node-exporter", *flags)
    job = {"job_name": "node", "static_configs": [{"targets": [address]}]}
    return {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}


def endpoint(skein, route, user):
    return {
        "url": f"{skein.url}/api/v1/{route}",
        "basic_auth": {"username": user, "password": "secret"},
    }


def samples(url, until):
    found = api(url, "query", query='{job="node"}[5m]', time=until)["data"]["result"]
    return {
        (json.dumps(own["metric"], sort_keys=True), *pair)
        for own in found
        for pair in own["values"]
    }


def promtool(*arguments):
    command = [
        f"{os.environ['AGENTS']}/usr/bin/promtool",
        "query",
        "-o",
        "json",
        *map(str, arguments),
    ]
    found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return {
        (json.dumps(own["metric"], sort_keys=True), time): float(value)
        for own in found
        for time, value in own.get("values") or [own["value"]]
    }


def test_every_sample_outlives_a_crash_and_gives_the_same_answers(skein, run, tmp_path, scraping):
    queue = {"batch_send_deadline": "1s", "max_backoff": "1s"}
    write = endpoint(skein, "write", "agent") | {"queue_config": queue}
    writer = prometheus(run, tmp_path, "writer", scraping | {"remote_write": [write]})
    newest = "SELECT coalesce(extract(epoch FROM max(ts)), 0)::float8 FROM metrics"
    began = wait_for(lambda: skein.rows(newest)[0][0])
    time.sleep(10)
    skein.kill()
    time.sleep(3)
    skein.start()
    wait_for(lambda: skein.rows(newest)[0][0] > began + 33)

    # No sample lies on a window's start, which Prometheus 2 includes and 3 does not.
    end = math.floor(began) + 30 + (0.25 if began % 1 > 0.5 or began % 1 < 0.01 else 0.75)
    scraped = samples(writer, end)
    stored = skein.rows("SELECT count(*) FROM metrics WHERE ts <= to_timestamp(%s)", end)
    assert stored == [(len(scraped),)] and len(scraped) > 29 * 100

    read = endpoint(skein, "read", "reader") | {"read_recent": True}
    assert samples(prometheus(run, tmp_path, "reader", {"remote_read": [read]}), end) == scraped

    ours = skein.url.replace("//", "//reader:secret@")
    for query in DASHBOARD:
        span = ["range", f"--start={end - 12}", f"--end={end}", "--step=2s"]
        for when in (["instant", f"--time={end}"], span):
            expected = promtool(*when, writer, query)
            assert expected and promtool(*when, ours, query) == pytest.approx(expected, rel=1e-6), (
                query
            )


def test_vmagent_writes(skein, run, tmp_path, scraping):
    (tmp_path / "scrape.yml").write_text(json.dumps(scraping))
    login = ["-remoteWrite.basicAuth.username=agent", "-remoteWrite.basicAuth.password=secret"]
    flags = ["-promscrape.config=scrape.yml", f"-httpListenAddr=127.0.0.1:{free_port()}", *login]
    run("bin/vmagent", *flags, f"-remoteWrite.url={skein.url}/api/v1/write")
    wait_for(
        lambda: skein.rows(
            "SELECT 1 FROM metrics WHERE metric = 'node_load1' AND tags->>'job' = 'node'"
        )
    )
