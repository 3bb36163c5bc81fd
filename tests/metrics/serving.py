"""A skein with its HTTP routes, on loopback, for the checks of metrics and of the collector."""

import json
import os
import socket
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request

import psycopg

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, seconds=60):
    """The first true result of `condition`, which may fail to connect at first."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if result := condition():
                return result
        except OSError:
            pass
        time.sleep(0.1)
    raise TimeoutError(f"waited {seconds} s for {condition}")


def request(url, body=None, headers=None):
    """The status, headers and body of the response."""
    try:
        response = DIRECT.open(urllib.request.Request(url, body, headers or {}), timeout=120)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return response.status, response.headers, response.read()


def api(url, route, **parameters):
    """The answer of a route of Prometheus's API."""
    form = urllib.parse.urlencode(parameters, doseq=True).encode()
    return json.loads(request(f"{url}/api/v1/{route}", form)[2])


class Skein:
    def __init__(self, folder, *flags, password=None):
        self.port, self.http_port, self.password = free_port(), free_port(), password
        self.url = f"http://127.0.0.1:{self.http_port}"
        self.command = [os.environ["SKEIN"], "serve", "--data", f"{folder}/skein", *flags]
        self.command += ["--listen", f"127.0.0.1:{self.port}"]
        self.command += ["--http-listen", f"127.0.0.1:{self.http_port}"]

    def start(self):
        secret = {"SKEIN_PASSWORD": self.password} if self.password else {}
        self.process = subprocess.Popen(
            self.command, env=os.environ | secret, stdout=subprocess.DEVNULL
        )
        self.db = wait_for(self.connect)
        return self

    def connect(self):
        try:
            address = {"host": "127.0.0.1", "port": self.port}
            return psycopg.connect(**address, user="skein", password=self.password, autocommit=True)
        except psycopg.OperationalError:
            return None

    def kill(self):
        self.db.close()
        self.process.kill()
        self.process.wait()

    def rows(self, sql, *parameters):
        return self.db.execute(sql, parameters or None).fetchall()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
