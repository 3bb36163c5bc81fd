"""Processes of skein that end with their test, and see none of the caller's settings."""

import contextlib
import functools
import os
import re
import subprocess
import threading
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psycopg
import pytest
from proxy import Proxy
from remotes import SERVERS, Remote

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"

DAYS = 10
BY_PAGE = "SELECT page, count(*) FROM hits WHERE ts >= '2024-03-{:02}' GROUP BY 1 ORDER BY 1"
ALL = [("a", 2 * DAYS), ("b", DAYS)]


@dataclass
class Node:
    process: subprocess.Popen
    port: int

    def connect(self, user="skein", **options):
        place = {"host": "127.0.0.1", "port": self.port, "dbname": "skein"}
        return psycopg.connect(**place, user=user, autocommit=True, **options)

    def ask(self, sql):
        with self.connect() as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def kill(self):
        self.process.kill()
        self.process.wait()


class Skein:
    def __init__(self, folder):
        self.started = []
        self.env = {
            "SKEIN_DATA": str(folder / "store"),
            "SKEIN_DISK_CACHE_DIR": str(folder / "cache"),
            "SKEIN_LISTEN": "127.0.0.1:0",
            "SKEIN_LOG": "error",
        }
        (folder / "store").mkdir()

    def run(self, *arguments, **env):
        command = [os.environ["SKEIN"], *arguments]
        env = self.env | env
        return subprocess.run(command, env=env, capture_output=True, text=True, check=False)

    def succeed(self, *arguments, **env):
        done = self.run(*arguments, **env)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def start(self, *arguments, **env):
        command = [os.environ["SKEIN"], *arguments]
        process = subprocess.Popen(command, env=self.env | env, stdout=subprocess.PIPE, text=True)
        self.started.append(process)
        return Node(process, int(re.search(r":(\d+)$", process.stdout.readline())[1]))


@pytest.fixture
def skein(tmp_path):
    skein = Skein(tmp_path)
    yield skein
    for process in skein.started:
        process.kill()
        process.communicate()


@pytest.fixture(scope="session")
def servers(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[[str], Remote]]:
    """Starts each kind of server when it is first asked for."""
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda kind: SERVERS[kind](stack, tmp_path_factory.mktemp(kind)))


@pytest.fixture
def remote(
    request: pytest.FixtureRequest, servers: Callable[[str], Remote], skein: Skein
) -> Remote:
    """MinIO, unless the test names other kinds."""
    remote = servers(getattr(request, "param", "s3"))
    skein.env |= remote.env(remote.port)
    return remote


@pytest.fixture
def proxy(remote: Remote, skein: Skein) -> Iterator[Proxy]:
    with Proxy(remote.port) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        skein.env |= remote.env(proxy.server_port)
        yield proxy
        proxy.shutdown()


@pytest.fixture
def folder() -> str:
    """A path that no other test uses."""
    return str(uuid.uuid4())


@pytest.fixture
def store(remote: Remote, skein: Skein, folder: str) -> str:
    """Puts skein's store in `remote`, at the path that is returned."""
    skein.env |= {"SKEIN_DATA": f"{remote.root}/{folder}/a store", "SKEIN_UPKEEP_INTERVAL": "0"}
    return f"{folder}/a store"


@pytest.fixture
def loaded(skein: Skein, store: str, tmp_path: Path) -> Path:
    lines = [f"2024-03-{day:02} 12:00,{page}\n" for day in range(1, DAYS + 1) for page in "aab"]
    (tmp_path / "hits.csv").write_text("ts,post_pagename\n" + "".join(lines))
    skein.succeed("load", "hits", tmp_path / "hits.csv")
    return tmp_path / "hits.csv"


def certificates(folder, name):
    """The variables of a node called `name`, under the authority in `folder`."""
    subprocess.run([DEPLOY / "certificates", folder, name], check=True, capture_output=True)
    files = {"CA": "ca.pem", "CERT": f"{name}.pem", "KEY": f"{name}.key"}
    return {f"SKEIN_CLUSTER_{kind}": str(folder / file) for kind, file in files.items()}
