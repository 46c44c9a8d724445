"""Which of pyarrow's errors mean that a store is busy, as a server on loopback causes them."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from pyarrow import fs

from unskew import InputError
from unskew.storage.input_files import input_errors
from unskew.storage.outages import retried_while_busy


class Refuser(BaseHTTPRequestHandler):
    def do_GET(self):
        status, code = self.server.answers.pop(0)
        content = f"<Error><Code>{code}</Code></Error>".encode()
        self.send_response_only(status)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content)


def test_a_request_is_repeated_only_while_the_store_is_busy(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with HTTPServer(("127.0.0.1", 0), Refuser) as server:
        busy = [(429, "TooManyRequests"), (400, "Throttling"), (503, "SlowDown")]
        server.answers = [*busy, (403, "AccessDenied")]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        files = fs.S3FileSystem(
            anonymous=True,
            region="us-east-1",
            endpoint_override=f"http://127.0.0.1:{server.server_port}",
            retry_strategy=fs.AwsDefaultS3RetryStrategy(0),
        )

        @retried_while_busy
        def listing():
            with input_errors("bucket"):
                return files.get_file_info(fs.FileSelector("bucket/folder"))

        try:
            with pytest.raises(InputError, match="ACCESS_DENIED"):
                listing()
        finally:
            server.shutdown()
