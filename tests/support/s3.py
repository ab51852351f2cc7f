"""Real S3 servers on loopback, and a proxy that injects faults in front of them."""

import http.client
import json
import os
import secrets
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import boto3
import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials
from botocore.exceptions import BotoCoreError, ClientError

from jupyter_xz.specs.storages import Keys, Location
from tests.support import require, slow, wait_for

TOOLS = Path(__file__).parents[2] / ".tools" / "s3" / "bin"
ACCESS_KEY, SECRET_KEY = "xz-test-access", "xz-test-secret-canary"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
on_both_servers = pytest.mark.parametrize("server", ["minio", slow("seaweedfs")], indirect=True)


def program(name):
    found = shutil.which(name, path=f"{TOOLS}{os.pathsep}{os.environ['PATH']}")
    require(found, "s3", "scripts/tools/s3.sh")
    return found


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [one.getsockname()[1] for one in sockets]


class Server:
    def __init__(self, endpoint, ca_file=None):
        self.endpoint = endpoint
        self.env = {
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.client = boto3.client(
            "s3",
            endpoint_url=endpoint,
            region_name="us-east-1",
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            verify=ca_file and str(ca_file),
            config=Config(
                request_checksum_calculation="when_required", retries={"total_max_attempts": 1}
            ),
        )

    def bucket(self):
        name = f"b-{secrets.token_hex(4)}"
        self.client.create_bucket(Bucket=name)
        return Bucket(self, name)

    def works(self):
        with suppress(BotoCoreError, ClientError):
            with suppress(ClientError):
                self.client.create_bucket(Bucket="ready")
            return self.client.put_object(Bucket="ready", Key="ready", Body=b"ready")
        return False


@dataclass
class Bucket:
    """A bucket as another person's S3 tool sees it."""

    server: Server
    name: str

    @property
    def url(self):
        return f"s3://{self.name}"

    def location(self, prefix="", endpoint=None):
        keys = Keys(access_key_id=ACCESS_KEY, secret_access_key=SECRET_KEY)
        top = Location(url=self.url, endpoint=endpoint or self.server.endpoint, keys=keys)
        return top.below(prefix)

    def objects(self, prefix=""):
        pages = self.server.client.get_paginator("list_objects_v2")
        return {
            item["Key"][len(prefix) :]: item
            for page in pages.paginate(Bucket=self.name, Prefix=prefix)
            for item in page.get("Contents", [])
        }

    def get(self, key):
        try:
            return self.server.client.get_object(Bucket=self.name, Key=key)["Body"].read()
        except self.server.client.exceptions.NoSuchKey:
            return None

    def read(self, prefix=""):
        """The files, without folder markers."""
        return {key: self.get(prefix + key) for key in self.objects(prefix) if key[-1:] not in "/"}

    def write(self, key, data, **options):
        self.server.client.put_object(Bucket=self.name, Key=key, Body=data, **options)

    def delete(self, key):
        self.server.client.delete_object(Bucket=self.name, Key=key)


@contextmanager
def _serve(command, folder, server, env):
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | env, stdout=log, stderr=subprocess.STDOUT
        )
    try:
        wait_for(lambda: process.poll() is not None or server.works(), timeout=180)
        assert process.poll() is None, (folder / "log").read_text()
        yield server
    finally:
        process.kill()
        process.wait()


def minio(folder, certificates=None, host="127.0.0.1"):
    """With a folder of `public.crt`, `private.key` and `ca.crt`, it speaks TLS."""
    (port,) = free_ports(1)
    scheme, ca_file = ("https", certificates / "ca.crt") if certificates else ("http", None)
    command = [program("minio"), "server", "data", "--address", f"{host}:{port}", "--quiet"]
    command += ["--certs-dir", str(certificates or folder / "certs")]
    env = {
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "MINIO_CI_CD": "on",  # else it refuses a folder on the root disk
    }
    return _serve(command, folder, Server(f"{scheme}://{host}:{port}", ca_file), env)


def seaweedfs(folder):
    folder.mkdir(parents=True, exist_ok=True)
    identity = {
        "name": "test",
        "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    options = [
        f"{part}.port{grpc}"
        for part in ("s3", "master", "volume", "filer")
        for grpc in ("", ".grpc")
    ]
    ports = dict(zip(options, free_ports(len(options)), strict=True))
    command = [program("weed"), "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
    command += ["-s3.config=s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"]
    command += ["-master.peers=none", "-volume.max=2000", "-master.volumeSizeLimitMB=256"]
    command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += [f"-{option}={port}" for option, port in ports.items()]
    return _serve(command, folder, Server(f"http://127.0.0.1:{ports['s3.port']}"), {})


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes
    lose_reply: bool = False


def refusal(status, code):
    return status, f"<Error><Code>{code}</Code><Message>injected</Message></Error>".encode()


def slowly(method, seconds):
    """A proxy's rule that delays each request of one method."""
    return lambda request: request.method == method and time.sleep(seconds)


class Proxy(ThreadingHTTPServer):
    """`rule(request)` may wait, change the request, or answer it with a status and a body."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, server, host="127.0.0.1"):
        super().__init__((host, 0), _Forward)
        self.upstream = urlsplit(server.endpoint).netloc
        self.endpoint = f"http://{host}:{self.server_port}"
        self.rule = None
        self.down = False
        self.requests = []
        self.answering = set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients are killed mid-request on purpose."""

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()


class _Forward(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def serve(self):
        self.server.answering.add(self)
        try:
            self.forward()
        finally:
            self.server.answering.discard(self)

    def forward(self):
        proxy, length = self.server, int(self.headers.get("Content-Length", 0))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, self.path, dict(headers), self.rfile.read(length))
        if proxy.down or len(request.body) < length:
            self.close_connection = True
            return
        proxy.requests.append((request.method, request.path))
        if answer := proxy.rule and proxy.rule(request):
            status, body = answer
            self.answer(status, [("Content-Length", len(body))], body)
            return
        if request.headers != headers:
            request.headers = _signed(request)
        request.headers.pop("expect", None)
        upstream = http.client.HTTPConnection(proxy.upstream, timeout=120)
        upstream.request(request.method, request.path, request.body, request.headers)
        reply = upstream.getresponse()
        body = reply.read()
        upstream.close()
        if request.lose_reply:
            self.close_connection = True
            return
        dropped = ("transfer-encoding", "connection")
        kept = [pair for pair in reply.getheaders() if pair[0].lower() not in dropped]
        if reply.getheader("Content-Length") is None:
            kept.append(("Content-Length", len(body)))
        self.answer(reply.status, kept, body)

    def answer(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = serve


def _signed(request):
    stale = ("authorization", "x-amz-date", "x-amz-content-sha256", "expect")
    headers = {name: value for name, value in request.headers.items() if name not in stale}
    signed = AWSRequest(
        request.method, f"http://{headers['host']}{request.path}", headers, request.body
    )
    S3SigV4Auth(Credentials(ACCESS_KEY, SECRET_KEY), "s3", "us-east-1").add_auth(signed)
    return dict(signed.headers)
