"""Mutual TLS between a front end and a worker."""

import socket
import ssl

import psycopg
import pytest
from conftest import certificates

ON_THE_WORKER = "SET skein.distribute = always"


def total(skein, worker, host, **files):
    front = skein.start("serve", "--workers", f"{host}:{worker.port}", **files)
    with front.connect() as connection:
        connection.execute(ON_THE_WORKER)
        return connection.execute("SELECT sum(n) FROM t").fetchone()[0]


@pytest.fixture
def ours(tmp_path):
    return certificates(tmp_path / "ours", "localhost")


@pytest.fixture
def worker(skein, ours):
    skein.succeed("sql", "-c", "CREATE TABLE t AS SELECT n FROM generate_series(1, 100) AS n")
    return skein.start("worker", **ours)


def test_a_front_end_under_the_same_authority_is_served(skein, worker, tmp_path):
    assert total(skein, worker, "localhost", **certificates(tmp_path / "ours", "front")) == 5050


@pytest.mark.parametrize("fault", ["plain", "untrusted front", "untrusted worker", "wrong name"])
def test_any_other_front_end_is_refused(skein, worker, ours, tmp_path, fault):
    theirs = certificates(tmp_path / "theirs", "localhost")
    host, files = {
        "plain": ("localhost", {}),
        "untrusted front": ("localhost", theirs | {"SKEIN_CLUSTER_CA": ours["SKEIN_CLUSTER_CA"]}),
        "untrusted worker": ("localhost", ours | {"SKEIN_CLUSTER_CA": theirs["SKEIN_CLUSTER_CA"]}),
        "wrong name": ("127.0.0.1", ours),
    }[fault]
    with pytest.raises(psycopg.errors.SystemError, match="no worker answers"):
        total(skein, worker, host, **files)


def test_a_client_without_a_certificate_is_refused(worker, ours):
    context = ssl.create_default_context(cafile=ours["SKEIN_CLUSTER_CA"])
    context.set_alpn_protocols(["h2"])
    with (
        socket.create_connection(("127.0.0.1", worker.port)) as plain,
        pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"),
    ):
        context.wrap_socket(plain, server_hostname="localhost").recv(1)


@pytest.mark.parametrize("command", [["worker"], ["serve", "--workers", "localhost:1"]])
@pytest.mark.parametrize("kind", ["CA", "CERT", "KEY"])
def test_an_unusable_file_stops_the_start(skein, ours, tmp_path, command, kind):
    (tmp_path / "empty.pem").touch()
    done = skein.run(*command, **ours | {f"SKEIN_CLUSTER_{kind}": str(tmp_path / "empty.pem")})
    assert done.returncode == 1
    assert "empty.pem" in done.stderr


def test_workers_shuffle_to_each_other_under_the_same_authority(skein, ours):
    skein.succeed(
        "sql",
        "-c",
        """CREATE TABLE t (ts timestamptz NOT NULL) PARTITION BY RANGE (ts);
        INSERT INTO t SELECT timestamptz '2024-01-01' + n * interval '1 day'
        FROM generate_series(1, 8) AS n""",
    )
    workers = ",".join(f"localhost:{skein.start('worker', **ours).port}" for _ in range(2))
    with skein.start("serve", "--workers", workers, **ours).connect() as connection:
        connection.execute(ON_THE_WORKER)
        plan = str(connection.execute("EXPLAIN ANALYZE SELECT DISTINCT ts FROM t").fetchall())
    assert plan.count("bytes_shuffled") == 2
    assert "lost" not in plan
