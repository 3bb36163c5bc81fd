"""A store in a bucket, reached through a proxy that notes each request and can misbehave."""

import json
import threading

import psycopg
import pytest
from azure.storage.blob import generate_container_sas
from conftest import ALL, BY_PAGE, DAYS, Skein
from proxy import DENIED, Proxy, Relay, Reply
from remotes import ACCOUNT, ACCOUNT_KEY, KEY, Minio

pytestmark = pytest.mark.usefixtures("proxy", "store")
in_s3_and_azure = pytest.mark.parametrize("remote", ["s3", "azure"], indirect=True)
in_azure = pytest.mark.parametrize("remote", ["azure"], indirect=True)


def segments_in(requests):
    return [path for _, path in requests if "/data/" in path]


@in_s3_and_azure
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


@in_s3_and_azure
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
    assert lost in ([200], [201])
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
    ("method", "part", "sql"),
    [
        ("PUT", "/log/", "INSERT INTO hits (ts) VALUES (now())"),
        ("PUT", "/data/", "INSERT INTO hits (ts) SELECT now() FROM generate_series(0, 1000)"),
        ("GET", "/data/", BY_PAGE.format(1)),
        ("GET", "/data/", "VACUUM FULL"),
    ],
)
def test_a_refusal_is_named_and_is_certain(skein, proxy, loaded, capfd, method, part, sql):
    server = skein.start("serve")
    server.ask("INSERT INTO hits (ts, post_pagename) VALUES ('2024-03-01', 'c')")
    proxy.intercept = lambda request: request.command == method and part in request.path and DENIED
    with pytest.raises(psycopg.errors.IoError, match=r"403 Forbidden: AccessDenied: No\.$"):
        server.ask(sql)
    assert "<Key>" not in capfd.readouterr().err
    proxy.intercept = lambda request: None
    assert server.ask(BY_PAGE.format(1)) == [*ALL, ("c", 1)]


@in_s3_and_azure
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


@in_azure
@pytest.mark.parametrize(
    ("wrong", "named"),
    [
        ({"AZURE_STORAGE_ACCOUNT_KEY": "wrongsecret0"}, "Authorization"),
        ({"AZURE_STORAGE_ACCOUNT_KEY": "wrongsecret\n"}, "AZURE_STORAGE_ACCOUNT_KEY has"),
        ({"AZURE_STORAGE_ACCOUNT_NAME": "an account"}, "AZURE_STORAGE_ACCOUNT_NAME is not"),
        ({"AZURE_STORAGE_ENDPOINT": "http://a:wrongsecret@127.0.0.1"}, "_ENDPOINT is not"),
        ({"SKEIN_DATA": "az://missing/store"}, "ContainerNotFound"),
        ({"SKEIN_DATA": "az://bucket/store?sv=1&sig=wrongsecret"}, "environment variables"),
    ],
)
def test_a_wrong_variable_of_azure_is_named(
    skein: Skein, wrong: dict[str, str], named: str
) -> None:
    done = skein.run("sql", "-c", "SELECT 1", **wrong)
    assert done.returncode in (1, 2) and named in done.stderr and "wrongsecret" not in done.stderr


@in_azure
def test_a_shared_access_signature_works_and_is_never_shown(skein: Skein, proxy: Proxy) -> None:
    token = generate_container_sas(
        ACCOUNT, "bucket", ACCOUNT_KEY, permission="racwdl", expiry="2100-01-01T00:00:00Z"
    )
    del skein.env["AZURE_STORAGE_ACCOUNT_KEY"]
    skein.env |= {"AZURE_STORAGE_SAS_TOKEN": token, "SKEIN_LOG": "debug"}
    skein.succeed("sql", "-c", "CREATE TABLE t AS SELECT 1 AS n")
    for method in "GET", "PUT", "POST":
        proxy.intercept = lambda request, method=method: request.command == method and DENIED
        shown = skein.run("sql", "-c", "INSERT INTO t VALUES (2); VACUUM FULL").stderr
        assert "AccessDenied" in shown and "sig=" not in shown


def test_googles_client_commits_with_a_precondition(
    skein: Skein, remote: Minio, proxy: Proxy, store: str
) -> None:
    """MinIO stands in for Google's XML API, which differs in one header and has no emulator."""
    resources = ["arn:aws:s3:::bucket", f"arn:aws:s3:::bucket/{store}/*"]
    rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": resources}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
    remote.client.put_bucket_policy(Bucket="bucket", Policy=policy)

    def translate(request: Relay) -> Reply | None:
        del request.headers["Authorization"]
        if request.headers["x-goog-if-generation-match"] == "0":
            request.headers["If-None-Match"] = "*"

    proxy.intercept = translate
    key = dict.fromkeys(["private_key", "private_key_id", "client_email"], "")
    skein.env |= {
        "SKEIN_DATA": f"gs://bucket/{store}",
        "GOOGLE_BASE_URL": f"http://127.0.0.1:{proxy.server_port}",
        "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(key | {"disable_oauth": True}),
    }
    skein.succeed("sql", "-c", "CREATE TABLE t AS SELECT 1 AS n; VACUUM")
    assert skein.start("serve").ask("TABLE t") == [(1,)]
    shown = skein.run("check", GOOGLE_SERVICE_ACCOUNT_KEY='"wrongsecret"').stderr
    assert "GOOGLE_SERVICE_ACCOUNT_KEY is not" in shown and "wrongsecret" not in shown
