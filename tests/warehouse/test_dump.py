"""pg_dump of the whole store in store.sql, restored into PostgreSQL and into another skein."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from compare import ask, postgres, skein

PROGRAMS = Path("/usr/lib/postgresql/15/bin")
QUESTIONS = [
    "SELECT * FROM hits",
    "SELECT * FROM metrics",
    "SELECT * FROM shop.events ORDER BY id",
    "SELECT * FROM shop.all_sites, shop.domains, shop.site_count() ORDER BY id, name",
    "SELECT * FROM shop.by_site ORDER BY 1",
    "SELECT indexdef FROM pg_indexes WHERE schemaname = 'shop' ORDER BY indexname",
    "SELECT col_description('shop.places'::regclass, 2)",
    "SET ROLE customer; SELECT id FROM shop.events",
    "RESET ROLE; INSERT INTO shop.events (ts) VALUES ('2024-03-03') RETURNING id, ticket",
    "SET ROLE skein; CREATE TABLE shop.later AS SELECT 1; SET ROLE customer; TABLE shop.later",
]


def run(program, connection, *arguments):
    url = f"postgresql://{connection.info.user}@127.0.0.1:{connection.info.port}"
    command = [PROGRAMS / program, "-d", url, *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def assert_same_answers(source, copy):
    for sql in QUESTIONS:
        expected, found = ask(source, sql), ask(copy, sql)
        assert expected.rows, f"{sql}: {expected}"
        assert found.rows == expected.rows, f"{sql}: {found}"


@pytest.fixture
def store(db):
    db.execute("CREATE ROLE customer")
    db.execute(Path(__file__).with_name("store.sql").read_text())
    return db


def test_into_postgresql(store, tmp_path):
    run("pg_dump", store, "--format=directory", "--jobs=2", f"--file={tmp_path}/dump")
    with tempfile.TemporaryDirectory() as folder, postgres(PROGRAMS, Path(folder)) as copy:
        copy.execute("CREATE ROLE skein SUPERUSER; CREATE ROLE customer; SET TIME ZONE 'UTC'")
        run("pg_restore", copy, "--exit-on-error", tmp_path / "dump")
        assert_same_answers(store, copy)


def test_into_skein(store, tmp_path):
    (tmp_path / "dump.sql").write_bytes(run("pg_dump", store))
    with skein(os.environ["SKEIN"], tmp_path / "copy") as copy:
        copy.execute("CREATE ROLE customer")
        run("psql", copy, "-X", "--set=ON_ERROR_STOP=1", f"--file={tmp_path}/dump.sql")
        days = "SELECT table_name, day, rows FROM skein.partitions WHERE day IS NOT NULL"
        assert ask(copy, days).rows == ask(store, days).rows
        assert_same_answers(store, copy)
        assert ask(copy, "RESET ROLE; SELECT page FROM top_pages").rows == [("home",)]
