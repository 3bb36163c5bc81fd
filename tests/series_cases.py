"""Run the series cases of ../shared/data on $SKEIN, in both syntaxes: cache off, cold and warm."""

import json
import math
import os
import re
import subprocess
import sys
import tempfile

import psycopg
from case_data import DATA, require

SQL_NAMES = {
    "abs": "absolute",
    "highestCurrent": "highest_current",
    "highestMax": "highest_max",
    "movingAverage": "moving_average",
    "sum": "sum_series",
    "sumSeries": "sum_series",
    "timeShift": "time_shift",
}


def split_arguments(text):
    depth, start = 0, 0
    for place, char in enumerate(text):
        depth += (char in "({") - (char in ")}")
        if char == "," and depth == 0:
            yield text[start:place].strip()
            start = place + 1
    yield text[start:].strip()


def nested(expression, bounds):
    """The expression as nested SQL calls."""
    if call := re.fullmatch(r"(\w+)\((.*)\)", expression):
        arguments = ", ".join(nested(part, bounds) for part in split_arguments(call[2]))
        return f"{SQL_NAMES.get(call[1], call[1])}({arguments})"
    if re.match(r"\w+:", expression):
        return f"series('{expression}', {bounds})"
    return expression if re.fullmatch(r"'.*'|[-\d.]+", expression) else f"'{expression}'"


def expected_rows(case):
    rows = [
        (float(time), series["metric"], series["tags"], value)
        for series in case["expect"]
        for time, value in series["dps"].items()
    ]
    return sorted(rows, key=lambda row: row[0])


def same(found, expected):
    def close(a, b):
        return a == b if None in (a, b) else math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-9)

    return len(found) == len(expected) and all(
        a[:3] == b[:3] and close(a[3], b[3]) for a, b in zip(found, expected, strict=True)
    )


def failures(connection, case):
    for series in case["points"]:
        connection.execute(
            "INSERT INTO metrics SELECT to_timestamp(key::float8), %s, %s::jsonb, value::float8"
            " FROM jsonb_each_text(%s::jsonb)",
            (series["metric"], json.dumps(series["tags"]), json.dumps(series["dps"])),
        )
    bounds = f"to_timestamp({case['start']}), to_timestamp({case['end']})"
    text = case["expr"].replace("'", "''")
    for source in dict.fromkeys([f"series('{text}', {bounds})", nested(case["expr"], bounds)]):
        # With a new alias, the last query misses the cached answer and uses the cached slices.
        for cache, alias in ("off", "a"), ("on", "a"), ("on", "a"), ("on", "b"):
            connection.execute(f"SET skein.result_cache = {cache}")
            rows = connection.execute(f"SELECT * FROM {source} {alias}").fetchall()
            found = [(row[0].timestamp(), row[1], json.loads(row[2]), row[3]) for row in rows]
            if not same(found, expected_rows(case)):
                yield f"{case['name']}: {source} with the cache {cache} gave {found}"


def main():
    require("series-cases.jsonl")
    lines = (DATA / "series-cases.jsonl").read_text().splitlines()
    with tempfile.TemporaryDirectory() as store:
        command = [os.environ["SKEIN"], "serve", "--data", store, "--listen", "127.0.0.1:0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = f"postgresql://skein@{server.stdout.readline().split()[-1]}/skein"
                with psycopg.connect(url, autocommit=True) as connection:
                    wrong = [f for line in lines for f in failures(connection, json.loads(line))]
            finally:
                server.terminate()
    print(*wrong, f"{len(lines)} series cases, {len(wrong)} wrong answers", sep="\n")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
