"""A proxy in front of a bucket, which notes each request and can misbehave."""

import contextlib
import http.client
import http.server
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
Reply = tuple[int, list[tuple[str, str]], bytes | Iterable[bytes]]

DENIED = 403, [], b"<Error><Code>AccessDenied</Code><Message>No.</Message><Key>x</Key></Error>"


class Relay(http.server.BaseHTTPRequestHandler):
    server: "Proxy"

    def relay(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        reply = self.server.intercept(self) or self.forward(body)
        status, headers, content = self.server.alter(self, reply)
        self.send_response_only(status)
        kept = (h for h in headers if h[0].lower() not in ("connection", "transfer-encoding"))
        for header in [*kept, ("Connection", "close")]:
            self.send_header(*header)
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            for part in [content] if isinstance(content, bytes) else content:
                self.wfile.write(part)

    def forward(self, body: bytes) -> Reply:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.port)) as to:
            to.request(self.command, self.path, body, dict(self.headers))
            reply = to.getresponse()
            return reply.status, reply.getheaders(), reply.read()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


class Proxy(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", 0), Relay)
        self.port = port
        self.requests: list[tuple[str, str]] = []
        self.intercept: Callable[[Relay], Reply | None] = lambda request: None
        self.alter: Callable[[Relay, Reply], Reply] = lambda request, reply: reply

    def during(self, work: Callable[[], T]) -> tuple[T, list[tuple[str, str]]]:
        """What `work` gives, and the requests that it made, but for the renewal of leases."""
        self.requests.clear()
        return work(), [request for request in self.requests if "/leases/" not in request[1]]
