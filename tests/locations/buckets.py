"""A bucket on the test server, and a proxy that spoils chosen requests on their way to it."""

import os
import threading
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit
from uuid import uuid4

import boto3
import pytest

ERROR = '<?xml version="1.0"?><Error><Code>{}</Code><Token-0>hunter2</Token-0></Error>'
ANSWERS = {
    "deny": (403, ERROR.format("AccessDenied")),
    "conflict": (409, ERROR.format("ConditionalRequestConflict")),
    "fail": (500, ERROR.format("InternalError")),
    "last page": (200, "<ListBucketResult><Contents><Key>in/a.csv</Key></Contents></ListBucketResult>"),
    "empty page": (
        200,
        "<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>0</NextContinuationToken>"
        "</ListBucketResult>",
    ),
}


class Bucket:
    def __init__(self):
        self.name = f"test-{uuid4().hex}"
        self.client = boto3.Session().client("s3", "us-east-1", endpoint_url=os.environ["SVERIFY_TEST_S3"])
        self.client.create_bucket(Bucket=self.name)

    def __str__(self):
        return f"s3://{self.name}"

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)
        return f"{self}/{key}"

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def keys(self):
        return [entry["Key"] for entry in self.client.list_objects_v2(Bucket=self.name).get("Contents", ())]


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(request := f"{self.command} {self.path}")
        fault = self.server.fault(request)
        self.close_connection = True
        if fault == "drop":
            return
        if fault in ANSWERS:
            status, content = ANSWERS[fault]
            self.send_response_only(status)
            self.send_header("Content-Length", len(content))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(content.encode())
            return
        with closing(HTTPConnection(urlsplit(os.environ["SVERIFY_TEST_S3"]).netloc)) as store:
            store.request(self.command, self.path, body, dict(self.headers))
            answer = store.getresponse()
            content = answer.read()
        if fault == "lose the answer":
            return
        self.send_response_only(answer.status)
        headers = {name: value for name, value in answer.getheaders() if name != "Transfer-Encoding"}
        for name, value in ({"Content-Length": len(content)} | headers | {"Connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


class _Server(ThreadingHTTPServer):
    request_queue_size = 128  # A transfer opens more connections at once than the default lets wait.


@pytest.fixture
def bucket():
    return Bucket()


@pytest.fixture
def proxy(monkeypatch):
    """Set its `fault` to a function from `METHOD /path` to "drop", "cut", "lose the answer", one of `ANSWERS` or
    None."""
    with _Server(("127.0.0.1", 0), _Relay) as server:
        server.requests, server.fault = [], lambda request: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
        yield server
        server.shutdown()
