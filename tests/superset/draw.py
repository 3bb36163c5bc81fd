"""Connects Superset to skein, lists its views, and draws a time chart. `run` starts both."""

import json
import shutil
import socket
import sys
import time

from playwright.sync_api import sync_playwright

VIEWS = {"pageviews", "revenue", "top_pages", "pages_by_day"}

CHART = {
    "viz_type": "echarts_timeseries_line",
    "x_axis": "ts",
    "time_grain_sqla": "PT1H",
    "metrics": ["count"],
    "groupby": ["browser"],
    "row_limit": 10000,
    "show_legend": True,
    "adhoc_filters": [
        {
            "clause": "WHERE",
            "expressionType": "SIMPLE",
            "subject": "ts",
            "operator": "TEMPORAL_RANGE",
            "comparator": "Last week",
        }
    ],
}

QUIET_BROWSER = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def wait_for(port):
    deadline = time.monotonic() + 600
    while time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(1)
    sys.exit(f"nothing listens on port {port}")


def api(page, path, data=None):
    response = page.request.fetch(f"/api/v1/{path}", method="POST" if data else "GET", data=data)
    assert response.ok, f"{path}: {response.text()}"
    return response.json()


def draw(page, skein_port, screenshot):
    page.goto("/login/")
    page.fill("#username", "admin")
    page.fill("#password", "admin")
    page.press("#password", "Enter")
    page.wait_for_url("**/welcome/")

    uri = f"postgresql://skein@127.0.0.1:{skein_port}/skein"
    connection = {"database_name": "skein", "sqlalchemy_uri": uri}
    api(page, "database/test_connection/", connection)
    database = api(page, "database/", connection)["id"]

    listed = api(page, f"database/{database}/tables/?q=(schema_name:analytics)")["result"]
    views = {entry["value"] for entry in listed if entry["type"] == "view"}
    assert views >= VIEWS, views
    print("views:", ", ".join(sorted(views)))

    def dataset(schema, name):
        return api(page, "dataset/", {"database": database, "schema": schema, "table_name": name})

    columns = api(page, f"dataset/{dataset('analytics', 'pages_by_day')['id']}")["result"][
        "columns"
    ]
    assert [column["column_name"] for column in columns if column["is_dttm"]] == ["day"]

    chart = {
        "slice_name": "Hits an hour, by browser",
        "viz_type": CHART["viz_type"],
        "datasource_id": dataset("public", "hits")["id"],
        "datasource_type": "table",
        "params": json.dumps(CHART),
    }
    with page.expect_response("**/api/v1/chart/data*") as answer:
        page.goto(f"/explore/?slice_id={api(page, 'chart/', chart)['id']}")
    assert answer.value.ok, answer.value.text()
    points = answer.value.json()["result"][0]["rowcount"]
    assert points > 100, points
    print("hours drawn:", points)
    page.wait_for_selector(".chart-container canvas")
    page.wait_for_timeout(3000)  # The lines are animated.
    page.screenshot(path=screenshot)


def main():
    skein_port, superset_port, screenshot = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
    wait_for(skein_port)
    wait_for(superset_port)
    superset = f"http://127.0.0.1:{superset_port}"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET_BROWSER
        )
        page = browser.new_page(base_url=superset, viewport={"width": 1500, "height": 860})
        page.set_default_timeout(180_000)
        # Superset's pages carry a tracking pixel.
        page.route(lambda url: not url.startswith(superset), lambda route: route.abort())
        draw(page, skein_port, screenshot)


if __name__ == "__main__":
    main()
