"""An HTTP server on loopback that misbehaves to order."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class WebServer:
    """`files` maps a path to its bytes. Each of `faults` spoils one request: a status, "drop" or "stall"."""

    def __init__(self):
        self.files, self.redirects, self.faults = {}, {}, []
        self.posted = []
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
        path = request.path.partition("?")[0]
        fault = self.faults.pop(0) if self.faults else None
        content = self.files.get(path, b"")
        etag = f'"{hashlib.sha256(content).hexdigest()}"'
        if isinstance(fault, int):
            status = fault
        elif path not in self.files:
            status = 302 if path in self.redirects else 404
        else:
            status = 304 if request.headers.get("If-None-Match") == etag else 200
        self.requests.append((path, status, request.headers))
        body = content if status == 200 else b""
        request.send_response(status)
        request.send_header("Content-Length", str(len(body)))
        request.send_header("ETag", etag)
        request.send_header("Location", self.redirects.get(path, ""))
        request.end_headers()
        request.wfile.write(body[: len(body) // 2] if fault else body)
        if fault == "stall":
            self.stalled.set()
            self._closing.wait()
