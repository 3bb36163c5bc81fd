"""What senders are told, since they retry or drop by it, and what is stored meanwhile."""

import gzip
import json
import math
import socket
import struct
import time

import cramjam
from serving import Skein, request, wait_for

AGENT = {"Authorization": "Token agent:secret"}
V2 = {"Content-Type": "application/x-protobuf;proto=io.prometheus.write.v2.Request"}
T = 1772442000_000
STALE = struct.pack("<Q", 0x7FF0000000000002)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(tag, content):
    return varint(tag << 3 | 2) + varint(len(content)) + content


def sample(value, time=T):
    bits = value if isinstance(value, bytes) else struct.pack("<d", value)
    return field(2, b"\x09" + bits + b"\x10" + varint(time))


def series(name, *parts, **labels):
    pairs = [(b"__name__", name), *((key.encode(), value) for key, value in labels.items())]
    return field(1, b"".join([*(field(1, field(1, k) + field(2, v)) for k, v in pairs), *parts]))


def write(skein, message, headers=AGENT):
    body = bytes(cramjam.snappy.compress_raw(message))
    return request(f"{skein.url}/api/v1/write", body, {"Content-Encoding": "snappy"} | headers)


def stored(skein):
    return skein.rows("SELECT metric, tags, value::text FROM metrics ORDER BY metric, ts")


def test_bad_points_are_named_and_a_retry_stores_nothing_twice(skein):
    skein.db.execute("ALTER TABLE metrics ADD CHECK (metric <> 'banned')")
    values = [sample(own, T + at) for at, own in enumerate([1, math.nan, -math.inf, STALE])]
    message = series("né:e".encode(), *values, at=b'a "b"', empty=b"")
    message += series(b"banned", sample(1)) + series(b"latin", sample(1), at=b"\xe9")
    message += series(b"native", field(4, b"")) + series(b"late", sample(1, 1 << 60))
    for _ in range(2):
        status, _, body = write(skein, message)
        assert status == 400 and b"4 points were stored and 4 refused" in body
        assert all(
            name in body for name in [b"banned", b"latin", b"native hist", b"late: its time"]
        )
    assert stored(skein) == [
        ("né:e", {"at": 'a "b"'}, own) for own in ["1", "NaN", "-Infinity", None]
    ]


def test_many_bad_points_cost_no_good_one(skein):
    skein.db.execute("ALTER TABLE metrics ADD CHECK (value < 1)")
    lines = "".join(f"m,n={n} v={n % 2} 1\n" for n in range(4000)).encode()
    assert (
        b"2000 points were stored and 2000 refused"
        in request(f"{skein.url}/write", lines, AGENT)[2]
    )
    assert skein.rows("SELECT count(*) FROM metrics") == [(2000,)]


def test_remote_write_2(skein):
    symbols = b"".join(field(4, own) for own in [b"", b"__name__", b"up", b"job", b"node"])
    good = field(5, field(1, bytes([1, 2, 3, 4])) + sample(1) + sample(0, T + 1))
    status, headers, _ = write(skein, symbols + good, AGENT | V2)
    assert (status, headers["X-Prometheus-Remote-Write-Samples-Written"]) == (204, "2")
    status, headers, body = write(
        skein, symbols + field(5, field(1, bytes([1, 9])) + sample(1)), AGENT | V2
    )
    assert (status, headers["X-Prometheus-Remote-Write-Samples-Written"]) == (400, "0")
    assert b"no symbol" in body and stored(skein) == [("up", {"job": "node"}, own) for own in "10"]


def test_only_the_requests_own_faults_are_4xx(skein):
    message, url = series(b"up", sample(1)), f"{skein.url}/api/v1/write"
    assert write(skein, message, {})[0] == 401
    assert write(skein, message, {"Authorization": "Token reader:secret"})[0] == 403
    assert write(skein, message, AGENT | {"Content-Encoding": "zstd"})[0] == 415
    assert (
        write(skein, message, AGENT | {"Content-Type": "application/x-protobuf;proto=v3"})[0] == 415
    )
    assert request(url, message, AGENT)[0] == 400
    assert write(skein, bytes(33 << 20))[0] == 413
    assert write(skein, field(1, b"") * 5_000_000)[0] == 413
    packed = gzip.compress(bytes(33 << 20))
    assert request(f"{skein.url}/write", packed, AGENT | {"Content-Encoding": "gzip"})[0] == 413
    skein.db.execute("ALTER TABLE metrics RENAME TO away")
    status, headers, _ = write(skein, message)
    assert (status, headers["Retry-After"]) == (503, "1")
    skein.db.execute("ALTER TABLE away RENAME TO metrics")
    assert write(skein, message)[0] == 204


def test_otlp_json(skein):
    def point(**value):
        return {"dataPoints": [{"timeUnixNano": f"{T}000000", **value}]}

    cumulative = {
        "aggregationTemporality": "AGGREGATION_TEMPORALITY_CUMULATIVE",
        "isMonotonic": True,
    }
    metrics = [
        {"name": "a.nan", "gauge": point(asDouble="NaN")},
        {"name": "b.ended", "gauge": point(flags=1)},
        {"name": "c.sent", "unit": "By/s", "sum": point(asInt="7") | cumulative},
        {"name": "d.delta", "sum": point(asInt=1) | {"aggregationTemporality": 1}},
        {"name": "e.native", "exponentialHistogram": point(count="1")},
    ]
    body = json.dumps({"resourceMetrics": [{"scopeMetrics": [{"metrics": metrics}]}]}).encode()
    status, _, answer = request(
        f"{skein.url}/v1/metrics", body, AGENT | {"Content-Type": "application/json"}
    )
    partial = json.loads(answer)["partialSuccess"]
    assert (status, partial["rejectedDataPoints"]) == (200, "2")
    assert (
        "d.delta: delta" in partial["errorMessage"]
        and "e.native: exponential" in partial["errorMessage"]
    )
    assert stored(skein) == [
        ("a_nan", {}, "NaN"),
        ("b_ended", {}, None),
        ("c_sent_bytes_per_second_total", {}, "7"),
    ]


def test_influx_lines_as_people_save_them(skein):
    lines = b'\xef\xbb\xbf# note x="\r\na,k=v x=1 1\r\n\r\nbad s="open\r\nb,k=\xe9 x=1\r\nc x=-2.5e-3,y=3u 1'
    status, _, body = request(f"{skein.url}/write?db=any&precision=s&u=agent&p=secret", lines)
    assert status == 400 and "3 points were stored and 2 refused" in json.loads(body)["error"]
    assert stored(skein) == [("a_x", {"k": "v"}, "1"), ("c_x", {}, "-0.0025"), ("c_y", {}, "3")]


def put(skein, *pieces):
    with socket.create_connection(("127.0.0.1", skein.http_port), timeout=30) as connection:
        for piece in pieces:
            connection.sendall(piece)
            time.sleep(0.3)
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile().read()


def test_put_lines_keep_whole_points_only(skein):
    replies = put(
        skein,
        b"put a 1772442000 1 host=x:1\r\nput b 17724",
        b"42000 2\nput c soon 3\nput d 1772442000 12",
    )
    assert "illegal argument: put c soon 3" in replies and "has no end" in replies
    assert wait_for(lambda: stored(skein)) == [("a", {"host": "x:1"}, "1"), ("b", {}, "2")]


def test_put_lines_need_a_role_where_there_is_a_password(tmp_path):
    with (
        Skein(tmp_path, password="top") as skein,
        socket.create_connection(("127.0.0.1", skein.http_port)) as connection,
    ):
        connection.sendall(b"put a 1772442000 1\n")
        assert b"--put-role" in connection.recv(200)
        assert stored(skein) == []
