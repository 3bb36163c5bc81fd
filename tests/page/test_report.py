from decimal import Decimal

import pytest
from conftest import HOSTILE, cells, fill, settled, traces
from playwright.sync_api import expect
from serving import Skein

DAY = "#report?range=custom&from=2026-03-02&to=2026-03-02"
VISIT = "(post_visid_high, visit_num)"
IN_DAY = "ts >= '2026-03-02' AND ts < '2026-03-03'"


def panel(page, title):
    return page.get_by_role("region", name=title, exact=True)


def shown(rows):
    def text(value):
        return f"{value:,.2f}" if isinstance(value, Decimal) else str(value)

    return [[text(value) for value in row] for row in rows]


def assert_figures(page, server, condition, *parameters):
    """Compares the page with plain SQL on the hits that pass, which uses no named query."""

    def rows(select, rest=""):
        return server.rows(f"SELECT {select} FROM hits WHERE {condition} {rest}", *parameters)

    settled(page)
    expect(page.get_by_role("alert")).to_have_count(0)
    visits = "count(DISTINCT visit_num)"
    totals = f"count(DISTINCT post_visid_high), {visits}, count(page), coalesce(sum(revenue), 0)"
    assert [page.locator("a.figure strong").all_text_contents()] == shown(rows(totals))
    assert cells(panel(page, "Top pages")) == shown(
        rows("page, count(*)", "GROUP BY 1 ORDER BY 2 DESC, 1")
    )
    assert cells(panel(page, "Browsers")) == shown(
        rows(f"browser, {visits}", "GROUP BY 1 ORDER BY 2 DESC, 1")
    )
    hours = rows(
        "count(DISTINCT post_visid_high)", "GROUP BY date_trunc('hour', ts) ORDER BY min(ts)"
    )
    assert traces(panel(page, "Visitors by hour")) == {"visitors": [count for (count,) in hours]}


def test_the_figures_are_those_of_sql(shop, page):
    page.goto(shop.url + DAY)
    assert_figures(page, shop, IN_DAY)
    day = "('2026-03-02', '2026-03-03')"
    for title, sql in {
        "Channels": f"SELECT * FROM top_channels{day}",
        "Sources": "SELECT coalesce(source, 'Direct'), sum(visits)::int, sum(revenue)"
        f" FROM top_sources{day} GROUP BY source ORDER BY 2 DESC, source",
        "Campaigns": f"SELECT campaign, sum(visits)::int, sum(revenue) FROM top_campaigns{day} GROUP BY 1",
        "Referring domains": f"SELECT * FROM top_referring_domains{day}",
        "Entry pages": f"SELECT * FROM top_entry_pages{day}",
        "Exit pages": f"SELECT * FROM top_exit_pages{day}",
        "Top events": f"SELECT * FROM top_events{day}",
        "Event properties": f"SELECT * FROM top_event_properties{day}",
    }.items():
        assert cells(panel(page, title)) == shown(shop.rows(sql)) != [], title

    [(now, before)] = shop.rows(
        f"SELECT count(*) FILTER (WHERE {IN_DAY}), count(*) FILTER (WHERE day = '2026-03-01') FROM hits"
    )
    views = page.locator(".figure", has_text="Page views")
    expect(views.locator("small")).to_have_text(f"{now / before - 1:+.1%} from {before}")
    expect(panel(page, "Top pages").locator(".took")).to_contain_text("s")


@pytest.mark.parametrize(
    ("title", "name", "hit", "parameters"),
    [
        ("Top pages", HOSTILE, "page = %s", [HOSTILE]),
        ("Entry pages", "/mugs", "page = '/mugs' AND visit_page_num = 1", []),
        ("Exit pages", "/cart", "page = '/cart' AND visit_page_num = 1 + visit_num % 4", []),
        ("Top events", HOSTILE, "event_name IS NOT NULL", []),
        ("Sources", "Direct", "visit_referrer IS NULL", []),
        ("Channels", "Email", "post_page_url IS NOT NULL", []),
        ("Campaigns", "<b>spring", "post_page_url IS NOT NULL", []),
        ("Countries", "New Zealand", "country_code = 'NZ'", []),
        ("Countries", "Unknown", "country_code IS NULL AND visit_page_num = 1", []),
        ("Devices", "Desktop", "user_agent IS NOT NULL", []),
    ],
)
def test_a_click_keeps_the_visits_with_that_value(shop, page, title, name, hit, parameters):
    page.goto(shop.url + DAY)
    panel(page, title).get_by_role("link", name=name, exact=True).press("Enter")
    expect(page.locator(".filters .chip b")).to_have_text(name)
    visits = f"{VISIT} IN (SELECT post_visid_high, visit_num FROM hits WHERE {IN_DAY} AND {hit})"
    assert_figures(page, shop, f"{IN_DAY} AND {visits}", *parameters)
    assert page.locator("main img, main a[href='/x']").count() == 0


def test_the_address_holds_site_zone_and_filters(shop, page):
    page.goto(shop.url + DAY)
    page.get_by_label("Site").select_option(HOSTILE)
    settled(page)
    page.get_by_label("Time zone").select_option("Asia/Tokyo")
    settled(page)
    panel(page, "Browsers").get_by_role("link", name="Firefox").click()
    page.reload()
    tokyo = "ts >= '2026-03-02 00:00+09' AND ts < '2026-03-03 00:00+09' AND site = %s"
    assert_figures(page, shop, f"{tokyo} AND browser = 'Firefox'", HOSTILE)
    page.go_back()
    page.go_back()
    assert_figures(page, shop, f"{IN_DAY} AND site = %s", HOSTILE)


def test_a_funnel_takes_steps_and_its_sql_opens_in_the_console(shop, page):
    page.goto(shop.url)
    for step in ["/cart", HOSTILE]:
        settled(page)
        page.get_by_label("Page of the next step").fill(step)
        page.keyboard.press("Enter")
    settled(page)
    expected = shown(shop.rows("SELECT page, visitors FROM funnel(%s)", ["/cart", HOSTILE]))
    assert [row[:2] for row in cells(panel(page, "Funnel"))] == expected
    cohorts = shop.rows("SELECT cohort_size FROM retention WHERE period = 0")
    assert [row[1:2] for row in cells(panel(page, "Retention by day"))] == shown(cohorts)

    page.get_by_label("Open the SQL of Funnel").click()
    expect(page.get_by_role("status")).to_contain_text("2 rows")
    assert [row[:2] for row in cells(panel(page, "Result"))] == expected


def test_an_empty_store_says_what_to_do_and_a_live_report_follows_it(tmp_path, page):
    hit = "INSERT INTO hits (ts, post_pagename, post_visid_high) VALUES (now(), '/', %s)"
    with Skein(tmp_path) as server:
        page.goto(server.url)
        expect(page.locator("main")).to_contain_text("skein load hits")
        server.db.execute(hit, ["1"])
        page.reload()
        page.get_by_label("Live").check()
        expect(page.locator(".now")).to_contain_text("1 visitor now")
        server.db.execute(hit, ["2"])
        expect(page.locator(".figure strong").first).to_have_text("2")
        server.kill()
        expect(panel(page, "Top pages")).to_contain_text("The server does not answer.")
        server.start()
        expect(panel(page, "Top pages").locator("td.number")).to_have_text("2")


def test_a_role_logs_in_and_sees_only_its_rows(tmp_path, page):
    with Skein(tmp_path, password="secret") as server:
        fill(server)
        server.db.execute(
            "CREATE ROLE shop LOGIN PASSWORD 'pä:ss'; GRANT SELECT ON hits TO shop;"
            "ALTER TABLE hits ENABLE ROW LEVEL SECURITY;"
            "CREATE POLICY own ON hits USING (site = current_user)"
        )
        page.goto(server.url + DAY + "&page=/cart")
        for password in ["wrong", "pä:ss"]:
            page.get_by_label("Role").fill("shop")
            page.get_by_label("Password").fill(password)
            page.keyboard.press("Enter")
            settled(page)
            expect(page.get_by_role("alert")).to_have_count(1 if password == "wrong" else 0)
        saw = f"SELECT post_visid_high, visit_num FROM hits WHERE {IN_DAY} AND page = '/cart'"
        assert_figures(page, server, f"{IN_DAY} AND site = 'shop' AND {VISIT} IN ({saw})")
        expect(page.get_by_label("Site").locator("option")).to_have_text(["All sites", "shop"])
        page.get_by_role("link", name="Metrics").click()
        expect(page.get_by_role("alert")).to_contain_text("permission denied")
        page.get_by_role("button", name="Log out").click()
        expect(page.get_by_label("Password")).to_be_visible()


@pytest.mark.parametrize(
    "screen", [DAY + "&browser=Firefox", "#metrics?metric=job:load", "#console"]
)
def test_no_screen_is_wider_than_a_phone(shop, page, screen):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(shop.url + screen)
    settled(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
