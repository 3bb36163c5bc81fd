import datetime as dt

import pytest
from segment.analytics.client import Client

NOON = dt.datetime.combine(dt.date.today() - dt.timedelta(days=2), dt.time(12), dt.UTC)


@pytest.mark.parametrize("gzip", [False, True])
def test_visits_go_on_across_a_restart_and_take_late_events(skein, gzip):
    errors = []
    sdk = Client(skein.key, skein.collector, gzip=gzip, on_error=lambda *why: errors.append(why))

    def view(who, minute, name, address="192.0.2.1", **properties):
        time, known = NOON + dt.timedelta(minutes=minute), f"{who}{minute}"
        sdk.page(who, None, name, properties, {"ip": address}, time, message_id=known)

    view("ada", 0, "Home", referrer="https://www.google.com/")
    view("ada", 50, "Cart")
    view("bo", 5, "Home", "2001:db8::1")
    sdk.identify("bo", {"plan": "free"}, timestamp=NOON)
    sdk.flush()
    skein.kill()
    view("ada", 50, "Cart")
    view("ada", 25, "Mugs")
    skein.start()
    sdk.track("ada", "Order Completed", {"revenue": 19.5}, timestamp=NOON + dt.timedelta(hours=1))
    view("ada", 120, "Home")
    sdk.shutdown()

    assert errors == []
    assert skein.rows("SELECT * FROM traffic(site => 'shop')") == [
        (NOON.date(), 3, 2, 5, 2, 1, 0, 19.5)
    ]
    previous = "SELECT page, previous_page, transitions FROM top_pages_by_previous_top_pages"
    assert skein.rows(previous) == [("Cart", "Mugs", 1), ("Mugs", "Home", 1)]
    assert skein.rows("SELECT * FROM top_channels") == [("Direct", 2, 0), ("Search", 1, 19.5)]
    assert skein.rows("SELECT * FROM top_countries") == [("NZ", 2), ("BR", 1)]
