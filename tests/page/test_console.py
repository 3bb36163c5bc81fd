import csv
import functools
import http.server
import threading
from pathlib import Path
from urllib.parse import urlencode

from conftest import HOSTILE, cells, settled, traces
from playwright.sync_api import expect
from serving import Skein, wait_for

MEMORY_LIMIT_MB = 300


def run(page, sql):
    page.get_by_role("textbox", name="SQL").fill(sql)
    page.keyboard.press("Control+Enter")
    settled(page)


def downloaded(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    with open(download.value.path(), newline="") as file:
        return list(csv.reader(file))


def test_a_query_is_completed_run_charted_downloaded_and_remembered(shop, page):
    page.goto(shop.url + "#console")
    expect(page.locator("summary", has_text="hits").first).to_contain_text("750 rows")
    expect(page.locator("summary", has_text="hits").first).to_contain_text("3 days")
    for start in ["SELECT page, count(post_pagen", ") FROM hi"]:
        page.keyboard.type(start)
        page.keyboard.press("Tab")
    page.keyboard.type(" GROUP BY 1 ORDER BY 1")
    sql = "SELECT page, count(post_pagename) FROM hits GROUP BY 1 ORDER BY 1"
    expect(page.get_by_role("textbox", name="SQL")).to_have_value(sql)
    page.keyboard.press("Control+Enter")
    settled(page)
    expected = [[name, str(count)] for name, count in shop.rows(sql)]
    assert cells(page.locator(".grid")) == expected
    assert downloaded(page)[1:] == [[name.replace("=1+", "'=1+"), n] for name, n in expected]
    page.get_by_role("button", name="Chart").click()
    assert traces(page.locator("main")) == {"count": [int(count) for _, count in expected]}
    expect(page.locator(".xtick", has_text="<img")).to_have_text(HOSTILE)
    assert page.locator("main img, .chart a").count() == 0

    page.get_by_role("button", name="Table").click()
    run(page, "SELECT 9007199254740993, 1.10, NULL")
    assert cells(page.locator(".grid")) == [["9007199254740993", "1.10", "NULL"]]
    run(page, "SELECT 'a password'")
    page.reload()
    expect(page.locator(".history .code")).to_have_text(
        ["SELECT 9007199254740993, 1.10, NULL", sql]
    )
    page.go_back()
    expect(page.get_by_role("textbox", name="SQL")).to_have_value(sql)


def test_the_hour_that_comes_twice_is_drawn_twice(shop, page):
    page.goto(shop.url + "#console?zone=Europe/London")
    hours = "SELECT timestamptz '2024-10-26 23:00Z' + n * interval '1 hour', n"
    run(page, f"{hours} FROM generate_series(0, 3) AS n")
    page.get_by_role("button", name="Chart").click()
    places = page.locator(".chart:has(svg)").evaluate("at => at.data[0].x")
    assert [place[11:16] for place in places] == ["00:00", "01:00", "02:00", "03:00"]
    expect(page.locator("main")).to_contain_text("all times are at UTC+01")


def test_enter_starts_a_line_and_a_draft_outlives_another_screen(shop, page):
    page.goto(shop.url + "#console")
    expect(page.locator("summary", has_text="hits").first).to_be_visible()
    draft = "SELECT count(*) AS c\nFROM hits h\nWHERE visit_num = 1\n"
    page.keyboard.type(draft)
    page.get_by_role("link", name="Metrics").click()
    settled(page)
    page.go_back()
    expect(page.get_by_role("textbox", name="SQL")).to_have_value(draft)


def test_an_error_is_marked_where_it_is(shop, page):
    page.goto(shop.url + "#console")
    run(page, "SELECT 1,\n  '😀😀😀', pge FROM hits")
    expect(page.get_by_role("alert")).to_contain_text('column "pge" does not exist')
    expect(page.locator("mark")).to_have_text("pge")
    run(page, "SELECT repeat('x', 99), 1 / (i - 9000) FROM generate_series(1, 9000) i")
    expect(page.get_by_role("alert")).to_contain_text("division by zero")


def test_cancel_stops_the_query_on_the_server(shop, page):
    sql = "SELECT sum(i % 7) FROM generate_series(1, 1000000000000) i"
    running = functools.partial(shop.rows, "SELECT 1 FROM pg_stat_activity WHERE query = %s", sql)
    page.goto(shop.url + "#console?" + urlencode({"sql": sql}))
    page.get_by_role("button", name="Run").click()
    wait_for(running)
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("status")).to_contain_text("Cancelled.")
    wait_for(lambda: not running())


def test_a_million_rows_are_paged_and_downloaded_within_the_memory_limit(tmp_path, page):
    with Skein(tmp_path, "--memory-limit", f"{MEMORY_LIMIT_MB}MB") as server:
        page.goto(server.url + "#console")
        run(page, "SELECT i, repeat('x', 400) FROM generate_series(1, 1000000) i")
        expect(page.get_by_role("status")).to_contain_text("The first 10,000 rows")
        page.get_by_role("button", name="Next").click()
        assert len(cells(page.locator(".grid"))) == 100
        assert len({row[0] for row in downloaded(page)[1:]}) == 1_000_000
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        assert int(status.split("VmHWM:")[1].split()[0]) < MEMORY_LIMIT_MB * 1000


def test_another_site_can_neither_run_sql_nor_frame_the_page(tmp_path, browser):
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with (
        Skein(tmp_path) as server,
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), files) as site,
    ):
        threading.Thread(target=site.serve_forever, daemon=True).start()
        address = server.url + "/#console?" + urlencode({"sql": "DROP TABLE hits"})
        (tmp_path / "index.html").write_text(f'<a href="{address}">go</a><iframe src="{address}">')
        page = browser.new_page()
        page.goto(f"http://127.0.0.1:{site.server_port}")
        expect(page.frame_locator("iframe").locator("header")).to_have_count(0)
        post = "url => fetch(url, {method: 'POST', mode: 'no-cors', body: '{\"sql\": \"DROP TABLE hits\"}'})"
        page.evaluate(post, server.url + "/sql")
        page.get_by_role("link").click()
        expect(page.get_by_role("textbox", name="SQL")).to_have_value("DROP TABLE hits")
        settled(page)
        assert server.rows("SELECT count(*) FROM hits") == [(0,)]
        page.close()
        site.shutdown()
