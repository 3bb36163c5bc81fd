"""What a store must do wherever it lies: in MinIO, in Azurite and in HDFS."""

import contextlib
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
from conftest import ALL, BY_PAGE, Node, Skein
from remotes import SERVERS, Hdfs, Remote

pytestmark = pytest.mark.usefixtures("store")
everywhere = pytest.mark.parametrize("remote", SERVERS, indirect=True)
on_hdfs = pytest.mark.parametrize("remote", ["hdfs"], indirect=True)


@everywhere
def test_every_command_takes_a_url(
    skein: Skein, remote: Remote, folder: str, loaded: Path, tmp_path: Path
) -> None:
    skein.succeed("load", "hits", loaded)
    count = "sql", "--csv", "-c", "SELECT count(*) AS n FROM hits"
    assert skein.succeed(*count) == "n\n30\n"
    assert "No damage found" in skein.succeed("check")
    home, away = tmp_path / "backup", f"{remote.root}/{folder}/backup"
    skein.succeed("backup", home)
    skein.succeed("backup", "--data", home, away)
    assert skein.succeed(*count, SKEIN_DATA=away) == "n\n30\n"
    assert "inside its store" in skein.run("backup", skein.env["SKEIN_DATA"] + "/in").stderr
    assert "no store there" in skein.run("check", SKEIN_DATA=away + "s").stderr

    worker = f"127.0.0.1:{skein.start('worker').port}"
    with skein.start("serve", "--workers", worker).connect() as connection:
        connection.execute("SET skein.distribute = always")
        assert connection.execute(BY_PAGE.format(1)).fetchall() == ALL


@everywhere
def test_two_writers_lose_nothing_and_see_each_others_commits(skein: Skein) -> None:
    servers = [skein.start("serve", "--upkeep-interval", "0.2") for _ in range(2)]
    servers[0].ask("CREATE TABLE t (writer int, n int)")
    servers[0].ask("CREATE TABLE counter AS SELECT 0 AS n")

    def write(writer: int) -> None:
        with servers[writer].connect() as own, servers[1 - writer].connect() as other:
            for n in range(1, 13):
                own.execute("INSERT INTO t VALUES (%s, %s)", [writer, n])
                seen = other.execute("SELECT count(*) FROM t WHERE writer = %s", [writer])
                assert seen.fetchone() == (n,)
                if n % 4 == 0:
                    own.execute("UPDATE counter SET n = n + 1")

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, [0, 1]))
    expected = [(writer, n) for writer in (0, 1) for n in range(1, 13)]
    fresh = skein.start("serve")
    assert fresh.ask("SELECT * FROM t ORDER BY 1, 2") == expected
    assert fresh.ask("TABLE counter") == [(6,)]
    assert "No damage found" in skein.succeed("check")


def rows_in(batch: int) -> int:
    """Every other batch is too large to lie in the log, and so writes a file."""
    return 1500 if batch % 2 else 1


@everywhere
def test_acknowledged_rows_of_two_writers_survive_kill_9(skein: Skein) -> None:
    skein.succeed("sql", "-c", "CREATE TABLE t (writer int, batch int)")

    def insert_until_killed(server: Node, writer: int, batch: int, going: threading.Event) -> int:
        """Begins with the batch whose fate was left open, and returns the next such."""
        try:
            with server.connect() as connection:
                while True:
                    connection.execute(
                        f"SET LOCAL skein.batch_id = '{writer}-{batch}'; INSERT INTO t "
                        f"SELECT {writer}, {batch} FROM generate_series(1, {rows_in(batch)})"
                    )
                    batch += 1
                    going.set()
        except psycopg.OperationalError as error:
            assert error.sqlstate is None, error
            return batch
        finally:
            going.set()

    def verify(server: Node, writer: int, acknowledged: int) -> None:
        sql = f"SELECT batch, count(*) FROM t WHERE writer = {writer} GROUP BY 1 ORDER BY 1"
        whole = [(batch, rows_in(batch)) for batch in range(acknowledged + 1)]
        assert server.ask(sql) in (whole[:-1], whole)

    def write(writer: int) -> int:
        chance, acknowledged = random.Random(writer), 0
        for _ in range(5):
            server, going = skein.start("serve", "--upkeep-interval", "0.1"), threading.Event()
            verify(server, writer, acknowledged)
            inserting = pool.submit(insert_until_killed, server, writer, acknowledged, going)
            going.wait()
            time.sleep(chance.uniform(0, 1))
            server.kill()
            acknowledged = inserting.result()
        return acknowledged

    with ThreadPoolExecutor(4) as pool:
        batches = list(pool.map(write, [0, 1]))
    print(f"batches acknowledged: {batches}")
    server = skein.start("serve")
    for writer, acknowledged in enumerate(batches):
        assert acknowledged >= 5
        verify(server, writer, acknowledged)
    assert "No damage found" in skein.succeed("check")


@everywhere
def test_vacuum_full_leaves_no_copy_of_a_row(skein: Skein, remote: Remote, store: str) -> None:
    def files_with(text: bytes) -> list[str]:
        return [file for file in remote.files(store) if text in remote.get(file)]

    skein.succeed(
        "sql", "-c", "CREATE TABLE t AS SELECT 'a-keeper' AS a UNION SELECT 'a-secret'; VACUUM"
    )
    remote.put(f"{store}/staging/0e9d1c52-8b6f-4a57-9d3c-6f1f6f0c7a11", b"a-secret")
    assert any("/data/" in file for file in files_with(b"a-secret"))
    skein.succeed("sql", "-c", "DELETE FROM t WHERE a <> 'a-keeper'; VACUUM FULL")
    assert files_with(b"a-keeper") and not files_with(b"a-secret")
    assert "No damage found" in skein.succeed("check")


@everywhere
def test_a_large_table_is_read_from_manifests(skein: Skein, remote: Remote, store: str) -> None:
    fill = "INSERT INTO hits (ts) SELECT date '2024-01-01' + n % 70 FROM generate_series(1, 1400) n"
    skein.succeed("sql", "-c", f"{fill}; VACUUM FULL")
    assert remote.files(f"{store}/manifests")
    assert skein.start("serve").ask("SELECT count(*) FROM hits WHERE ts < '2024-01-03'") == [(40,)]


@everywhere
def test_a_log_that_lost_its_end_is_damage(skein: Skein, remote: Remote, store: str) -> None:
    server = skein.start("serve")
    server.ask("CREATE TABLE t (n int)")
    server.ask("INSERT INTO t VALUES (1)")
    last = max(remote.files(f"{store}/log"))
    while f"{store}/_last_commit" not in remote.files(store) or (
        remote.get(f"{store}/_last_commit").decode().strip() not in last
    ):
        time.sleep(0.05)
    server.kill()
    remote.delete(last)
    assert "it is missing" in skein.run("sql", "-c", "TABLE t").stderr


@on_hdfs
def test_a_lost_race_leaves_no_file_in_hdfs(skein: Skein, remote: Hdfs, store: str) -> None:
    skein.succeed("sql", "-c", "CREATE TABLE t (n int PRIMARY KEY)")
    servers = [skein.start("serve") for _ in range(3)]

    def insert_all(server: Node) -> int:
        won = 0
        for n in range(10):
            with contextlib.suppress(psycopg.errors.UniqueViolation):
                server.ask(f"INSERT INTO t VALUES ({n})")
                won += 1
        return won

    with ThreadPoolExecutor() as pool:
        assert sum(pool.map(insert_all, servers)) == 10
    assert servers[0].ask("SELECT count(*) FROM t") == [(10,)]
    deadline = time.monotonic() + 20
    while left := [file for file in remote.files(store) if "/staging/" in file or "/." in file]:
        assert time.monotonic() < deadline, left


@on_hdfs
def test_vacuum_full_deletes_a_file_left_open(skein: Skein, remote: Hdfs, store: str) -> None:
    skein.succeed("sql", "-c", "CREATE TABLE t AS SELECT 1 AS n")
    staged = f"{store}/staging/0e9d1c52-8b6f-4a57-9d3c-6f1f6f0c7a11"
    file = remote.client.create(f"/{staged}")
    file.write(b"a-secret" * 50_000)
    assert remote.client.get_file_info(f"/{staged}").length == 0
    skein.succeed("sql", "-c", "VACUUM FULL")
    assert staged not in remote.files(store)


@on_hdfs
def test_a_store_in_hdfs_is_closed_to_other_users(skein: Skein, remote: Hdfs, store: str) -> None:
    skein.succeed("sql", "-c", "CREATE TABLE t AS SELECT 1 AS n")
    guest = {"HADOOP_USER_NAME": "guest"}
    refused = skein.run("sql", "-c", "TABLE t", **guest).stderr
    assert "Permission denied: user=guest" in refused and refused.count("\n") == 1

    remote.client.set_permission(f"/{store}", 0o755)
    server = skein.start("serve", **guest)
    assert server.ask("TABLE t") == [(1,)]
    with pytest.raises(psycopg.errors.IoError, match="Permission denied"):
        server.ask("INSERT INTO t VALUES (2)")
