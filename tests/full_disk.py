"""Fill a small disk, and see that /health says so and that rows can still be deleted.

The disk is a tmpfs, so this runs in a mount namespace of its own:

    SKEIN=target/debug/skein unshare --map-root-user --mount python3 tests/full_disk.py
"""

import contextlib
import errno
import http.client
import itertools
import os
import re
import subprocess
import tempfile
from pathlib import Path

DAY = """INSERT INTO t SELECT date '2026-01-01' + {0}, n, md5((n + {0} * 1e6)::text)
         FROM generate_series(1, 30000) AS n"""
WAYS_TO_MAKE_ROOM = [
    "DELETE FROM t WHERE ts < '2026-01-05'",
    "DELETE FROM t WHERE ts < '2026-01-04' AND n > 100",
    "TRUNCATE t",
    "DROP TABLE t",
    "ALTER TABLE t SET (retention = '1 day')",
    "ALTER TABLE t DROP COLUMN hash",
]


class Store:
    def __init__(self, disk):
        self.disk = disk
        self.data = ["--data", disk / "store"]

    def sql(self, text):
        """The error, if there was one."""
        command = [os.environ["SKEIN"], "sql", *self.data, "-c", text]
        done = subprocess.run(command, check=False, capture_output=True, text=True)
        return done.stderr if done.returncode else None

    def health(self):
        """What a server that is started now says."""
        flags = ["--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0", "--upkeep-interval=0"]
        command = [os.environ["SKEIN"], "serve", *self.data, *flags, "--log=off"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                _, line = itertools.islice(server.stdout, 2)
                port = int(re.search(r"127\.0\.0\.1:(\d+)", line)[1])
                connection = http.client.HTTPConnection("127.0.0.1", port)
                connection.request("GET", "/health")
                return connection.getresponse().status
            finally:
                server.terminate()

    def take_every_free_block(self):
        with open(self.disk / "other program", "ab", buffering=0) as file:
            try:
                while file.write(bytes(4096)):
                    pass
            except OSError as error:
                assert error.errno == errno.ENOSPC


@contextlib.contextmanager
def small_disk():
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=12m", "none", folder], check=True)
        try:
            yield Path(folder)
        finally:
            subprocess.run(["umount", folder], check=True)


def main():
    for statement in WAYS_TO_MAKE_ROOM:
        with small_disk() as disk:
            store = Store(disk)
            create = "CREATE TABLE t (ts date, n int, hash text) PARTITION BY RANGE (ts)"
            assert store.sql(f"{create}; CREATE TABLE other (n int)") is None
            assert store.health() == 200
            refusal = next(filter(None, (store.sql(DAY.format(day)) for day in range(100))))
            assert "No space left" in refusal, refusal
            store.take_every_free_block()
            assert store.health() == 503

            for step in statement, "VACUUM FULL" if "COLUMN" in statement else "VACUUM":
                # Ordinary writes must not use up the reserve, however often they are tried.
                for write in "INSERT INTO other VALUES (1)", "CREATE TABLE more (n int)":
                    assert "No space left" in (store.sql(write) or ""), (statement, write)
                error = store.sql(step)
                assert error is None, (statement, error)
                if step == statement:
                    store.take_every_free_block()
            assert store.health() == 200, statement
            assert store.sql("INSERT INTO other VALUES (1)") is None, statement
    print(f"ok: {len(WAYS_TO_MAKE_ROOM)} ways to make room")


if __name__ == "__main__":
    main()
