from conftest import HOSTILE, settled, traces
from playwright.sync_api import expect


def levels(page):
    settled(page)
    return sorted({value for values in traces(page.locator("main")).values() for value in values})


def test_a_metric_is_picked_split_and_narrowed(shop, page):
    page.goto(shop.url + "#metrics")
    page.get_by_role("link", name="job:load").click()
    assert levels(page) == [3]
    page.get_by_label("One line for each").select_option("host")
    assert levels(page) == [1, 5]
    expect(page.locator(".legendtext", has_text="<img")).to_contain_text(f"host={HOSTILE[:40]}")
    assert page.locator("main img, .chart a").count() == 0

    page.get_by_label("Only where").select_option("host")
    page.locator("#value").focus()
    expect(page.locator("#value-suggestions option")).to_have_count(2)
    page.locator("#value").fill(HOSTILE)
    page.keyboard.press("Enter")
    assert levels(page) == [5]
    page.get_by_label("Rate of a counter").check()
    assert levels(page) == [0]


def test_promql_is_drawn_and_its_errors_shown(shop, page):
    page.goto(shop.url + "#metrics")
    page.get_by_label("Language").select_option("PromQL")
    page.get_by_label("Expression").fill("sum(job:load{dc='x'}) * 2")
    page.keyboard.press("Enter")
    assert levels(page) == [12]
    page.get_by_label("Expression").fill("sum(")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("parenthesis")
