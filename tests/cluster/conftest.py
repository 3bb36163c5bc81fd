"""Processes of skein that end with their test, and see none of the caller's settings."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import psycopg
import pytest

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"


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


def certificates(folder, name):
    """The variables of a node called `name`, under the authority in `folder`."""
    subprocess.run([DEPLOY / "certificates", folder, name], check=True, capture_output=True)
    files = {"CA": "ca.pem", "CERT": f"{name}.pem", "KEY": f"{name}.key"}
    return {f"SKEIN_CLUSTER_{kind}": str(folder / file) for kind, file in files.items()}
