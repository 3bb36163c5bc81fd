"""The requests of Grafana's Prometheus data source, by POST as it prefers and by GET."""

import json
import urllib.parse

import pytest
from serving import request

T = 1772442000
RANGE = {"start": T, "end": T + 120}
POINTS = f"""
    INSERT INTO metrics SELECT to_timestamp({T} + 15 * n), metric, tags::jsonb, n * 15
    FROM generate_series(0, 8) AS n, (VALUES
        ('up', '{{"job": "node", "instance": "a:9100"}}'), ('up', '{{"job": "db", "k8s.pod": "é"}}'),
        ('http.requests', '{{"job": "node"}}')) AS series (metric, tags);
    INSERT INTO metrics VALUES ('2020-01-01', 'old', '{{"job": "gone"}}', 1)
"""


@pytest.fixture(params=["GET", "POST"])
def ask(skein, request):
    skein.db.execute(POINTS)
    return lambda route, **parameters: send(skein, request.param, route, parameters)


def send(skein, method, route, parameters):
    form, url = urllib.parse.urlencode(parameters, doseq=True), f"{skein.url}/api/v1/{route}"
    url, body = (url, form.encode()) if method == "POST" else (f"{url}?{form}", None)
    status, _, answer = request(url, body, {"Authorization": "Token reader:secret"})
    answer = json.loads(answer)
    return answer["data"] if status == 200 else (status, answer["errorType"])


def test_saving_the_data_source(ask):
    assert ask("query", query="1+1", time=4) == {"resultType": "scalar", "result": [4, "2"]}
    assert "features" not in ask("status/buildinfo")
    assert [ask("rules"), ask("metadata")] == [{"groups": []}, {}]
    assert ask("query_exemplars", query="test", **RANGE) == []


def test_the_query_editor_and_variables(ask):
    assert ask("label/__name__/values", limit=40000, **RANGE) == ["http.requests", "up"]
    assert ask("labels", **RANGE) == ["__name__", "instance", "job", "k8s.pod"]
    assert ask("labels", **{"match[]": '{"http.requests"}'}) == ["__name__", "job"]
    assert ask("label/job/values", limit=2) == ["db", "gone"]
    assert ask("label/job/values", **{"match[]": ["old", 'up{instance=~"a.*"}']}) == [
        "gone",
        "node",
    ]
    assert ask("label/U__k8s_2e_pod/values") == ["é"]
    found = ask("series", **{"match[]": 'up{instance=""}'}, **RANGE)
    assert found == [{"__name__": "up", "job": "db", "k8s.pod": "é"}]


def test_panels(ask):
    query = 'sum by ("k8s.pod") (rate(up{job=~"(db|none)"}[1m0s]))'
    found = ask("query_range", query=query, start=T + 60, end=T + 120, step=30, timeout="60s")
    values = [[T + 60, "1"], [T + 90, "1"], [T + 120, "1"]]
    assert found == {
        "resultType": "matrix",
        "result": [{"metric": {"k8s.pod": "é"}, "values": values}],
    }
    found = ask("query", query='{"http.requests"} / 0', time=f"{T + 20}.5")
    assert found["result"] == [{"metric": {"job": "node"}, "value": [T + 20.5, "+Inf"]}]


def test_errors(ask):
    assert ask("query", query="sum(") == (400, "bad_data")
    assert ask("query_range", query="up", step=0, **RANGE) == (400, "bad_data")
    assert ask("series") == (400, "bad_data")
    assert ask("query", query="up + on () up", time=T) == (422, "execution")
    slow = "quantile_over_time(0.5, vector(time())[10d:1s])"
    assert ask("query_range", query=slow, step=1, timeout="0.05", **RANGE) == (503, "timeout")
