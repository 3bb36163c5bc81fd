"""Trace one INSERT with strace, and check that each step is on disk before the next relies on it.

Killing a process cannot show this, since the kernel still writes what the process left behind.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

INSERT = "INSERT INTO metrics VALUES ('2026-03-02', 'm', '{}', 1)"
DAY = r"/data/[-\w]+/2026-03-02"
STEPS = {
    "sync the store, for the new data folder": r"fsync\(\d+<STORE>",
    "sync the data folder, for the table's": r"fsync\(\d+<STORE/data>",
    "sync the table's folder, for the day's": r"fsync\(\d+<STORE/data/[-\w]+>",
    "sync the staged segment": rf"fsync\(\d+<STORE{DAY}/[-\w]+\.parquet#\d+>",
    "name the segment": r'rename.*\.parquet"',
    "sync the day's folder": rf"fsync\(\d+<STORE{DAY}>",
    "sync the staged record": r"fsync\(\d+<STORE/log/0+2\.jsonl#\d+>",
    "link the record": r'link.*/log/0+2\.jsonl"',
    "sync the log's folder": r"fsync\(\d+<STORE/log>",
    "acknowledge": r"write\([12]<.*INSERT 0 1",
}


def main():
    if not shutil.which("strace"):
        print("skipped: strace is not installed")
        return
    with tempfile.TemporaryDirectory() as folder:
        store, trace = Path(folder).resolve() / "store", Path(folder) / "trace"
        sql = [os.environ["SKEIN"], "sql", "--data", store, "-c"]
        subprocess.run([*sql, "SELECT 1"], check=True, capture_output=True)
        strace = ["strace", "-f", "-y", "-o", trace, "-e", "trace=fsync,write,/^(link|rename)"]
        subprocess.run([*strace, *sql, INSERT], check=True, capture_output=True)
        calls = iter(trace.read_text().replace(str(store), "STORE").splitlines())
    for step, pattern in STEPS.items():
        if not any(re.search(pattern, call) for call in calls):
            sys.exit(f"missing or out of order: {step}")
        print(f"ok: {step}")


if __name__ == "__main__":
    main()
