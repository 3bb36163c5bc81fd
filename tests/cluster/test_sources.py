"""Files in buckets and in HDFS, for `skein load`, `read_file` and `COPY`."""

import gzip
import io
import os
import random
import subprocess
import tarfile
import time
import zipfile
from pathlib import Path

import hdfs_native
import psycopg
import pytest
from conftest import Skein
from proxy import DENIED, Proxy, Relay, Reply
from remotes import SERVERS, Hdfs, Remote

everywhere = pytest.mark.parametrize("remote", SERVERS, indirect=True)


def zipped(files: dict[str, bytes]) -> bytes:
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def tarred(files: dict[str, bytes]) -> bytes:
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def put_all(remote: Remote, folder: str, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        remote.put(f"{folder}/{name}", content)


def answer(skein: Skein, sql: str) -> list[str]:
    return skein.succeed("sql", "--csv", "-c", sql).splitlines()[1:]


TREE = {
    "in/a b+%41.csv": b"n\n1\n",
    "in/b.csv.gz": gzip.compress(b"n\n2\n"),
    "in/c.zip": zipped({"x/c.csv": b"n\n4\n"}),
    "in/day=2024-03-01/d.csv": b"n\n8\n",
    "in/day=2024-03-02/deep/e.csv": b"n\n16\n",
    "in/.hidden.csv": b"n\n32\n",
    "in/_temporary/f.csv": b"n\n64\n",
    "in/_SUCCESS": b"",
    "in/empty.csv": b"",
    "in/notes.jsonl": b'{"n": 128}\n',
    "in/store/log/00000000000000000001.jsonl": b"{}",
    "in/store/data/g.csv": b"n\n256\n",
    "in2/h.csv": b"n\n512\n",
    "bare/json": b'{"n": 1024}\n',
    "lake/_delta_log/0.json": b"{}",
    "lake/day=1/i.parquet": b"PAR1",
    "bad/cut.csv.gz": gzip.compress(b"n\n1\n" * 100)[:-9],
    "bad/short.parquet": b"PAR1",
    "bad/long.parquet": b"PAR1\xff\xff\xff\x7fPAR1",
}
PATHS = ["in", "in/", "in/b.csv.gz", "in/a b+%41.csv", "in/day=2024-03-02/deep", "bare"]
PATHS += ["in/*.csv*", "in/?.zip", "in/[ab]*", "in/day=*", "in/day=*/*.csv", "in*"]
PATHS += ["in/**/e.csv", "in/**/[de].csv", "in/*.tsv", "in/[", "in/none", "in/empty.csv"]
PATHS += ["in/store", "in/store/data", "lake", "lake/day=1", "lake/*/*.parquet"]
PATHS += ["bad/cut.csv.gz", "bad/short.parquet", "bad/long.parquet"]


@everywhere
def test_a_url_reads_as_a_local_path_does(
    skein: Skein, remote: Remote, folder: str, tmp_path: Path
) -> None:
    put_all(remote, folder, TREE)
    for name, content in TREE.items():
        (tmp_path / "files" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "files" / name).write_bytes(content)
    local, url = str(tmp_path / "files"), f"{remote.root}/{folder}"
    server = skein.start("serve", SKEIN_ALLOW_PATH=f"{url}:{local}")

    def read(root: str, path: str) -> object:
        try:
            return server.ask(f"SELECT * FROM read_file('{root}/{path}')")
        except psycopg.Error as error:
            return error.sqlstate, str(error).splitlines()[0].replace(root, "")

    for path in PATHS:
        assert read(url, path) == read(local, path), path
    assert server.ask(f"SELECT sum(n), count(day) FROM read_file('{url}/in')") == [(31, 2)]
    assert "Delta Lake" in str(read(url, "lake/day=1"))


@everywhere
def test_a_load_knows_what_it_has_had(skein: Skein, remote: Remote, folder: str) -> None:
    url, total = f"{remote.root}/{folder}", "SELECT sum(n) FROM t"
    put_all(remote, folder, {"a.csv": b"n\n1\n", "b.csv.gz": gzip.compress(b"n\n2\n")})
    skein.succeed("load", "t", f"{url}/*.csv")
    skein.succeed("load", "t", url)
    assert answer(skein, total) == ["3"]
    remote.put(f"{folder}/a.csv", b"n\n1\n4\n")
    skein.succeed("load", "t", url)
    assert answer(skein, total) == ["7"]

    remote.delete(f"{folder}/a.csv")
    remote.put(f"{folder}/moved.csv", b"n\n1\n4\n")
    skein.succeed("load", "t", url)
    remote.put(f"{folder}/moved.csv", b"n\n8\n")
    assert "moved.csv: has changed since" in skein.run("load", "t", url).stderr
    skein.succeed("load", "t", "--replace", url)
    assert answer(skein, total) == ["10"]


@everywhere
def test_a_follower_takes_each_delivery_once(skein: Skein, remote: Remote, folder: str) -> None:
    def deliver(day: int, hits: int) -> None:
        row = f"{1709251200 + (day - 1) * 86400}\t1\t{{}}\thome\n"
        rows = "".join(row.format(visitor) for visitor in range(hits)).encode()
        headers = b"hit_time_gmt\tpost_visid_high\tpost_visid_low\tpost_pagename\n"
        lookups = tarred({"column_headers.tsv": headers})
        remote.put(f"{folder}/2024/shop_2024-03-0{day}-lookup_data.tar.gz", lookups)
        remote.put(f"{folder}/2024/01-shop_2024-03-0{day}.tsv.gz", gzip.compress(rows))

    def follow() -> subprocess.Popen[bytes]:
        arguments = "load", "hits", "--follow", "--settle", "0.2", f"{remote.root}/{folder}"
        skein.started.append(subprocess.Popen([os.environ["SKEIN"], *arguments], env=skein.env))
        return skein.started[-1]

    def await_hits(count: int) -> None:
        deadline = time.monotonic() + 60
        while (found := server.ask("SELECT count(*) FROM hits")) != [(count,)]:
            assert time.monotonic() < deadline and follower.poll() is None, found
            time.sleep(0.1)

    server, follower = skein.start("serve"), follow()
    deliver(1, 3)
    await_hits(3)
    deliver(2, 10)
    await_hits(13)
    follower.kill()
    follower = follow()
    deliver(1, 100)
    await_hits(110)


@pytest.mark.parametrize("remote", ["hdfs"], indirect=True)
def test_an_open_file_is_loaded_once_it_is_closed(skein: Skein, remote: Hdfs, folder: str) -> None:
    skein.succeed("sql", "-c", "CREATE TABLE t (n bigint)")
    url, rows = f"{remote.root}/{folder}", 200_000
    small_blocks = hdfs_native.WriteOptions(block_size=1 << 20)
    with remote.client.create(f"/{folder}/a.csv", small_blocks) as file:
        # The first block ends inside a number.
        file.write(b"n\n" + b"123456789\n" * rows)
        assert "a.csv: " in (refused := skein.run("load", "t", f"{url}/a.csv").stderr)
        assert "still open for writing" in refused
        command = [os.environ["SKEIN"], "load", "t", "--follow", "--settle", "0.05", url]
        follower = subprocess.Popen(command, env=skein.env, stderr=subprocess.PIPE, text=True)
        skein.started.append(follower)
        assert any("still open for writing" in line for line in follower.stderr)
    deadline = time.monotonic() + 60
    while (found := answer(skein, "SELECT count(*), min(n) FROM t")) != [f"{rows},123456789"]:
        assert found == ["0,"] and time.monotonic() < deadline, found


@pytest.mark.parametrize("remote", ["hdfs"], indirect=True)
@pytest.mark.parametrize("suffix", [".csv", ""])
def test_an_open_file_without_a_full_block_is_not_taken_for_empty(
    skein: Skein, remote: Hdfs, folder: str, suffix: str
) -> None:
    url = f"{remote.root}/{folder}"
    remote.put(f"{folder}/part-0{suffix}", b"n,m\n1,0\n")
    total = f"SELECT sum(n) FROM read_file('{url}')"
    with remote.client.create(f"/{folder}/part-1{suffix}") as file:
        file.write(b"n,m\n2,0\n")
        for command in ("load", "t", url), ("sql", "-c", total):
            assert f"part-1{suffix}: " in (refused := skein.run(*command).stderr)
            assert "still open for writing" in refused
    assert answer(skein, total) == ["3"]


@everywhere
def test_copy_writes_and_reads_back(skein: Skein, remote: Remote, folder: str) -> None:
    url = f"{remote.root}/{folder}"
    server = skein.start("serve", "--allow-path", url)
    server.ask("CREATE TABLE t AS SELECT n, '/' || n % 3 AS page FROM generate_series(1, 9) g(n)")
    server.ask("CREATE TABLE u AS SELECT * FROM t WHERE false")
    by_page = "(FORMAT parquet, PARTITION_BY page"
    for name, options in ("t.csv.gz", ""), ("t.parquet", ""), ("t", ""), ("by", by_page + ")"):
        server.ask(f"COPY t TO '{url}/{name}' {options}")
        server.ask(f"TRUNCATE u; COPY u FROM '{url}/{name}'")
        assert server.ask("TABLE u ORDER BY n") == server.ask("TABLE t ORDER BY n")
    assert gzip.decompress(remote.get(f"{folder}/t.csv.gz")).startswith(b"n,page\n1,/1\n")

    before = remote.files(folder), remote.get(f"{folder}/t")
    for sql, error in [
        (f"COPY t TO '{url}/by' {by_page})", psycopg.errors.DuplicateFile),
        (f"COPY t TO '{url}' {by_page}, OVERWRITE)", psycopg.errors.DuplicateFile),
        (f"COPY t TO '{url}/by'", psycopg.errors.WrongObjectType),
        (f"COPY t TO '{url}'", psycopg.errors.WrongObjectType),
        (f"COPY (SELECT 1 / (9 - n) FROM t) TO '{url}/t'", psycopg.errors.DivisionByZero),
    ]:
        with pytest.raises(error):
            server.ask(sql)
    assert (remote.files(folder), remote.get(f"{folder}/t")) == before
    server.ask(f"COPY (SELECT * FROM t WHERE n = 1) TO '{url}/by' {by_page}, OVERWRITE)")
    assert remote.files(f"{folder}/by") == [f"{folder}/by/page=%2F1/data.parquet"]


@everywhere
def test_a_large_file_goes_in_parts(skein: Skein, remote: Remote, folder: str) -> None:
    url, chance = f"{remote.root}/{folder}", random.Random(1)
    text = "n,noise\n" + "".join(f"{n},x{chance.randbytes(500).hex()}\n" for n in range(20_000))
    remote.put(f"{folder}/in.csv", text.encode())
    skein.succeed(
        "sql",
        "-c",
        f"COPY (SELECT * FROM read_file('{url}/in.csv')) TO '{url}/a.parquet' (COMPRESSION none);"
        f"COPY (SELECT * FROM read_file('{url}/a.parquet')) TO '{url}/out.csv'",
    )
    assert remote.get(f"{folder}/out.csv") == text.encode()


def test_a_query_downloads_only_its_columns_of_parquet(
    skein: Skein, remote: Remote, proxy: Proxy, folder: str
) -> None:
    url, sizes = f"{remote.root}/{folder}/t.parquet", []
    rows = "SELECT n, repeat(md5(n::text), 30) AS wide FROM generate_series(1, 10000) g(n)"
    skein.succeed("sql", "-c", f"COPY ({rows}) TO '{url}' (COMPRESSION none)")
    proxy.alter = lambda request, reply: sizes.append(len(reply[2])) or reply
    assert answer(skein, f"SELECT sum(n) FROM read_file('{url}')") == ["50005000"]
    assert sum(sizes) < len(remote.get(f"{folder}/t.parquet")) / 20


def test_a_server_reaches_only_the_allowed_prefixes(
    skein: Skein, remote: Remote, proxy: Proxy, folder: str
) -> None:
    put_all(remote, folder, {name: b"n\n1\n" for name in ("open/a.csv", "opener/a.csv", "a.csv")})
    url = f"{remote.root}/{folder}"
    server = skein.start("serve", "--allow-path", f"{url}/open")
    server.ask("CREATE TABLE t (n int); CREATE ROLE guest LOGIN")
    outside = [f"{url}/{path}" for path in ("a.csv", "opener/a.csv", "open*/a.csv", "open%2Fa.csv")]
    outside += [f"s3://other/{folder}/open/a.csv", f"hdfs://127.0.0.1:{proxy.server_port}/a.csv"]
    escapes = [f"{url}/open/{up}a.csv" for up in ("../", "%2e%2e/", "..%2F", "..\\", "*/../", "/")]
    proxy.requests.clear()
    for sql in "SELECT * FROM read_file('{}')", "COPY t FROM '{}'", "COPY t TO '{}'":
        for path in [*outside, "a.csv"]:
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                server.ask(sql.format(path))
        for path in escapes:
            with pytest.raises(psycopg.errors.InvalidParameterValue):
                server.ask(sql.format(path))
        with server.connect("guest") as guest, pytest.raises(psycopg.errors.InsufficientPrivilege):
            guest.execute(sql.format(f"{url}/open/a.csv"))
    assert not proxy.requests

    for path in "open", "open/*.csv", "open/a.csv":
        assert server.ask(f"SELECT * FROM read_file('{url}/{path}')") == [(1,)]
    assert all(f"{folder}/open/" in path.replace("%2F", "/") for _, path in proxy.requests)
    assert "NoSuchBucket" in skein.run("serve", "--allow-path", "s3://missing/open").stderr


def test_a_file_that_is_replaced_during_a_load_stops_it(
    skein: Skein, remote: Remote, proxy: Proxy, folder: str
) -> None:
    remote.put(f"{folder}/a.csv", b"n\n1\n")

    def replace_after_a_read(request: Relay, reply: Reply) -> Reply:
        if request.command == "GET" and request.path.endswith("a.csv"):
            remote.put(f"{folder}/a.csv", b"n\n2\n")
        return reply

    proxy.alter = replace_after_a_read
    done = skein.run("load", "t", f"{remote.root}/{folder}")
    assert done.returncode == 1 and "a.csv: changed while it was being read" in done.stderr


def test_a_failure_is_not_taken_for_absence_or_damage(
    skein: Skein, remote: Remote, proxy: Proxy, folder: str
) -> None:
    rows = "".join(f"{n},{random.random()}\n" for n in range(30_000))
    put_all(remote, folder, {"a.csv.gz": gzip.compress(f"n,x\n{rows}".encode())})
    failure = 400, [], b"<Error><Code>Broken</Code></Error>"
    for is_hit in (
        lambda request: "_delta_log" in request.path,
        lambda request: not request.headers.get("Range", "bytes=0-").startswith("bytes=0-"),
    ):
        proxy.intercept = lambda request, is_hit=is_hit: is_hit(request) and failure
        done = skein.run("load", "t", f"{remote.root}/{folder}")
        assert done.returncode == 1 and "400 Bad Request" in done.stderr


def test_an_export_that_fails_takes_its_files_back(
    skein: Skein, remote: Remote, proxy: Proxy, folder: str
) -> None:
    proxy.intercept = lambda request: request.command == "PUT" and "D7/" in request.path and DENIED
    rows = "SELECT n FROM generate_series(1, 9) g(n)"
    done = skein.run("sql", "-c", f"COPY ({rows}) TO '{remote.root}/{folder}' (PARTITION_BY n)")
    assert "AccessDenied" in done.stderr and not remote.files(folder)


def test_keys_that_may_not_list_read_a_named_file(
    skein: Skein, remote: Remote, proxy: Proxy, folder: str
) -> None:
    remote.put(f"{folder}/shop_2024-03-01.tsv", b"n\n1\n")
    proxy.intercept = lambda request: not request.path.endswith("01.tsv") and DENIED
    sql = f"SELECT * FROM read_file('{remote.root}/{folder}/shop_2024-03-01.tsv')"
    assert answer(skein, sql) == ["1"]
