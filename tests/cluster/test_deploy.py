"""What can be checked of deploy/ without Docker or systemd running: that the files are valid, and
that their commands and variables work when run directly, with addresses and paths moved here."""

import json
import os
import re
import subprocess

import psycopg
import pytest
from conftest import DEPLOY, certificates

ODD = "it's \\ :x; --"
PASSWORDS = {
    "SKEIN_PASSWORD": "top secret",
    "SKEIN_GRAFANA_PASSWORD": ODD,
    "SKEIN_AGENT_PASSWORD": ODD,
}


def services(file, **env):
    command = ["docker-compose", "-f", DEPLOY / file, "config", "--format", "json"]
    env = {"PATH": os.environ["PATH"], **PASSWORDS, **env}
    return json.loads(subprocess.check_output(command, env=env))["services"]


def start(skein, service, **moved):
    given = {name: value for name, value in service["environment"].items() if value is not None}
    assert moved.keys() <= given.keys()
    return skein.start(*service["command"], **given | skein.env | moved)


def make_role(job, node):
    env = job["environment"] | {"PGHOST": "127.0.0.1", "PGPORT": str(node.port)}
    for _ in range(2):
        command = [*job["command"][:-1], job["volumes"][0]["source"]]
        subprocess.run(command, env=env | {"PATH": os.environ["PATH"]}, check=True)


def test_the_agent_gets_a_role_that_only_adds_metrics(skein):
    metrics = services("compose.metrics.yaml")
    node = start(skein, metrics["skein"], SKEIN_HTTP_LISTEN="127.0.0.1:0")
    make_role(metrics["agent-role"], node)
    with node.connect("agent", password=ODD) as agent:
        agent.execute("INSERT INTO metrics VALUES (now(), 'up', '{}', 1)")
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            agent.execute("TABLE metrics")


def test_one_node_gives_grafana_a_role_that_only_reads(skein):
    one = services("compose.yaml")
    node = start(skein, one["skein"], SKEIN_HTTP_LISTEN="127.0.0.1:0")
    http = node.process.stdout.readline().split()[-1]
    _, *check, url = one["skein"]["healthcheck"]["test"]
    subprocess.run([*check, "--noproxy", "*", re.sub(r"http://[^/]+", http, url)], check=True)

    make_role(one["grafana-role"], node)
    password = one["grafana"]["environment"]["SKEIN_GRAFANA_PASSWORD"]
    with node.connect("grafana", password=password) as grafana:
        assert grafana.execute("SELECT * FROM top_pages").fetchall() == []
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            grafana.execute("DELETE FROM hits")


def test_the_cluster_reads_on_its_worker(skein, tmp_path):
    cluster, files = services("compose.cluster.yaml"), certificates(tmp_path, "localhost")
    worker = start(skein, cluster["worker"], **files)
    front = start(skein, cluster["front"], **files, SKEIN_WORKERS=f"localhost:{worker.port}")
    with front.connect(password=PASSWORDS["SKEIN_PASSWORD"]) as connection:
        connection.execute("CREATE TABLE t AS SELECT 7 AS n; SET skein.distribute = always")
        assert connection.execute("SELECT sum(n) FROM t").fetchall() == [(7,)]


def test_the_unit_is_valid_and_its_command_stops_cleanly(skein, tmp_path):
    text = (DEPLOY / "skein.service").read_text()
    text = text.replace("/usr/local/bin/skein", os.environ["SKEIN"])
    (tmp_path / "skein.service").write_text(text)
    verify = ["systemd-analyze", "verify", tmp_path / "skein.service"]
    done = subprocess.run(verify, capture_output=True, text=True, check=False)
    assert done.returncode == 0 and "skein.service" not in done.stderr, done.stderr

    unit = dict(re.findall(r"\n(\w+)=(.*)", re.sub(r"/var/\w+/skein", str(tmp_path), text)))
    env = dict(pair.split("=") for pair in unit["Environment"].split())
    node = skein.start(*unit["ExecStart"].split()[1:], **env)
    assert node.ask("SELECT count(*) FROM hits") == [(0,)]
    node.process.terminate()
    assert node.process.wait() == 0
