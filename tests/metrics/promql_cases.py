"""Run Prometheus's own PromQL test files on $SKEIN, with the cache off, cold and warm.

An evaluation is excused only if it names experimental syntax, which must be refused, or if it reads
native histograms. To tell which do, their series are stored apart, in a year that no case asks for.
"""

import collections
import json
import math
import re
import sys
import tempfile
from datetime import UTC, datetime, timedelta

from case_data import DATA, require
from serving import Skein, api

EXPERIMENTAL = re.compile(
    r"\b(double_exponential_smoothing|limitk|limit_ratio|mad_over_time|sort_by_label\w*|ts_of_\w+)\b"
)
UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800, "y": 31536000}
NATIVE_TIME = 9_000_000_000
STRING = r""""(?:[^"\\]|\\.)*"|'[^']*'"""
SERIES = re.compile(rf"([A-Za-z_:][\w:]*)?\s*(\{{(?!\{{)(?:{STRING}|[^}}])*\}})?")
NUMBER = r"[+-]?(?:inf|nan|[\d.]+(?:e[+-]?\d+)?)"
STALE, NATIVE = "stale", "native"


def seconds(text):
    parts = re.findall(r"([\d.]+)(ms|[smhdwy]|$)", text)
    return sum(float(count) * UNITS.get(unit, 1) for count, unit in parts)


def parse_series(line):
    """The labels, and a value, None, STALE or NATIVE for each step."""
    head = SERIES.match(line)
    labels = {"__name__": head[1]} if head[1] else {}
    for key, value in re.findall(rf"({STRING}|\w+)\s*(?:=\s*({STRING}))?", head[2] or ""):
        key, value = (key, value) if value else ("__name__", key)
        labels[key.strip("\"'")] = json.loads(value) if value[0] == '"' else value[1:-1]
    values = []
    for word in re.sub(r"\{\{.*?\}\}([+-]\{\{.*?\}\})?", NATIVE, line[head.end() :]).split():
        first, times, count = word.partition("x")
        if first in ("_", STALE, NATIVE):
            count = int(count) + (first != "_") if times else 1
            values += [None if first == "_" else first] * count
            continue
        value, step = re.fullmatch(f"({NUMBER})({NUMBER})?", first, re.IGNORECASE).groups()
        values.append(float(value))
        for _ in range(int(count or 0)):
            values.append(values[-1] + float(step or 0))
    return {key: value for key, value in labels.items() if value}, values


def commands(path):
    """Each command's line number, its first line, and its other lines."""
    command = None
    for number, line in enumerate([*path.read_text().splitlines(), ""], 1):
        line = line.strip()
        if command and (not line or re.match(r"(load|eval|clear)\b|load_with_nhcb", line)):
            yield command
            command = None
        if line and not line.startswith("#"):
            command = (*command[:2], [*command[2], line]) if command else (number, line, [])


def load(skein, head, lines):
    step, epoch = seconds(head.split()[1]), datetime.fromtimestamp(0, UTC)
    with skein.db.cursor().copy("COPY metrics FROM STDIN") as copy:
        for labels, values in map(parse_series, lines):
            name = labels.pop("__name__", "")
            for index, value in enumerate(values):
                if value is not None:
                    time = epoch + timedelta(
                        seconds=NATIVE_TIME if value == NATIVE else index * step
                    )
                    number = None if value in (STALE, NATIVE) else value
                    copy.write_row((time, name, json.dumps(labels), number))
            if "nhcb" in head and labels.pop("le", None):
                time = epoch + timedelta(seconds=NATIVE_TIME)
                copy.write_row((time, name.removesuffix("_bucket"), json.dumps(labels), 0))


def reads_native(skein, query):
    selectors = [found[0] for found in SERIES.finditer(query) if found[0].strip()]
    span = {"start": NATIVE_TIME, "end": NATIVE_TIME}
    return any(
        api(skein.url, "series", **{"match[]": own}, **span).get("data") for own in selectors
    )


def is_close(a, b):
    return math.isnan(a) and math.isnan(b) or math.isclose(a, b, rel_tol=1e-6, abs_tol=1e-300)


def samples(answer):
    """(labels, time, value) for each sample of an answer."""
    kind, result = answer["data"]["resultType"], answer["data"]["result"]
    result = [{"metric": {}, "value": result}] if kind == "scalar" else result
    return [
        (sorted(series["metric"].items()), time, float(value))
        for series in result
        for time, value in series.get("values") or [series["value"]]
    ]


def fault(answer, expects, wanted, only_time=None):
    """What is wrong with an answer, if anything is."""
    kinds = [line.split()[1] for line in expects]
    if ("fail" in kinds) != (answer["status"] == "error"):
        return answer.get("error", "it should have failed")
    if "fail" in kinds:
        return None
    if "string" in kinds:
        return None if answer["data"]["result"][1] == expects[0][15:-1] else answer
    for kind, field in [] if only_time is not None else [("warn", "warnings"), ("info", "infos")]:
        if (kind if field not in answer else f"no_{kind}") in kinds:
            return f"{field}: {answer.get(field)}"
    found = [own for own in samples(answer) if only_time in (None, own[1])]
    if "ordered" not in kinds or only_time is not None:
        found, wanted = (sorted(own, key=lambda sample: sample[:2]) for own in (found, wanted))
    is_same = len(found) == len(wanted) and all(
        a[:2] == b[:2] and b[2] != NATIVE and is_close(a[2], b[2]) for a, b in zip(found, wanted)
    )
    return None if is_same else f"{found} should be {wanted}"


def evaluate(skein, head, lines):
    """The query, and its first fault."""
    expects = [line for line in lines if line.startswith("expect ")]
    if instant := re.fullmatch(r"eval instant at (\S+)\s+(.*)", head):
        query, start, step = instant[2], seconds(instant[1]), 60
    else:
        *times, query = re.fullmatch(
            r"eval range from (\S+) to (\S+) step (\S+) (.*)", head
        ).groups()
        start, end, step = map(seconds, times)
    matrix = re.search(r"range vector from (\S+) to \S+ step (\S+)", " ".join(expects))
    first, interval = map(seconds, matrix.groups()) if matrix else (start, step)
    wanted = []
    for line in lines:
        if line not in expects:
            is_scalar = re.fullmatch(NUMBER, line, re.IGNORECASE)
            labels, values = parse_series("{} " + line if is_scalar else line)
            timed = ((round(first + at * interval, 3), own) for at, own in enumerate(values))
            wanted += [(sorted(labels.items()), *own) for own in timed if own[1] is not None]

    def ask(start, end, **more):
        return api(skein.url, "query_range", query=query, start=start, end=end, step=step, **more)

    if not instant:
        ask(start - step, end - step)
        answers = [ask(start, end, nocache=1), ask(start, end), ask(start, end)]
        return query, next(filter(None, (fault(own, expects, wanted) for own in answers)), None)
    wrong = fault(api(skein.url, "query", query=query, time=start), expects, wanted)
    if wrong or re.search("start|end|fail|string|range vector", query + " ".join(expects)):
        return query, wrong
    # The same time as a step of a range: not cached, then computed, then reused.
    answers = [
        ask(start - 60, start + 60, nocache=1),
        ask(start - 60, start),
        ask(start, start + 60),
    ]
    faults = (fault(own, expects, wanted, round(start, 3)) for own in answers)
    return query, next(filter(None, faults), None)


def main():
    require("public/promql")
    counts = collections.Counter()
    with tempfile.TemporaryDirectory() as folder, Skein(folder) as skein:
        for path in sorted((DATA / "public/promql").glob("*.test")):
            for number, head, lines in [(0, "clear", []), *commands(path)]:
                if head == "clear":
                    skein.db.execute("TRUNCATE metrics")
                elif head.startswith("load"):
                    load(skein, head, lines)
                else:
                    query, wrong = evaluate(skein, head, lines)
                    if EXPERIMENTAL.search(query):
                        refusal = api(skein.url, "query", query=query).get("error", "")
                        outcome = "experimental" if "is experimental" in refusal else "failed"
                    elif wrong:
                        outcome = "native" if reads_native(skein, query) else "failed"
                    else:
                        outcome = "passed"
                    counts[outcome] += 1
                    if outcome == "failed":
                        print(f"{path.name}:{number}: {query}\n    {str(wrong)[:400]}")
    print(dict(counts))
    sys.exit(counts["failed"] > 0 or counts["passed"] == 0)


if __name__ == "__main__":
    main()
