"""The whole web report on the week of hits, timed in headless Chromium until its last chart is drawn.

The first load is that of a new server and a new browser. A refresh loads the page again.
"""

import datetime as dt
import shutil
import socket
import statistics
import sys
import tempfile

import psycopg
from harness import milliseconds, serve
from playwright.sync_api import Page, sync_playwright
from tables import table
from workload.dataset import INPUT_COLUMNS, WEEK, Dataset
from workload.generate import FIRST_DAY

REFRESHES = 3
DRAWN = """() => document.querySelector("main[aria-busy=false]")
    && !document.querySelector("[aria-busy=true], .chart:empty")"""


def report(data: Dataset) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as store, sync_playwright() as playwright:
        shutil.copytree(data.week_store, store, dirs_exist_ok=True)
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[offline]
        )
        page = browser.new_page(timezone_id="UTC")
        page.set_default_timeout(0)
        flags = ["--http-listen", address, "--log", "error"]
        with serve(data.skein, store, *flags) as server, server.connect() as connection:
            first = load(page, f"http://{address}/")
            times = {"First load": first}
            times["Refresh"] = statistics.mean(load(page, page.url) for _ in range(REFRESHES))
            after_hits = []
            for second in range(REFRESHES):
                repeat_hits(connection, second)
                after_hits.append(load(page, page.url))
            times["Refresh after a second's new hits"] = statistics.mean(after_hits)
    rows = [[name, time, f"{time / first:.3f}"] for name, time in times.items()]
    table(["Web report", "ms", "Of the first load"], rows)


def load(page: Page, url: str) -> float:
    def work() -> None:
        page.goto(url)
        page.wait_for_function(DRAWN, polling=20)

    page.goto("about:blank")
    time = milliseconds(work)
    print(f"{time:.0f} ms: {url}", file=sys.stderr)
    if errors := page.get_by_role("alert").all_inner_texts():
        raise SystemExit(f"the report failed: {errors}")
    return time


def repeat_hits(connection: psycopg.Connection, second: int) -> None:
    """Sends the hits of one of the week's last seconds again, so that their visits go on."""
    columns = f"ts, visit_num, {INPUT_COLUMNS}"
    time = FIRST_DAY + WEEK - dt.timedelta(seconds=REFRESHES - second)
    copy = f"INSERT INTO hits ({columns}) SELECT {columns} FROM hits WHERE ts = '{time}'"
    if not connection.execute(copy.encode()).rowcount:
        raise SystemExit(f"no hit at {time}: use a larger --size")
