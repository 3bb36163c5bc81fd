#!/usr/bin/env python3
"""Metrics beside VictoriaMetrics: ingest, size and PromQL. Then a million series under 2 GB.

    bench/run metrics.py --victoria-metrics PATH [--hours 1]

Both get the same lines in InfluxDB's protocol, 10,000 points to a request, and the same queries over
HTTP. 100 hosts have 100 counters and 100 gauges each, with a point every 15 seconds. A ratio is
skein's figure over VictoriaMetrics'. Debian's package victoria-metrics has the program. Linux only.
"""

import contextlib
import functools
import http.client
import json
import math
import socket
import statistics
import subprocess
import tempfile
import time
import urllib.parse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from harness import argument_parser, milliseconds, require, serve
from tables import cell, table

HOSTS, CORES, KINDS, ROUNDS = 100, 20, 5, 9
START = (int(time.time()) // 86400 - 1) * 86400
QUERIES = {
    "One series": 'cpu_seconds{host="h7",core="3",kind="1"}',
    "One host's rates": 'sum by (kind) (rate(cpu_seconds{host="h7"}[5m]))',
    "Rates by host": 'sum by (host) (rate(cpu_seconds{kind!="0"}[5m]))',
    "The five busiest": "topk(5, sum by (host) (rate(cpu_seconds[5m])))",
    "A ratio": "sum by (kind) (cpu_heat) / sum by (kind) (max_over_time(cpu_heat[10m]))",
}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def request(port: int, target: str, body: str | None = None) -> bytes:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST" if body else "GET", target, body)
        response = connection.getresponse()
        answer = response.read()
    if response.status >= 300:
        raise SystemExit(f"{target}: {answer.decode()}")
    return answer


@contextlib.contextmanager
def victoria_metrics(program: str, folder: str, port: int) -> Iterator[int]:
    command = [program, f"-storageDataPath={folder}/peer", f"-httpListenAddr=127.0.0.1:{port}"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError):
                    request(port, "/health")
                    break
            yield process.pid
        finally:
            process.terminate()


def scrapes(hours: int) -> Iterator[str]:
    random, series = np.random.default_rng(1), HOSTS * CORES * KINDS
    names = [f"cpu,host=h{h},core={c},kind={k}" for h, c, k in np.ndindex(HOSTS, CORES, KINDS)]
    seconds, heat = random.uniform(0, 1e5, series), random.uniform(40, 80, series)
    for second in range(START, START + 3600 * hours, 15):
        seconds += random.exponential(3, series)
        heat += random.normal(0, 0.2, series)
        rows = zip(names, seconds.tolist(), heat.tolist(), strict=True)
        lines = [f"{name} seconds={s:.2f},heat={h:.0f} {second}\n" for name, s, h in rows]
        yield from ("".join(lines[: series // 2]), "".join(lines[series // 2 :]))


def cpu_seconds(pid: int) -> float:
    return time.clock_gettime(~pid << 3 | 2)


def query_ms(ports: list[int], query: str, hours: int, slides: bool) -> list[float]:
    """The median time on each port, where both must find as many points."""
    times: list[list[float]] = [[] for _ in ports]
    for turn in range(1 + ROUNDS):
        start, counts = START + 600 + 60 * turn * slides, set()
        span = {"start": start, "end": start + 3600 * hours - 1200, "step": 60}
        form = urllib.parse.urlencode({"query": query, **span, "nocache": int(not slides)})
        for port, own in zip(ports, times, strict=True):
            began = time.perf_counter()
            answer = request(port, f"/api/v1/query_range?{form}")
            own.append((time.perf_counter() - began) * 1000)
            counts.add(sum(len(each["values"]) for each in json.loads(answer)["data"]["result"]))
        if len(counts) > 1 or counts == {0}:
            raise SystemExit(f"{query} gives {counts} points")
    return [statistics.median(own[1:]) for own in times]


def race(skein: str, peer: str, hours: int) -> None:
    ports = [free_port(), free_port()]
    with (
        tempfile.TemporaryDirectory() as folder,
        serve(skein, f"{folder}/skein", *flags(ports[0])) as server,
        victoria_metrics(peer, folder, ports[1]) as peer_pid,
    ):
        for body in scrapes(hours):
            for port in ports:
                request(port, "/write?precision=s", body)
        request(ports[1], "/internal/force_flush")
        request(ports[1], "/internal/force_merge")
        time.sleep(10)
        figures = {"Ingest and merges, CPU s": [cpu_seconds(server.pid), cpu_seconds(peer_pid)]}
        for mode, slides in [("caches off", False), ("sliding", True)]:
            for name, query in QUERIES.items():
                figures[f"{name}, {mode}, ms"] = query_ms(ports, query, hours, slides)
        with server.connect() as connection:
            connection.execute("VACUUM FULL")
            stored = "SELECT sum(bytes)::float8, sum(rows)::float8 FROM skein.segments"
            ((size, points),) = connection.execute(stored).fetchall()
        lines = request(ports[1], "/metrics").decode().splitlines()
        theirs = math.fsum(
            float(s.split()[-1]) for s in lines if s.startswith("vm_data_size_bytes")
        )
        figures["Bytes a point"] = [size / points, theirs / points]
    rows = [[name, cell(a), cell(b), cell(a / b)] for name, (a, b) in figures.items()]
    table(["", "skein", "VictoriaMetrics", "Ratio"], rows)


def flags(port: int) -> list[str]:
    return ["--http-listen", f"127.0.0.1:{port}", "--memory-limit", "2GB", "--log", "error"]


def million_series(skein: str) -> None:
    port = free_port()
    with (
        tempfile.TemporaryDirectory() as folder,
        serve(skein, Path(folder), *flags(port)) as server,
    ):
        for second in range(START, START + 86400, 14400):
            for first in range(0, 1_000_000, 10_000):
                pods = (f"pod=p{n // 10:012x},path=/{n % 10}" for n in range(first, first + 10_000))
                lines = (f"http,job=shop,{pod} requests={second % 977} {second}\n" for pod in pods)
                request(port, "/write?precision=s", "".join(lines))
        print(f"\nA million series with six points each: {cpu_seconds(server.pid):.0f} s of CPU")
        for query in ['http_requests{pod="p000000000007"}', "count(http_requests)"] * 2:
            target = "/api/v1/query?" + urllib.parse.urlencode({"query": query, "time": START})
            print(f"{query}: {milliseconds(functools.partial(request, port, target)):.1f} ms")
        print(f"Peak memory: {server.memory_gb('VmHWM'):.2f} GB")


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--victoria-metrics", default="victoria-metrics", help="the program")
    parser.add_argument("--hours", type=int, default=1, help="0 leaves the race out")
    args = parser.parse_args()
    if args.hours:
        require(args.victoria_metrics)
        race(args.skein, args.victoria_metrics, args.hours)
    million_series(args.skein)


if __name__ == "__main__":
    main()
