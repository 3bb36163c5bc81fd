"""Real servers on loopback, each with a client other than skein's to put and list files."""

import abc
import base64
import contextlib
import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import boto3
import hdfs_native
from azure.storage.blob import BlobServiceClient
from botocore.config import Config

KEY, SECRET = "test-key", "test-secret"
ACCOUNT, ACCOUNT_KEY = "account", base64.b64encode(SECRET.encode()).decode()


class Remote(abc.ABC):
    """A bucket or file system. Paths are relative to `root`."""

    root: str
    port: int

    @abc.abstractmethod
    def env(self, port: int) -> dict[str, str]:
        """The variables with which skein reaches it through `port`."""

    @abc.abstractmethod
    def put(self, path: str, content: bytes) -> None: ...

    @abc.abstractmethod
    def get(self, path: str) -> bytes: ...

    @abc.abstractmethod
    def delete(self, path: str) -> None: ...

    @abc.abstractmethod
    def files(self, folder: str) -> list[str]:
        """The paths of all files below `folder`."""


class Minio(Remote):
    root = "s3://bucket"

    def __init__(self, stack: contextlib.ExitStack, folder: Path) -> None:
        self.port = free_ports(1)
        env = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "HOME": str(folder)}
        env |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
        address = f"127.0.0.1:{self.port}"
        command = ["minio", "server", "--quiet", "--address", address, str(folder / "data")]
        process = stack.enter_context(running(command, env))
        self.client = boto3.client(
            "s3",
            endpoint_url=f"http://{address}",
            region_name="us-east-1",
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            config=Config(retries={"total_max_attempts": 1}),
        )
        once_up(process, lambda: self.client.create_bucket(Bucket="bucket"))

    def env(self, port: int) -> dict[str, str]:
        keys = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
        return keys | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}

    def put(self, path: str, content: bytes) -> None:
        self.client.put_object(Bucket="bucket", Key=path, Body=content)

    def get(self, path: str) -> bytes:
        return self.client.get_object(Bucket="bucket", Key=path)["Body"].read()

    def delete(self, path: str) -> None:
        self.client.delete_object(Bucket="bucket", Key=path)

    def files(self, folder: str) -> list[str]:
        pages = self.client.get_paginator("list_objects_v2")
        listed = pages.paginate(Bucket="bucket", Prefix=f"{folder}/")
        return [file["Key"] for page in listed for file in page.get("Contents", [])]


class Azurite(Remote):
    root = "az://bucket"

    def __init__(self, stack: contextlib.ExitStack, folder: Path) -> None:
        self.port = free_ports(1)
        command = ["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", str(self.port)]
        command += ["--disableTelemetry", "--silent", "--skipApiVersionCheck"]
        command += ["--location", str(folder)]
        env = {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCOUNT_KEY}"}
        process = stack.enter_context(running(command, env))
        key = {"account_name": ACCOUNT, "account_key": ACCOUNT_KEY}
        endpoint = self.env(self.port)["AZURE_STORAGE_ENDPOINT"]
        self.client = BlobServiceClient(endpoint, key, retry_total=0).get_container_client("bucket")
        once_up(process, self.client.create_container)

    def env(self, port: int) -> dict[str, str]:
        keys = {"AZURE_STORAGE_ACCOUNT_NAME": ACCOUNT, "AZURE_STORAGE_ACCOUNT_KEY": ACCOUNT_KEY}
        return keys | {"AZURE_STORAGE_ENDPOINT": f"http://127.0.0.1:{port}/{ACCOUNT}"}

    def put(self, path: str, content: bytes) -> None:
        self.client.upload_blob(path, content, overwrite=True)

    def get(self, path: str) -> bytes:
        return self.client.download_blob(path).readall()

    def delete(self, path: str) -> None:
        self.client.delete_blob(path)

    def files(self, folder: str) -> list[str]:
        return list(self.client.list_blob_names(name_starts_with=f"{folder}/"))


class Hdfs(Remote):
    def __init__(self, stack: contextlib.ExitStack, folder: Path) -> None:
        self.port = free_ports(5)
        self.root = f"hdfs://127.0.0.1:{self.port}"
        command = [os.environ["SKEIN_HDFS"], str(folder), str(self.port)]
        process = stack.enter_context(running(command, dict(os.environ), subprocess.PIPE))
        assert process.stdout and b"ready\n" in process.stdout
        self.client = hdfs_native.Client(self.root)

    def env(self, port: int) -> dict[str, str]:
        return {}

    def put(self, path: str, content: bytes) -> None:
        with self.client.create(f"/{path}._COPYING_") as file:
            file.write(content)
        self.client.rename(f"/{path}._COPYING_", f"/{path}", True)

    def get(self, path: str) -> bytes:
        with self.client.read(f"/{path}") as file:
            return file.read()

    def delete(self, path: str) -> None:
        self.client.delete(f"/{path}", False)

    def files(self, folder: str) -> list[str]:
        try:
            listed = self.client.list_status(f"/{folder}", True)
            return [file.path[1:] for file in listed if not file.isdir]
        except FileNotFoundError:
            return []


SERVERS = {"s3": Minio, "azure": Azurite, "hdfs": Hdfs}


def free_ports(count: int) -> int:
    """The first of `count` free ports in a row, below those that the kernel gives to clients."""
    while True:
        first = random.randrange(20000, 30000)
        with contextlib.suppress(OSError), contextlib.ExitStack() as listeners:
            for port in range(first, first + count):
                listeners.enter_context(socket.create_server(("127.0.0.1", port)))
            return first


@contextlib.contextmanager
def running(
    command: list[str], env: dict[str, str], stdout: int = subprocess.DEVNULL
) -> Iterator[subprocess.Popen[bytes]]:
    env = {"PATH": os.environ["PATH"]} | env
    with subprocess.Popen(command, env=env, stdout=stdout, start_new_session=True) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def once_up(process: subprocess.Popen[bytes], request: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while True:
        try:
            request()
            return
        except Exception:
            if process.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.2)
