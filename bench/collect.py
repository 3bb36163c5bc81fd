#!/usr/bin/env python3
"""Single events to the collector, beside plain inserts of one row.

    bench/run collect.py [--seconds 10]

Each has 50 connections and a new store, and `traffic` is asked five times a second meanwhile. An
event has a message id, and one of 5,000 visitors. It needs wrk and pgbench.
"""

import re
import socket
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from harness import Server, argument_parser, milliseconds, require, serve
from tables import cell, table

AGENT = "Mozilla/5.0 (X11; Linux x86_64; rv:143.0) Gecko/20100101 Firefox/143.0"
SITE = b"CREATE ROLE shop; GRANT INSERT ON hits TO shop; ALTER ROLE shop SET skein.write_key = 'k'"
INSERT = f"""\\set who random(1, 5000)
INSERT INTO hits (ts, site, post_pagename, post_visid_low, user_agent)
VALUES (':now', 'shop', '/', ':who', '{AGENT}')
"""
EVENT = f"""
local sent = 0
function request()
  sent = sent + 1
  local call = '{{"writeKey":"k","name":"/","messageId":"%d","anonymousId":"%d"}}'
  return wrk.format("POST", nil, {{["User-Agent"] = "{AGENT}"}}, call:format(sent, math.random(5000)))
end
"""


def measure(server: Server, command: list[str], done: str, seconds: int) -> tuple[float, float]:
    """Commits a second, and the median time of `traffic`, which must have all that was answered."""
    with server.connect() as connection:
        connection.execute(SITE)
        times = []

        def views() -> int:
            return sum(row[0] for row in connection.execute("SELECT pageviews FROM traffic"))

        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as load:
            while load.poll() is None:
                times.append(milliseconds(views))
                time.sleep(0.2)
            report = load.communicate()[0]
        answered = re.search(done, report)
        if not answered or "Non-2xx" in report or views() < int(answered[1]):
            raise SystemExit(f"traffic has {views()} page views after: {report}")
    return int(answered[1]) / seconds, statistics.median(times)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--seconds", type=int, default=10)
    args = parser.parse_args()
    require("wrk", "pgbench")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script")
        with serve(args.skein, f"{folder}/a", "--log", "error") as server:
            script.write_text(INSERT)
            now = time.strftime("now=%FT%TZ", time.gmtime())
            command = [
                "pgbench",
                "-n",
                "-c50",
                f"-T{args.seconds}",
                "-D",
                now,
                f"-f{script}",
                server.url,
            ]
            inserts = measure(server, command, r"actually processed: (\d+)", args.seconds)
        with serve(
            args.skein, f"{folder}/b", "--log", "error", "--collect-listen", address
        ) as server:
            script.write_text(EVENT)
            command = [
                "wrk",
                "-t1",
                "-c50",
                f"-d{args.seconds}",
                f"-s{script}",
                f"http://{address}/v1/page",
            ]
            events = measure(server, command, r"(\d+) requests in", args.seconds)
    rows = [["Inserts", *map(cell, inserts)], ["Events", *map(cell, events)]]
    table(["", "Commits a second", "traffic, ms"], rows)
    print(f"\nEvents over inserts: {cell(events[0] / inserts[0])}")


if __name__ == "__main__":
    main()
