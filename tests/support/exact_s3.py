"""A stand-in for S3 that keeps its keys as they are. SeaweedFS takes `a//b` for `a/b`."""

import contextlib
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape

from tests.support.s3_server import BUCKET, HOST

_PAGE = 3


@contextlib.contextmanager
def exact_s3(objects):
    """Gives the port at which these can be listed and read."""
    with ThreadingHTTPServer((HOST, 0), _Handler) as server:
        server.objects = objects
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
            thread.join()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        key = unquote(path).removeprefix(f"/{BUCKET}")[1:]
        if not key:
            return self._answer(200, self._listing(dict(parse_qsl(query))).encode())
        if (content := self.server.objects.get(key)) is None:
            return self._answer(404, b"<Error><Code>NoSuchKey</Code></Error>")
        if asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            part = content[int(asked[1]) : int(asked[2]) + 1]
            extent = f"bytes {asked[1]}-{int(asked[1]) + len(part) - 1}/{len(content)}"
            return self._answer(206, part, {"Content-Range": extent})
        return self._answer(200, content)

    def do_HEAD(self):
        self.do_GET()

    def _listing(self, query):
        prefix, found = query.get("prefix", ""), {}
        for key, content in sorted(self.server.objects.items()):
            step, slash, _ = key[len(prefix) :].partition("/")
            if key.startswith(prefix) and slash and "delimiter" in query:
                name = escape(f"{prefix}{step}/")
                found[name] = f"<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>"
            elif key.startswith(prefix):
                found[key] = (
                    f"<Contents><Key>{escape(key)}</Key><Size>{len(content)}</Size>"
                    "<LastModified>2024-01-01T00:00:00.000Z</LastModified></Contents>"
                )
        start = int(query.get("continuation-token", 0))
        page = list(found.values())[start : start + _PAGE]
        more = f"<NextContinuationToken>{start + _PAGE}</NextContinuationToken>"
        has_more = start + _PAGE < len(found)
        return (
            f"<ListBucketResult><KeyCount>{len(page)}</KeyCount>{''.join(page)}{more * has_more}"
            f"<IsTruncated>{str(has_more).lower()}</IsTruncated></ListBucketResult>"
        )

    def _answer(self, status, content, headers=()):
        self.send_response_only(status)
        self.send_header("Content-Length", len(content))
        self.send_header("Last-Modified", "Mon, 01 Jan 2024 00:00:00 GMT")
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)
