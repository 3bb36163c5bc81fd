"""Cut the power after every file operation of a run, and open what the disk would then hold.

Killing a process cannot show this, since the kernel still writes what the process left behind. So
strace records the run, and it is replayed on a model of a disk that is sure to keep only what was
synced. Each outcome must pass `skein check`, and hold the last acknowledged state or the next.
"""

import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# Each statement, and the sum of `n` after it, over all days including those that have expired.
RUN = [
    ("CREATE TABLE t (ts date, n int) PARTITION BY RANGE (ts)", "no view"),
    ("CREATE MATERIALIZED VIEW v WITH (retention = '900 years') AS SELECT sum(n) FROM t", "0"),
    ("INSERT INTO t VALUES ('2026-03-01', 1), ('2026-03-02', 2)", "3"),
    ("INSERT INTO t VALUES ('2026-03-01', 4)", "7"),
    ("VACUUM", "7"),
    ("UPDATE t SET n = 8 WHERE n = 4", "11"),
    ("VACUUM", "11"),
    ("DELETE FROM t WHERE n = 2", "9"),
    ("VACUUM", "9"),
    ("RESTORE TABLE t AS OF 4", "3"),
    ("INSERT INTO t SELECT '1900-01-01', 1 FROM generate_series(1, 2000)", "2003"),
    ("ALTER TABLE t SET (retention = '100 years')", "2003"),
    ("VACUUM", "2003"),
]
STATES = ["no view", *(state for _, state in RUN)]
CALLS = "fsync,fdatasync,write,/^(open|mkdir|link|rename|unlink)"
TRANSIENT = {"staging", "leases", "reserve"}

# Which of a folder's entries survive the power cut. A file keeps only its synced bytes.
OUTCOMES = {
    "only synced names": lambda name, folder: folder.synced,
    "every name": lambda name, folder: folder.now,
    "removals but no new names": lambda name, folder: dict(
        folder.synced.items() & folder.now.items()
    ),
    "the log ahead of the rest": lambda name, folder: (
        folder.now if name in ("log", "checkpoints") else folder.synced
    ),
}


class Node:
    """A file's bytes or a folder's entries. They are replaced, never changed in place."""

    def __init__(self, empty):
        self.now = self.synced = empty

    def files(self, names, path=()):
        if isinstance(self.now, bytes):
            yield path, self.synced
        elif not TRANSIENT.intersection(path):
            for name, node in names(path[-1] if path else "", self).items():
                yield from node.files(names, (*path, name))


class Disk:
    def __init__(self, folder):
        self.folder, self.root, self.syncing = folder, Node({}), {}

    def node(self, path):
        parts = path.relative_to(self.folder).parts
        return functools.reduce(lambda node, name: node.now[name], parts, self.root)

    def name(self, path, node):
        folder = self.node(path.parent)
        folder.now = {name: old for name, old in folder.now.items() if name != path.name}
        if node:
            folder.now[path.name] = node

    def begin(self, thread, call, path):
        """A sync covers what was done before it began, and counts only once it has ended."""
        if call.endswith("sync"):
            self.syncing[thread] = self.node(path), self.node(path).now

    def end(self, thread, call, flags, path, other):
        if call.endswith("sync"):
            node, node.synced = self.syncing.pop(thread)
        elif call.startswith("open") and "O_CREAT" in flags:
            self.name(path, Node(b""))
        elif call.startswith("mkdir"):
            self.name(path, Node({}))
        elif call == "write":
            self.node(path).now += other
        if call.startswith(("link", "rename")):
            self.name(Path(other.decode()), self.node(path))
        if call.startswith(("unlink", "rename")):
            self.name(path, None)


def moments(trace, folder):
    """Yield the disk after each call, with the number of statements acknowledged by then."""
    disk, begun, acknowledged = Disk(folder), {}, 0
    for line in trace.splitlines():
        thread, text = line.split(maxsplit=1)
        is_resumed = text.startswith("<...")
        text = begun[thread] = begun[thread] + text if is_resumed else text
        call = text.partition("(")[0]
        texts = re.findall(r'(?<!AT_FDCWD)[<"]((?:\\x\w\w)+)', text)
        path, other, *_ = [bytes.fromhex(text.replace("\\x", "")) for text in texts] + [b"", b""]
        path = Path(os.fsdecode(path))
        acknowledged += text.startswith("write(1<") and not is_resumed
        if path.is_relative_to(folder):
            if not is_resumed:
                disk.begin(thread, call, path)
            if re.search(r"\) += \d", text):
                disk.end(thread, call, text, path, other)
        yield disk, acknowledged


def skein(store, *args):
    command = [os.environ["SKEIN"], *args, "--data", store]
    done = subprocess.run(command, check=False, capture_output=True, text=True)
    return done.returncode == 0, done.stdout + done.stderr


@functools.cache
def reopened(files):
    with tempfile.TemporaryDirectory() as folder:
        for path, content in files:
            Path(folder, *path).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, *path).write_bytes(content)
        store = Path(folder, "store")
        _, answer = skein(store, "sql", "--csv", "-c", "SELECT coalesce(sum, 0) AS n FROM v")
        is_valid, report = skein(store, "check")
    if not is_valid:
        return report
    return "no view" if '"v" does not exist' in answer else answer.removeprefix("n\n").strip()


def main():
    if not shutil.which("strace"):
        sys.exit("this check needs strace, which is not installed")
    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile("r") as trace:
        folder = Path(folder).resolve()
        strace = ["strace", "-fyxx", "-s", "1000000", "-o", trace.name, "-e", f"trace={CALLS}"]
        sql = [os.environ["SKEIN"], "sql", "--data", folder / "store", "-c"]
        script = ";".join(statement for statement, _ in RUN)
        subprocess.run([*strace, *sql, script], check=True, capture_output=True)
        for disk, acknowledged in moments(trace.read(), folder):
            for outcome, names in OUTCOMES.items():
                found = reopened(frozenset(disk.root.files(names)))
                if found not in STATES[acknowledged : acknowledged + 2]:
                    sys.exit(f"after {acknowledged} statements, with {outcome}: {found}")
    if acknowledged != len(RUN):
        sys.exit(f"the trace shows {acknowledged} acknowledgements of {len(RUN)}")
    print(f"ok: {reopened.cache_info().currsize} states of the disk")


if __name__ == "__main__":
    main()
