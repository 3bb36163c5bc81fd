import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from serving import Skein

expect.set_options(timeout=120_000)

HOSTILE = """<img src=x onerror="window.pwned=1"><a href="/x">a</a> '); DROP TABLE hits; -- \\ &amp; #?%"""

# Three days of visits of one to four hits. Every seventh has no start time, as in Spindle's data.
HITS = """
INSERT INTO hits (
    ts, site, post_visid_high, post_visid_low, visit_num, visit_start_time_gmt, visit_page_num,
    post_pagename, post_page_url, visit_referrer, first_hit_referrer, user_agent, country_code,
    event_name, properties, post_purchaseid, post_product_list
)
SELECT timestamptz '2026-03-01 00:00+00' + v * interval '14 minutes' + n * interval '40 seconds',
    CASE WHEN v %% 10 = 0 THEN %(hostile)s ELSE 'shop' END, (v %% 90)::text, '0', v, nullif(v %% 7, 0), n,
    (ARRAY['/', '/mugs', '/cart', %(hostile)s, '=1+1'])[1 + (v * v + n) %% 5],
    CASE WHEN v %% 6 = 0 AND n = 1 THEN 'https://shop.example/?utm_medium=email&utm_campaign=%%3Cb%%3Espring' END,
    (ARRAY['https://www.google.com/', 'https://example.org/a'])[v %% 3], 'https://www.google.com/',
    CASE WHEN v %% 5 < 2 THEN 'Mozilla/5.0 (X11; Linux x86_64; rv:143.0) Gecko/20100101 Firefox/143.0' END,
    CASE WHEN n = 1 THEN (ARRAY['NZ', %(hostile)s])[v %% 11 %% 3] END,
    CASE WHEN n = 3 THEN %(hostile)s END, CASE WHEN n = 3 THEN jsonb_build_object(%(hostile)s::text, %(hostile)s::text) END,
    CASE WHEN n = 4 THEN v::text END, CASE WHEN n = 4 THEN ';mug;1;12.5' END
FROM generate_series(1, 300) v, generate_series(1, 4) n WHERE n <= 1 + v %% 4
"""

METRICS = """
INSERT INTO metrics
SELECT date_trunc('minute', now()) - i * interval '1 minute', 'job:load', jsonb_build_object('host', host, 'dc', 'x'), value
FROM generate_series(1, 90) i, (VALUES ('a', 1), (%(hostile)s, 5)) AS hosts (host, value)
"""


def fill(server):
    for statement in [HITS, METRICS]:
        server.db.execute(statement, {"hostile": HOSTILE})


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A server with hits and metrics, which no test changes."""
    with Skein(tmp_path_factory.mktemp("shop")) as server:
        fill(server)
        yield server


@pytest.fixture(scope="session")
def browser():
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[offline])


@pytest.fixture
def page(browser):
    """A tab, which fails its test if a script throws, breaks the policy or asks another host."""
    context = browser.new_context(locale="en-US", timezone_id="UTC")
    context.set_default_timeout(120_000)
    tab, faults = context.new_page(), []
    tab.on("pageerror", faults.append)
    tab.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    tab.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent.url))
    yield tab
    assert tab.evaluate("window.pwned") is None
    context.close()
    assert faults == []


def settled(page):
    """Waits until the screen for the present address has been drawn, with all its panels."""
    page.evaluate("new Promise(done => setTimeout(done, 50))")
    expect(page.locator("main[aria-busy=false]")).to_be_attached()
    expect(page.locator("[aria-busy=true]")).to_have_count(0)


def cells(table):
    return table.locator("tbody tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    )


def traces(panel):
    """What a chart was given to draw, by the names of its series."""
    chart = panel.locator(".chart:has(svg)")
    return chart.evaluate("at => Object.fromEntries(at.data.map(own => [own.name, own.y]))")
