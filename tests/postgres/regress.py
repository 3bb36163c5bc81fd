#!/usr/bin/env python3
"""Runs PostgreSQL's own regression files on PostgreSQL and on skein, and reports silent differences.

A statement that changes something is kept only if both servers take it, so both hold the same
tables. Each file runs in a schema of its own. A query that both answer, but differently, is a
failure unless known-differences.txt lists it.
"""

import argparse
import hashlib
import os
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import psycopg
from compare import Answer, ask, postgres, skein, verdict

KNOWN = Path(__file__).with_name("known-differences.txt")
# The files that are about queries. The others test indexes, procedures, administration and the like.
FILES = """
    aggregates arrays boolean case char comments create_view date delete expressions float4 float8
    functional_deps generated groupingsets guc horology incremental_sort insert insert_conflict
    int2 int4 int8 interval join json json_encoding jsonb limit merge misc_functions name numeric
    numeric_big numerology oid polymorphism rangefuncs regex returning rowtypes select
    select_distinct select_distinct_on select_having select_implicit strings subselect text time
    timestamp timestamptz timetz truncate tsrf unicode union update uuid varchar window with
"""

TOKEN = re.compile(
    r"""--[^\n]* | /\*.*?\*/ | \b[eE]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*"
    | (?P<tag>\$(?:[a-zA-Z_]\w*)?\$).*?(?P=tag) | \\[^\n]* | \w+ | .""",
    re.DOTALL | re.VERBOSE,
)
QUERY = re.compile(r"[(\s]*(select|values|table|with)\b", re.IGNORECASE)
CHANGE = re.compile(
    r"(create|alter|drop|insert|update|delete|merge|truncate|copy|set|reset)\b", re.IGNORECASE
)
# Statements about a server itself, or about the moment, have no one answer.
INCOMPARABLE = re.compile(
    r"""\b(pg_(?!typeof|size_|catalog\.)\w+|information_schema|current_\w+|localtime\w*|now|today
    |tomorrow|yesterday|\w+_timestamp\(\)|timeofday|random|gen_random_uuid|version|role|user
    |authorization|transaction|search_path|to\s+stdout)\b""",
    re.IGNORECASE | re.VERBOSE,
)


def statements(path):
    """Each statement of a psql script, with the rows that it copies in, if any."""
    text, position, sql, data_file = path.read_text(errors="replace"), 0, "", None
    while token := TOKEN.match(text, position):
        position, word = token.end(), token[0]
        if word.startswith("\\"):
            if found := re.search(r"'/(data/\w+\.data)'", word):
                data_file = path.parents[1] / found[1]
            sql = "" if word.startswith("\\g") else sql
        elif word != ";":
            sql += " " if word.startswith(("--", "/*")) else word
        else:
            sql, rows = sql.strip(), None
            if re.match(r"copy\b.*\bfrom\s+stdin", sql, re.IGNORECASE | re.DOTALL):
                rows, _, _ = text[position:].partition("\n\\.")
                position, rows = position + len(rows), rows.partition("\n")[2] + "\n"
            elif data_file and re.search(r"from :'filename'", sql, re.IGNORECASE):
                sql, rows = sql.replace(":'filename'", "STDIN"), data_file.read_text()
            yield sql, rows
            sql = ""


def portable(sql):
    """Leaves out what would only keep skein from making a table."""
    if re.match(r"create\s+((temp|temporary|unlogged)\s+)?(table|view)", sql, re.IGNORECASE):
        sql = re.sub(r"(?i)^create\s+(temp|temporary|unlogged)\b", "CREATE", sql)
        sql = re.sub(r"(?<=\w)[ \t]+name(?=,|\s*\))", " text", sql)
    return sql


def execute(connection, sql, rows):
    if rows is None:
        return ask(connection, sql)
    try:
        with connection.cursor().copy(sql) as copy:
            copy.write(rows)
    except psycopg.Error as error:
        return Answer([], [], error.sqlstate or "XX000", str(error))
    return Answer([], [])


def answers(connections, sql, rows):
    if QUERY.match(sql) and not re.search(r"(?i)\b(insert|update|delete|into|set_config)\b", sql):
        return [ask(connection, sql) for connection in connections]
    results = []
    for connection in connections:
        ask(connection, "BEGIN")
        results.append(execute(connection, sql, rows))
    for connection in connections:
        ask(connection, "ROLLBACK" if any(result.state for result in results) else "COMMIT")
    return results


def run(connections, path, shown, known):
    verdicts = Counter()
    for sql, rows in statements(path):
        if not (QUERY.match(sql) or CHANGE.match(sql)) or INCOMPARABLE.search(sql):
            continue
        expected, found = answers(connections, portable(sql), rows)
        outcome = verdict(sql, expected, found)
        name = f"{path.stem}:{hashlib.sha256(sql.encode()).hexdigest()[:8]}"
        if found.state == "XX000":
            outcome = "INTERNAL ERROR"
        if outcome == "DIFFERENT" and name in known:
            outcome = "known"
        if QUERY.match(sql) or outcome.isupper():
            verdicts[outcome] += 1
        if outcome in shown or outcome.isupper():
            print(f"{outcome} {name}: {' '.join(sql.split())[:1200]}")
            print(f"  postgres: {str(expected)[:400]}\n  skein:    {str(found)[:400]}", flush=True)
    return verdicts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the top folder of PostgreSQL 15's source")
    parser.add_argument(
        "files", nargs="*", default=FILES.split(), help="names such as int4 or window"
    )
    parser.add_argument("--skein", default=os.environ.get("SKEIN", "target/debug/skein"))
    parser.add_argument("--postgres", type=Path, default=Path("/usr/lib/postgresql/15/bin"))
    parser.add_argument(
        "--show",
        action="append",
        default=[],
        choices=["known", "refused", "accepted", "other error"],
        help="also print these; 'accepted' is what only skein answers",
    )
    args = parser.parse_intermixed_args()
    known = set(re.findall(r"\b\w+:[0-9a-f]{8}\b", KNOWN.read_text()))
    scripts, total = args.source / "src/test/regress/sql", Counter()
    # On one core, rows that a query leaves unordered come the same way in every run.
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    with (
        tempfile.TemporaryDirectory() as folder,
        postgres(args.postgres, Path(folder)) as theirs,
        skein(args.skein, Path(folder)) as ours,
    ):
        run((theirs, ours), scripts / "test_setup.sql", [], known)
        for name in args.files:
            for connection in (theirs, ours):
                connection.execute(
                    f"""RESET ALL; SET TIME ZONE 'America/Los_Angeles'; SET statement_timeout = '10s';
                    CREATE SCHEMA "{name}"; SET search_path = "{name}", public"""
                )
            total += run((theirs, ours), scripts / f"{name}.sql", args.show, known)
    print(dict(total))
    return not total["same"] or any(outcome.isupper() for outcome in total)


if __name__ == "__main__":
    sys.exit(main())
