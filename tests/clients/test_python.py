"""psycopg 3, psycopg2, asyncpg, SQLAlchemy with pandas, and psqlODBC. `run` starts the server."""

import asyncio
import datetime as dt
import os
import threading
import uuid
from decimal import Decimal

import asyncpg
import pandas as pd
import psycopg
import psycopg2
import pyodbc
import pytest
import sqlalchemy as sa

ENDLESS = "SELECT sum(n % 7) FROM generate_series(1, 100000000000000) AS n"
TOKYO = dt.timezone(dt.timedelta(hours=9))
SECOND_ORDER = dt.datetime(2024, 3, 10, 11, 15, 0, 250000, TOKYO)

VALUES = {
    "bool": True,
    "int2": -7,
    "int8": 2**63 - 1,
    "float8": 0.1,
    "numeric": Decimal("-1234567890123456789012345678901.0005"),
    "text": "it's \\ é",
    "bytea": b"\x00\xff",
    "date": dt.date(1, 1, 1),
    "time": dt.time(7, 5, 0, 250),
    "timestamp": dt.datetime(9999, 12, 31, 23, 59, 59),
    "timestamptz": SECOND_ORDER,
    "interval": dt.timedelta(days=-1, seconds=5.5),
    "uuid": uuid.UUID(int=7),
    "text[]": ["a b", None, '"'],
    "int4[]": [1, None],
}


@pytest.fixture
def connection():
    with psycopg.connect() as connection:
        yield connection
        connection.rollback()


@pytest.mark.parametrize("mode", ["t", "b"])
@pytest.mark.parametrize("name", VALUES)
def test_psycopg_values_come_back(connection, name, mode):
    cursor = connection.execute(f"SELECT %{mode}::{name}", [VALUES[name]], binary=mode == "b")
    assert cursor.fetchone() == (VALUES[name],)


def test_psycopg_prepares_and_recovers_after_a_rollback(connection):
    sql = "SELECT count(*) FROM shop.orders WHERE ts >= %s - %s AND item = ANY(%s) LIMIT %s"
    parameters = [SECOND_ORDER, dt.timedelta(hours=1), ["tea", "café"], 1]
    for _ in range(2):
        for _ in range(7):
            assert connection.execute(sql, parameters).fetchone() == (2,)
        with pytest.raises(psycopg.errors.DivisionByZero), connection.transaction():
            connection.execute("SELECT 1 / 0")
        connection.rollback()


def test_psycopg_named_cursor(connection):
    with connection.cursor("orders") as cursor:
        cursor.execute("SELECT id, price FROM shop.orders WHERE id >= %s ORDER BY id", [1])
        assert (cursor.description[1].precision, cursor.description[1].scale) == (8, 2)
        assert cursor.fetchmany(2) == [(1, Decimal("10.50")), (2, Decimal("0.10"))]
        assert cursor.fetchall() == [(3, None)]


def test_psycopg_pipeline_and_copy(connection):
    cursor = connection.cursor()
    insert = "INSERT INTO shop.orders (id, ts) VALUES (%s, %s)"
    cursor.executemany(insert, [(n, SECOND_ORDER) for n in range(10, 20)])
    with cursor.copy("COPY shop.orders (id, ts) FROM STDIN (FORMAT binary)") as copy:
        copy.set_types(["int8", "timestamptz"])
        copy.write_row((20, SECOND_ORDER))
    with cursor.copy(
        "COPY (SELECT sum(id) FROM shop.orders WHERE id >= %s) TO STDOUT", [10]
    ) as copy:
        assert list(copy.rows()) == [("165",)]


def test_psycopg_cancels(connection):
    done = threading.Event()

    def cancel():
        while not done.wait(0.2):
            connection.cancel_safe()

    canceller = threading.Thread(target=cancel)
    canceller.start()
    with pytest.raises(psycopg.errors.QueryCanceled):
        connection.execute(ENDLESS)
    done.set()
    canceller.join()


def test_logins():
    with psycopg.connect(user="reader", password="reader", sslnegotiation="direct") as reader:
        assert reader.pgconn.ssl_in_use
        assert reader.execute("SELECT count(*) FROM shop.sales").fetchone() == (2,)
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            reader.execute("SELECT * FROM shop.orders")
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(password="wrong")


def test_psycopg2():
    connection = psycopg2.connect("")
    with connection.cursor() as cursor:
        cursor.execute("SELECT item, tags FROM shop.orders WHERE ts < %s", [SECOND_ORDER])
        assert cursor.fetchall() == [("tea", {"gift": True})]
    connection.close()


def test_asyncpg():
    async def use(connection):
        for name, value in VALUES.items():
            assert await connection.fetchval(f"SELECT $1::{name}", value) == value
        sql = "SELECT id FROM shop.orders WHERE item = ANY($1) ORDER BY id LIMIT $2"
        assert [row["id"] for row in await connection.fetch(sql, ["tea"], 5)] == [1, 3]
        transaction = connection.transaction()
        await transaction.start()
        await connection.copy_records_to_table(
            "orders", schema_name="shop", columns=["id", "ts"], records=[(4, SECOND_ORDER)]
        )
        cursor = await connection.cursor(sql, ["tea"], 5)
        await cursor.forward(1)
        assert [row["id"] for row in await cursor.fetch(5)] == [3, 4]
        await transaction.rollback()
        with pytest.raises(TimeoutError):
            await connection.fetch(ENDLESS, timeout=0.2)

    async def pooled():
        async with asyncpg.create_pool(min_size=1, max_size=1) as pool:
            for _ in range(2):
                async with pool.acquire() as connection:
                    await use(connection)

    asyncio.run(pooled())


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_sqlalchemy_and_pandas(driver):
    engine = sa.create_engine(f"postgresql+{driver}://")
    inspector = sa.inspect(engine)
    assert "shop" in inspector.get_schema_names()
    assert "top_pages" in inspector.get_view_names("analytics")
    assert "sum(price)" in inspector.get_view_definition("sales", "shop")
    orders = sa.Table("orders", sa.MetaData(), schema="shop", autoload_with=engine)
    assert [str(column.type) for column in orders.c] == [
        "BIGINT",
        "TIMESTAMP",
        "VARCHAR(20)",
        "NUMERIC(8, 2)",
        "JSONB",
    ]
    assert [column.name for column in orders.primary_key] == ["id", "ts"]
    assert (orders.comment, orders.c.price.comment) == ("One row an order", "With tax")

    frame = pd.read_sql(sa.select(orders.c.id, orders.c.ts, orders.c.item).order_by("id"), engine)
    assert frame.ts[1] == SECOND_ORDER
    frame.to_sql("frame", engine, index=False)
    pd.testing.assert_frame_equal(
        pd.read_sql_table("frame", engine).sort_values("id", ignore_index=True), frame
    )
    sa.Table("frame", sa.MetaData()).drop(engine)
    engine.dispose()


def test_odbc_in_cursor_mode():
    login = "Server={PGHOST};Port={PGPORT};Database={PGDATABASE};Uid={PGUSER};Pwd={PGPASSWORD}"
    settings = "Driver=PostgreSQL Unicode;SSLmode=verify-full;UseDeclareFetch=1;Fetch=2;"
    connection = pyodbc.connect(settings + login.format(**os.environ))
    cursor = connection.cursor()
    rows = cursor.execute("SELECT item FROM shop.orders WHERE id > ? ORDER BY id", 0).fetchall()
    assert [row.item for row in rows] == ["tea", "café", "tea"]
    assert [row.table_name for row in cursor.tables(schema="shop")] == ["orders", "sales"]
    assert [row.column_name for row in cursor.columns("sales", schema="shop")] == ["item", "total"]
    connection.close()
