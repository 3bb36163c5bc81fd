"""Load the cases and the real files of ../shared/data with $SKEIN, and compare with their answers."""

import csv
import datetime as dt
import io
import json
import os
import re
import subprocess
import sys
import tempfile
from decimal import Decimal

from case_data import DATA, require

PUBLIC = DATA / "public"
RENAMED = {"user": "remote_user", "time": "ts", "browser": "browser_id"}
FIGURES = {
    "hits": "SELECT count(*) FROM hits",
    "reported_hits": "SELECT count(*) FROM hits WHERE reportable",
    "page_views": "SELECT sum(pageviews) FROM traffic",
    "visits": "SELECT count(*) FROM visits",
    "visitors": "SELECT count(*) FROM (SELECT DISTINCT post_visid_high, post_visid_low FROM visits) v",
    "bounces": "SELECT sum(bounces) FROM traffic",
    "orders": "SELECT sum(orders) FROM traffic",
    "units": "SELECT sum(units) FROM traffic",
    "revenue": "SELECT sum(revenue) FROM traffic",
    "downloads": "SELECT count(*) FROM hits WHERE reportable AND post_page_event = '101'",
    "exit_links": "SELECT count(*) FROM hits WHERE reportable AND post_page_event = '102'",
    "hits_by_browser": "SELECT b.name, count(*) FROM hits JOIN lookup.browser b"
    " ON b.id = browser_id GROUP BY 1",
    "hits_by_date_time_day": "SELECT left(date_time, 10), count(*) FROM hits GROUP BY 1",
    "hits_by_day": "SELECT day, count(*) FROM hits GROUP BY 1",
    "rows": "SELECT count(*) FROM access_log",
    "bytes": "SELECT sum(bytes) FROM access_log",
    "clients": "SELECT count(DISTINCT client) FROM access_log",
    "no_bytes": "SELECT count(*) FROM access_log WHERE bytes IS NULL",
    "not_found": "SELECT count(*) FROM access_log WHERE status = 404",
    "hex_referrers": r"SELECT count(*) FROM access_log WHERE strpos(referrer, '\x') > 0",
}
FAMILIES = {
    "Chrome": r"Chrome( Mobile.*)?",
    "Safari": r"(Mobile )?Safari.*",
    "Firefox": r"Firefox.*",
    "Edge": r"Edge( Mobile)?",
    "Opera": r"Opera.*",
    "Internet Explorer": r"IE( .*)?",
}


class Store:
    def __init__(self, folder):
        self.folder = folder

    def attempt(self, command, *args):
        line = [os.environ["SKEIN"], command, "--data", self.folder, *args]
        return subprocess.run(line, capture_output=True, check=False)

    def run(self, command, *args):
        done = self.attempt(command, *args)
        assert done.returncode == 0, f"{args}: {done.stderr.decode()}"
        return done.stdout.decode(), done.stderr.decode()

    def load(self, table, path, *options):
        return "".join(self.run("load", table, path, *options))

    def rows(self, sql):
        text, _ = self.run("sql", "--csv", "--escape-formulas", "false", "-c", sql)
        return list(csv.reader(io.StringIO(text, newline="")))[1:]

    def check_figures(self, figures):
        for name, value in figures.items():
            rows = value.items() if isinstance(value, dict) else [[value]]
            same(name, sorted(self.rows(FIGURES[name])), sorted(rows))


def same(what, ours, theirs):
    def cell(ours, theirs):
        if isinstance(theirs, (int, Decimal)) or re.fullmatch(r"\d+\.\d+", theirs or ""):
            return ours != "" and Decimal(ours) == Decimal(theirs)
        return ours == (theirs or "")

    alike = len(ours) == len(theirs) and all(
        len(a) == len(b) and all(map(cell, a, b)) for a, b in zip(ours, theirs, strict=True)
    )
    assert alike, f"{what}: got {ours}, expected {theirs}"


def truncated_lines(report):
    return [int(number) for number in re.findall(r"line (\d+): is cut short", report)]


def spindle_sample(store):
    store.load("hits", DATA / "spindle-sample")
    for query, rows in json.loads((DATA / "spindle-sample/expected.json").read_text()).items():
        same(query, store.rows(f"SELECT * FROM {query}"), rows)


def feed_case(store, folder):
    case = json.loads((folder / "expected.json").read_text())
    table = "hits" if case["format"] == "adobe_feed" else "access_log"
    zone = case.get("report_suite_time_zone", "UTC")
    batches = sorted(path for path in folder.iterdir() if path.is_dir()) or [folder]
    report = "".join(store.load(table, batch, "--time-zone", zone) for batch in batches)
    assert truncated_lines(report) == case.get("bad_lines", []), report

    def text(key, value):
        if key == "time":
            return f"{dt.datetime.fromisoformat(value):%F %T}+00"
        return "" if value is None else str(value)

    keys = list(case["rows"][0])
    columns = ", ".join(f'"{RENAMED.get(key, key)}"' for key in keys)
    expected = [[text(key, row[key]) for key in keys] for row in case["rows"]]
    same("rows", sorted(store.rows(f"SELECT {columns} FROM {table}")), sorted(expected))
    store.check_figures(case["figures"])
    if products := case.get("products_of_first_row"):
        ours = store.rows(
            "SELECT category, product, quantity, price, events, evars FROM hit_products"
            " WHERE ts = (SELECT min(ts) FROM hits) ORDER BY quantity"
        )
        pairs = [
            [json.dumps(v) if isinstance(v, dict) else v for v in p.values()] for p in products
        ]
        same("products", ours, pairs)


def file_case(store, folder):
    """The files give exactly the case's rows, or are refused with its word and load nothing."""
    case = json.loads((folder / "case.json").read_text())
    for statement in case.get("setup", []):
        store.run("sql", "-c", statement)
    paths = [folder / path for path in case["load"]]
    done = store.attempt("load", case["table"], *paths, *case.get("flags", []))
    if done.returncode == 0:
        assert "error" not in case, "loaded, but must be refused"
        ours = store.rows(case["sql"])
        expected = [[value or "" for value in row] for row in case["rows"]]
        assert ours == expected, f"got {ours}, expected {expected}"
    else:
        message = done.stderr.decode().replace(str(folder), "")
        word = case.get("error") or case.get("or_error")
        assert word and word in message, f"refused with: {message}"
        same("rows", store.rows("SELECT count(*) FROM skein.segments"), [[0]])


def real_feed(store):
    store.load("hits", PUBLIC / "adobe-feed")
    counts = {"hits": 423, "page_views": 392, "visits": 242, "visitors": 226, "bounces": 174}
    store.check_figures(counts | {"downloads": 9, "exit_links": 22, "orders": 0})
    store.check_figures({"hits_by_day": {"2015-07-13": 386, "2015-07-14": 37}})
    local_day = "SET TIME ZONE 'America/New_York'; SELECT * FROM traffic"
    same("traffic", store.rows(local_day), [["2015-07-13", 242, 226, 392, 174, 0, 0, 0]])


def real_log(store):
    assert truncated_lines(store.load("access_log", PUBLIC / "access-logs")) == [8899]
    store.check_figures({"rows": 9999, "clients": 1753, "bytes": 2747282505})
    store.check_figures({"no_bytes": 669, "not_found": 213, "hex_referrers": 3})


def real_metrics(store):
    assert "Replaced 11 rows" in store.load("metrics", PUBLIC / "metrics")
    totals = "SELECT metric, count(*), round(sum(value)::numeric, 4) FROM metrics GROUP BY 1"
    expected = [
        ["ec2_cpu_utilization_5f5533", 4032, "173821.0183"],
        ["ec2_disk_write_bytes_1ef3de", 4719, "31130782430.2"],
        ["elb_request_count_8c0756", 4032, 249327],
        ["nyc_taxi", 10320, 156219716],
        ["speed_7578", 1127, 72183],
    ]
    same("metrics", sorted(store.rows(totals)), expected)


def user_agents(store):
    store.load("agents", PUBLIC / "user-agents")
    outcomes = [
        ours == name
        for family, ours in store.rows("SELECT family, browser_family(user_agent) FROM agents")
        for name, pattern in FAMILIES.items()
        if re.fullmatch(pattern, family)
    ]
    print(f"  {sum(outcomes)} of {len(outcomes)} agents of the six browsers get their name")
    assert sum(outcomes) >= 0.9 * len(outcomes)


def main():
    require("spindle-sample", "feeds", "public/adobe-feed", "public/access-logs")
    require("files", "public/metrics", "public/user-agents")
    checks = [(spindle_sample,), (real_feed,), (real_log,), (real_metrics,), (user_agents,)]
    checks += [(feed_case, folder) for folder in sorted((DATA / "feeds").iterdir())]
    checks += [(file_case, folder) for folder in sorted((DATA / "files").iterdir())]
    failures = 0
    for check, *folders in checks:
        name = folders[0].name if folders else check.__name__
        try:
            with tempfile.TemporaryDirectory() as folder:
                check(Store(folder), *folders)
            print(f"ok      {name}")
        except AssertionError as failure:
            print(f"FAILED  {name}: {failure}")
            failures += 1
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
