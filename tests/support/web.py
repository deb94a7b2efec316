"""An HTTP server on loopback that misbehaves to order."""

import hashlib
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class WebServer:
    """`files` maps a path to its bytes. Each of `faults` spoils one request.

    A fault is a status, "drop", "stall", "short" for half of a range, or a function to call before answering.
    """

    def __init__(self):
        self.files, self.redirects, self.faults = {}, {}, []
        self.headers, self.has_etags, self.has_ranges = {}, True, False
        self.has_lengths, self.heeds_if_range = True, True
        self.may_answer = threading.Event()
        self.may_answer.set()
        self.posted, self.bytes_sent = [], 0
        self.requests = []  # (path, status, headers)
        self.stalled, self._closing = threading.Event(), threading.Event()
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                server._answer(self)

            def do_POST(self):
                server.posted.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
                self.send_response(204)
                self.end_headers()

            def log_message(self, *arguments):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)

    def url(self, path):
        return f"http://127.0.0.1:{self._http.server_port}{path}"

    def serve(self, path, content):
        self.files[path] = content
        return self.url(path)

    @property
    def statuses(self):
        return [status for _, status, _ in self.requests]

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()

    def _answer(self, request):
        path = urlsplit(request.path).path  # a proxy is sent the whole URL
        fault = self.faults.pop(0) if self.faults else None
        if callable(fault):
            fault = fault()
        content = self.files.get(path, b"")
        headers = {"Location": self.redirects.get(path, ""), **self.headers}
        etag = f'"{hashlib.sha256(content).hexdigest()}"'
        headers |= {"ETag": etag} if self.has_etags else {}
        headers |= {"Accept-Ranges": "bytes"} if self.has_ranges else {}
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", ""))
        is_same = request.headers.get("If-Range") in (None, etag, headers.get("Last-Modified"))
        if isinstance(fault, int):
            status, content = fault, b""
        elif path not in self.files:
            status = 302 if path in self.redirects else 404
        elif request.headers.get("If-None-Match") == etag:
            status, content = 304, b""
        elif wanted and self.has_ranges and (is_same or not self.heeds_if_range):
            start, last = int(wanted[1]), int(wanted[2] or len(content) - 1)
            if fault == "short":
                fault, last = None, (start + last) // 2
            headers["Content-Range"] = f"bytes {start}-{last}/{len(content)}"
            status, content = 206, content[start : last + 1]
        else:
            status = 200
        self.requests.append((path, status, request.headers))
        self.may_answer.wait()
        request.send_response(status)
        headers |= {"Content-Length": len(content)} if self.has_lengths else {}
        for name, value in headers.items():
            request.send_header(name, str(value))
        request.end_headers()
        body = content[: len(content) // 2] if fault else content
        self.bytes_sent += len(body)
        with suppress(ConnectionError):
            request.wfile.write(body)
        if fault == "stall":
            self.stalled.set()
            self._closing.wait()
