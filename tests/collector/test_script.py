import functools
import http.server
import shutil
import threading

import pytest
from playwright.sync_api import sync_playwright
from serving import wait_for

CHROME = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/140.0.0.0 Safari/537.36"
BODY = """
    <a href="/mugs.html">mugs</a> <a href="/app.html">app</a>
    <button id="route" onclick="history.pushState(0, '', '/cart'); history.replaceState(0, '', '?n=2')">cart</button>
    <button id="buy" onclick="skein.track('Buy', {revenue: 12.5, size: 'L'})">buy</button>
"""


@pytest.fixture
def site(skein, tmp_path):
    (tmp_path / "site").mkdir()
    for name in ["index", "mugs", "app"]:
        (tmp_path / f"site/{name}.html").write_text(f"<!doctype html>{skein.tag}{BODY}")
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), files) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def browser():
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[offline])


def test_a_visit_of_several_pages_goes_on_across_a_restart(skein, site, browser):
    def stored(count):
        wait_for(lambda: skein.rows("SELECT count(*) FROM hits") == [(count,)])

    page = browser.new_page(user_agent=CHROME)
    page.goto(f"{site}/?utm_campaign=spring&token=secret", referer="http://news.example.org/a")
    stored(1)
    page.click("text=mugs")
    stored(2)
    skein.kill()
    skein.start()
    page.click("text=app")
    stored(3)
    skein.kill()
    page.click("#route")
    page.click("#buy")
    skein.start()
    stored(5)
    page.go_back()
    stored(6)
    browser.new_page().goto(site)
    stored(7)

    totals = "SELECT sum(pageviews), sum(bounces), sum(orders), sum(revenue) FROM traffic"
    assert skein.rows(totals) == [(5, 0, 1, 12.5)]
    assert skein.rows("SELECT hits, entry_page, exit_page FROM visits") == [(6, "/", "/app.html")]
    assert skein.rows("SELECT page, previous_page FROM top_pages_by_previous_top_pages") == [
        ("/app.html", "/cart"),
        ("/app.html", "/mugs.html"),
        ("/cart", "/app.html"),
        ("/mugs.html", "/"),
    ]
    assert skein.rows("SELECT campaign, source FROM top_campaigns") == [("spring", "example.org")]
    assert skein.rows("SELECT count(*) FROM hits WHERE post_page_url LIKE '%secret%'") == [(0,)]
    assert page.context.storage_state() == {"cookies": [], "origins": []}
