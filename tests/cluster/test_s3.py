"""A store in MinIO, reached through a proxy that notes each request and can misbehave."""

import contextlib
import http.client
import http.server
import os
import socket
import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

KEY, SECRET = "test-key", "test-secret"
DAYS = 10
DENIED = 403, [], b"<Error><Code>AccessDenied</Code><Message>No.</Message><Key>x</Key></Error>"
BY_PAGE = "SELECT page, count(*) FROM hits WHERE ts >= '2024-03-{:02}' GROUP BY 1 ORDER BY 1"
ALL = [("a", 2 * DAYS), ("b", DAYS)]


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    folder = tmp_path_factory.mktemp("minio")
    (folder / "data" / "bucket").mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    env = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    env |= {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
    env |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"]
    with subprocess.Popen(command, env=env) as process:
        while not is_ready(port):
            assert process.poll() is None
            time.sleep(0.1)
        yield port
        process.kill()


def is_ready(port):
    with contextlib.suppress(OSError):
        return exchange(port, "GET", "/minio/health/cluster", None, {})[0] == 200


def exchange(port, method, path, body, headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(method, path, body, headers)
        reply = connection.getresponse()
        return reply.status, reply.getheaders(), reply.read()


class Relay(http.server.BaseHTTPRequestHandler):
    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        reply = self.server.intercept(self) or exchange(
            self.server.minio, self.command, self.path, body, self.headers
        )
        status, headers, content = self.server.alter(self, reply)
        self.send_response_only(status)
        for header in [*headers, ("Connection", "close")]:
            self.send_header(*header)
        self.end_headers()
        for part in [content] if isinstance(content, bytes) else content:
            self.wfile.write(part)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


class Proxy(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, minio):
        super().__init__(("127.0.0.1", 0), Relay)
        self.minio, self.requests = minio, []
        self.intercept = lambda request: None
        self.alter = lambda request, reply: reply

    def during(self, work):
        """What `work` gives, and the requests that it made, but for the renewal of leases."""
        self.requests.clear()
        return work(), [request for request in self.requests if "/leases/" not in request[1]]


@pytest.fixture(autouse=True)
def proxy(minio, skein):
    with Proxy(minio) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        skein.env |= {
            "SKEIN_DATA": f"s3://bucket/{uuid.uuid4()}/a store",
            "SKEIN_UPKEEP_INTERVAL": "0",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{proxy.server_port}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }
        yield proxy
        proxy.shutdown()


@pytest.fixture
def loaded(skein, proxy, tmp_path):
    days = range(1, DAYS + 1)
    lines = [f"2024-03-{day:02} 12:00,{page}\n" for day in days for page in "aab"]
    (tmp_path / "hits.csv").write_text("ts,post_pagename\n" + "".join(lines))
    skein.succeed("load", "hits", tmp_path / "hits.csv")
    return tmp_path / "hits.csv"


def segments_in(requests):
    return [path for _, path in requests if "/data/" in path]


def test_every_command_takes_a_bucket(skein, loaded, tmp_path):
    skein.succeed("load", "hits", loaded)
    count = "sql", "--csv", "-c", "SELECT count(*) AS n FROM hits"
    assert skein.succeed(*count) == "n\n30\n"
    assert "No damage found" in skein.succeed("check")
    home, away = tmp_path / "backup", f"s3://bucket/{uuid.uuid4()}"
    skein.succeed("backup", home)
    skein.succeed("backup", "--data", home, away)
    assert skein.succeed(*count, SKEIN_DATA=away) == "n\n30\n"


def test_a_cached_query_costs_one_request(skein, proxy, loaded):
    with skein.start("serve").connect() as connection:

        def ask(day):
            return proxy.during(lambda: connection.execute(BY_PAGE.format(day)).fetchall())

        (cold, first), (repeat, second), (slid, third) = ask(1), ask(1), ask(2)
    print(f"requests: {len(first)} cold, {len(second)} repeated, {len(third)} for another range")
    assert cold == repeat == ALL and slid == [("a", 18), ("b", 9)]
    assert len(set(segments_in(first))) == DAYS
    assert len(second) == len(third) == 1


def test_a_restart_loses_nothing_and_reads_from_the_disk_cache(skein, proxy, loaded):
    server = skein.start("serve")
    server.ask("INSERT INTO hits (ts, post_pagename) VALUES ('2024-03-05', 'c')")
    assert server.ask(BY_PAGE.format(1)) == [*ALL, ("c", 1)]
    server.kill()
    for limit, days_fetched in ("10GB", 0), ("0", DAYS):
        server = skein.start("serve", "--disk-cache-limit", limit)
        answer, requests = proxy.during(lambda server=server: server.ask(BY_PAGE.format(1)))
        assert answer == [*ALL, ("c", 1)]
        assert len({path.split("/")[-2] for path in segments_in(requests)}) == days_fetched
        server.kill()


def test_two_writers_lose_nothing_and_see_each_others_commits(skein):
    servers = [skein.start("serve", "--upkeep-interval", "0.2") for _ in range(2)]
    servers[0].ask("CREATE TABLE t (writer int, n int)")

    def write(writer):
        with servers[writer].connect() as own, servers[1 - writer].connect() as other:
            for n in range(1, 41):
                own.execute("INSERT INTO t VALUES (%s, %s)", [writer, n])
                seen = other.execute("SELECT count(*) FROM t WHERE writer = %s", [writer])
                assert seen.fetchone() == (n,)

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, [0, 1]))
    expected = [(writer, n) for writer in (0, 1) for n in range(1, 41)]
    assert skein.start("serve").ask("SELECT * FROM t ORDER BY 1, 2") == expected
    assert "No damage found" in skein.succeed("check")


def test_a_commit_whose_reply_is_lost_counts_once(skein, proxy):
    server, lost = skein.start("serve"), []
    server.ask("CREATE TABLE t (n int)")

    def lose_one(request, reply):
        if request.command == "PUT" and "/log/" in request.path and not lost:
            lost.append(reply[0])
            return 500, [], b""
        return reply

    proxy.alter = lose_one
    server.ask("INSERT INTO t VALUES (1)")
    assert lost == [200]
    assert skein.start("serve").ask("SELECT * FROM t") == [(1,)]


@pytest.mark.parametrize("fault", ["no answer", "half a body", "a trickle"])
def test_a_read_that_stalls_is_tried_again(skein, proxy, loaded, fault):
    stalled, answered = [], threading.Event()

    def slowly(content):
        half = len(content) // 2
        yield content[:half]
        for byte in content[half:]:
            if answered.wait(1 if fault == "a trickle" else None):
                return
            yield bytes([byte])

    def stall_one(request, reply):
        if request.command != "GET" or "/data/" not in request.path or stalled:
            return reply
        stalled.append(request.path)
        if fault == "no answer":
            answered.wait()
        return *reply[:2], slowly(reply[2])

    proxy.alter = stall_one
    try:
        assert skein.start("serve").ask(BY_PAGE.format(1)) == ALL
    finally:
        answered.set()
    assert stalled


@pytest.mark.parametrize(
    ("method", "folder", "sql"),
    [
        ("PUT", "/log/", "INSERT INTO hits (ts) VALUES (now())"),
        ("PUT", "/data/", "INSERT INTO hits (ts) SELECT now() FROM generate_series(0, 1000)"),
        ("GET", "/data/", BY_PAGE.format(1)),
        ("GET", "/data/", "VACUUM FULL"),
    ],
)
def test_a_refusal_is_named_and_is_certain(skein, proxy, loaded, method, folder, sql):
    server = skein.start("serve")
    server.ask("INSERT INTO hits (ts, post_pagename) VALUES ('2024-03-01', 'c')")
    proxy.intercept = lambda request: (
        request.command == method and folder in request.path and DENIED
    )
    with pytest.raises(psycopg.errors.IoError, match=r"403 Forbidden: AccessDenied: No\.$"):
        server.ask(sql)
    proxy.intercept = lambda request: None
    assert server.ask(BY_PAGE.format(1)) == [*ALL, ("c", 1)]


def test_a_refusal_after_a_lost_reply_is_not_certain(skein, proxy):
    server, lost = skein.start("serve"), []
    server.ask("CREATE TABLE t (n int)")

    def lose_one_and_refuse_the_rest(request, reply):
        if "/log/" not in request.path:
            return reply
        lost.append(reply[0])
        return (500, [], b"") if len(lost) == 1 else DENIED

    proxy.alter = lose_one_and_refuse_the_rest
    with pytest.raises(psycopg.errors.StatementCompletionUnknown, match="AccessDenied"):
        server.ask("INSERT INTO t VALUES (1)")
    proxy.alter = lambda request, reply: reply
    assert server.ask("SELECT * FROM t") == [(1,)]


def test_vacuum_full_erases_from_every_disk_cache_of_the_machine(skein, tmp_path):
    fill = "CREATE TABLE {0} (name text); INSERT INTO {0} VALUES ('a'), ('secret_{0}')"
    other_store = skein.env["SKEIN_DATA"] + " too"
    skein.succeed("sql", "-c", f"{fill.format('u')}; VACUUM; TABLE u", SKEIN_DATA=other_store)
    server = skein.start("serve")
    server.ask(fill.format("t"))
    server.ask("VACUUM")
    server.ask("TABLE t")
    skein.succeed("sql", "-c", "TABLE t")

    def folders_with(text):
        parts = (tmp_path / "cache").glob("*/*.part")
        return {part.parent.name for part in parts if text in part.read_bytes()}

    assert folders_with(b"secret_t") == {"parts-1", "parts-2"}
    assert not any(path.stat().st_mode & 0o077 for path in (tmp_path / "cache").rglob("*"))
    server.ask("DELETE FROM t WHERE name <> 'a'")
    server.ask("VACUUM FULL")
    assert not folders_with(b"secret_t") and folders_with(b"secret_u")


def test_a_store_that_ignores_conditions_is_read_but_not_written(skein, proxy, loaded):
    proxy.alter = lambda _, reply: (200, [("ETag", '"0"')], b"") if reply[0] == 412 else reply
    done = skein.run("sql", "-c", "INSERT INTO hits (ts) VALUES (now())")
    assert done.returncode == 1 and "created twice" in done.stderr
    assert skein.start("serve").ask(BY_PAGE.format(1)) == ALL


def test_workers_read_the_bucket_for_the_front_end(skein, proxy, loaded):
    workers = ",".join(f"127.0.0.1:{skein.start('worker').port}" for _ in range(2))
    with skein.start("serve", "--workers", workers).connect() as connection:
        connection.execute("SET skein.distribute = always")
        assert connection.execute(BY_PAGE.format(1)).fetchall() == ALL
        slid, requests = proxy.during(lambda: connection.execute(BY_PAGE.format(2)).fetchall())
    assert slid == [("a", 18), ("b", 9)] and len(requests) == 1


@pytest.mark.parametrize(
    ("wrong", "named"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong-secret"}, "SignatureDoesNotMatch"),
        ({"SKEIN_DATA": "s3://missing/store"}, "NoSuchBucket"),
        ({"AWS_ACCESS_KEY_ID": f"{KEY}\n"}, "AWS_ACCESS_KEY_ID has"),
        ({"AWS_SESSION_TOKEN": "wrong-secret\r"}, "AWS_SESSION_TOKEN has"),
        ({"AWS_REGION": "eu-west-1\n"}, "AWS_REGION or"),
        ({"AWS_ENDPOINT_URL": "127.0.0.1:9000"}, "AWS_ENDPOINT_URL is not"),
        ({"AWS_ENDPOINT_URL_S3": "http://127.0.0.1:9000 "}, "AWS_ENDPOINT_URL_S3 is not"),
    ],
)
@pytest.mark.parametrize("command", [["sql", "-c", "SELECT 1"], ["worker"]])
def test_a_wrong_variable_is_named(skein, command, wrong, named):
    done = skein.run(*command, **wrong)
    assert done.returncode == 1 and named in done.stderr and "wrong-secret" not in done.stderr
