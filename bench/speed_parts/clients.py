"""1, 2 and 8 clients, each asking the eight named queries in turn."""

import os
import re
import statistics
import subprocess

from harness import serve
from tables import table
from workload.dataset import WEEK, Dataset
from workload.generate import FIRST_DAY
from workload.queries import NAMED_QUERIES

CLIENTS = (1, 2, 8)
# How many times the eight queries are asked, by all clients together.
ROUNDS = {"off": 8, "on": 2000}
# Runs differ by more than the numbers of clients do, so these take turns.
RUNS = 7


def report(data: Dataset) -> None:
    store = data.week_store
    script = data.folder / "dashboard.sql"
    queries = (query.for_skein(FIRST_DAY, FIRST_DAY + WEEK) for query in NAMED_QUERIES)
    script.write_text(";\n".join(queries))

    def per_second(url: str, cache: str, clients: int, rounds: int) -> float:
        output = subprocess.check_output(
            ["pgbench", "-n", "-f", script, f"-c{clients}", f"-t{rounds // clients}", url],
            env=os.environ | {"PGOPTIONS": f"-c skein.result_cache={cache}"},
            text=True,
        )
        return float(re.findall(r"tps = ([\d.]+)", output)[0]) * len(NAMED_QUERIES)

    rows = []
    with serve(data.skein, store) as server:
        for cache, rounds in ROUNDS.items():
            per_second(server.url, cache, 1, 1)
            runs = [
                [per_second(server.url, cache, n, rounds) for n in CLIENTS] for _ in range(RUNS)
            ]
            rows.append([f"Cache {cache}", *map(statistics.median, zip(*runs, strict=True))])
    table(["Queries a second", *(f"{clients} at once" for clients in CLIENTS)], rows)
