import os
import subprocess

import pytest
from serving import Skein

ROLES = """
    CREATE ROLE agent LOGIN PASSWORD 'secret'; GRANT INSERT ON metrics TO agent;
    CREATE ROLE reader LOGIN PASSWORD 'secret'; GRANT SELECT ON metrics TO reader
"""


@pytest.fixture
def skein(tmp_path):
    """A new server with a password, a role that may only write, and one that may only read."""
    with Skein(tmp_path, "--put-role", "agent", password="top") as server:
        server.db.execute(ROLES)
        yield server


@pytest.fixture
def run(tmp_path):
    """Starts one of the unpacked programs, which is ended with the test."""
    started = []

    def start(program, *arguments):
        with open(tmp_path / f"{len(started)}.log", "w") as log:
            command = [f"{os.environ['AGENTS']}/usr/{program}", *arguments]
            started.append(subprocess.Popen(command, cwd=tmp_path, stdout=log, stderr=log))

    yield start
    for process in started:
        process.kill()
        process.wait()
