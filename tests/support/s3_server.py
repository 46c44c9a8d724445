"""A real S3 server, and a proxy in front of it that makes chosen requests fail."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import pytest
from pyarrow import fs

from tests.support.processes import wait_until
from tests.support.programs import S3_SERVER

HOST, BUCKET, REGION = "127.0.0.1", "bucket", "us-east-1"
KEY, SECRET = "AKIDOFTHETESTS", "hush/hush+0123456789"
_SERVICES = ("master", "volume", "filer", "s3")
# The shell's input closes when the tests end, even if they are killed.
_WATCHED = '"$@" & read -r _; kill -9 $!; wait'


def s3_uri(port, path, login=f"{KEY}:{SECRET}@", host=HOST):
    options = f"endpoint_override={host}:{port}&scheme=http&region={REGION}"
    return f"s3://{login}{BUCKET}/{path}?{options}"


class BucketFolder:
    """One test's own folder of the bucket, as another tool sees it."""

    def __init__(self, port, host=HOST):
        self.host, self.port, self.prefix = host, port, os.urandom(4).hex()
        self.files = _file_system(host, port)

    def uri(self, path, port=None, **login):
        return s3_uri(port or self.port, f"{self.prefix}/{path}", host=self.host, **login)

    def name(self, path):
        return f"s3://{self.path(path)}"

    def path(self, path):
        return f"{BUCKET}/{self.prefix}/{path}".rstrip("/")

    def put(self, path, content):
        with self.files.open_output_stream(self.path(path), compression=None) as stream:
            stream.write(content)

    def get(self, path):
        with self.files.open_input_file(self.path(path)) as file:
            return file.read()

    def names(self, path=""):
        """Of all objects under it, hidden ones too."""
        folder = self.path(path)
        infos = self.files.get_file_info(fs.FileSelector(folder, True, True))
        return sorted(info.path[len(folder) + 1 :] for info in infos if info.is_file)

    def parts(self, path):
        return json.loads(self.get(f"{path}/_SUCCESS"))["parts"]

    def output(self, path):
        """The parts' bytes, once it is seen that nothing else is there."""
        parts = self.parts(path)
        assert self.names(path) == sorted(["_SUCCESS", "_report.json", *parts])
        return b"".join(self.get(f"{path}/{part}") for part in sorted(parts))


def _file_system(host, port, **options):
    place = {"endpoint_override": f"{host}:{port}", "scheme": "http", "region": REGION}
    return fs.S3FileSystem(access_key=KEY, secret_key=SECRET, **place, **options)


@contextlib.contextmanager
def s3_server(host=HOST):
    """Gives its port. Meanwhile, nothing in the environment leads to a cloud."""
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,  # a socket's path must be short
        pytest.MonkeyPatch.context() as patch,
        open(f"{folder}/log", "wb") as log,
        contextlib.ExitStack() as cleanup,
    ):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        ports = _free_ports()
        command = ["/bin/sh", "-c", _WATCHED, "sh", *_command(folder, host, ports)]
        streams = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
        for service in _SERVICES:  # no flag moves these
            leftover = Path(f"/tmp/seaweedfs-{service}-grpc-{ports[service + '.port.grpc']}.sock")
            cleanup.callback(leftover.unlink, missing_ok=True)
        with subprocess.Popen(command, cwd=folder, env={"HOME": folder}, **streams):
            try:
                wait_until(lambda: _takes_objects(host, ports["s3.port"]), timeout_s=90)
            except AssertionError:
                pytest.fail(f"SeaweedFS did not start:\n{Path(log.name).read_text()[-3000:]}")
            yield ports["s3.port"]


def _command(folder, host, ports):
    weed = S3_SERVER.require()
    keys = [{"accessKey": KEY, "secretKey": SECRET}]
    user = {"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    Path(folder, "s3.json").write_text(json.dumps({"identities": [user]}))
    flags = ports | {
        "dir": folder,
        "ip": host,
        "ip.bind": host,
        "master.peers": "none",
        "master.telemetry": "false",
        "master.telemetry.url": "",
        "master.volumeSizeLimitMB": 1024,
        "volume.max": 32,
        "volume.minFreeSpace": 0,
        "filer.localSocket": f"{folder}/filer.sock",
        "s3": "true",
        "s3.config": f"{folder}/s3.json",
        "s3.iam": "false",
        "s3.localSocket": f"{folder}/s3.sock",
        "s3.port.iceberg": 0,
    }
    return [weed, "server", *(f"-{flag}={value}" for flag, value in flags.items())]


def _free_ports():
    flags = [f"{service}.port{kind}" for service in _SERVICES for kind in ("", ".grpc")]
    with contextlib.ExitStack() as held:
        sockets = [held.enter_context(socket.create_server((HOST, 0))) for _ in flags]
        return {
            flag: listener.getsockname()[1] for flag, listener in zip(flags, sockets, strict=True)
        }


def _takes_objects(host, port):
    try:
        socket.create_connection((host, port)).close()
        _file_system(host, port, allow_bucket_creation=True).create_dir(BUCKET)
        for name in "ab":  # after its first write, a new server holds the next for 15 s
            BucketFolder(port, host).put(name, b"probe")
    except OSError:
        return False
    return True


@dataclass
class Fault:
    """For the requests whose "METHOD /bucket/key?query" has the pattern.

    `kind` is a status to answer with, "cut" for half of the answer, "unanswered" for a request that
    is carried out but refused, "repeated" for one that is carried out and then said to have failed
    for now, or "hold" for one that waits until `release` is set.
    """

    pattern: str
    kind: int | str
    times: float = float("inf")
    skip: int = 0
    hits: int = 0
    release: threading.Event = field(default_factory=threading.Event)


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, target):
        super().__init__((HOST, 0), _Relay)
        self.target, self.port = target, self.server_address[1]
        self.requests, self.faults, self._lock = [], [], threading.Lock()
        self.answer_sizes = []

    def fail(self, *arguments, **options):
        self.faults.append(fault := Fault(*arguments, **options))
        return fault

    def count(self, pattern):
        return sum(bool(re.search(pattern, request)) for request in self.requests)

    def fault_of(self, request):
        with self._lock:
            self.requests.append(request)
            for fault in self.faults:
                if re.search(fault.pattern, request) and fault.hits < fault.times:
                    fault.skip -= 1
                    if fault.skip < 0:
                        fault.hits += 1
                        return fault
        return None

    def handle_error(self, request, client):
        if not isinstance(sys.exception(), ConnectionError):  # some tests kill the client
            super().handle_error(request, client)


@contextlib.contextmanager
def proxy_to(port):
    with Proxy(port) as proxy:
        thread = threading.Thread(target=proxy.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield proxy
        finally:
            for fault in proxy.faults:
                fault.release.set()
            proxy.shutdown()
            thread.join()


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self._body()
        fault = self.server.fault_of(f"{self.command} {unquote(self.path)}")
        kind = fault and fault.kind
        if isinstance(kind, int):
            return self._refuse(kind)
        if kind == "hold":
            fault.release.wait()
        # The signature covers the Host header, so that stays the proxy's.
        headers = {name: value for name, value in self.headers.items() if name != "Expect"}
        with contextlib.closing(http.client.HTTPConnection(HOST, self.server.target)) as line:
            line.request(self.command, self.path, body, headers)
            answer = line.getresponse()
            content = answer.read()
        self.server.answer_sizes.append(len(content))
        if kind in ("unanswered", "repeated"):
            return self._refuse(403 if kind == "unanswered" else 503)
        headers = dict(answer.getheaders())
        if headers.pop("Transfer-Encoding", None):
            headers["Content-Length"] = len(content)
        self._answer(
            answer.status, headers, content[: len(content) // 2 if kind == "cut" else None]
        )

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def _body(self):
        """As it was sent, with any chunks' framing."""
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        pieces, size = [], None
        while size != 0:
            if not (line := self.rfile.readline()):
                raise ConnectionResetError
            size = int(line, 16)
            pieces += line, self.rfile.read(size + 2)
        return b"".join(pieces)

    def _refuse(self, status):
        code = {403: "AccessDenied", 500: "InternalError", 503: "SlowDown"}[status]
        # Real servers do quote the key.
        content = f"<Error><Code>{code}</Code><Message>not for {KEY}</Message></Error>".encode()
        self._answer(status, {"Content-Length": len(content)}, content)

    def _answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in (headers | {"Connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass
