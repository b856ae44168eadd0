"""A proxy in front of the S3 server, which answers chosen requests as a troubled S3 would."""

import contextlib
import http.client
import http.server
import threading
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Seen:
    method: str
    path: str
    headers: dict
    at: float

    @property
    def key_id(self):
        return self._scope[0]

    @property
    def region(self):
        return self._scope[2]

    @property
    def _scope(self):
        return self.headers["authorization"].partition("Credential=")[2].split("/")


class Exchange(http.server.BaseHTTPRequestHandler):
    """One request. The server's `rule` is given it, and calls one of the methods that answer."""

    def handle_any(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.seen = Seen(self.command, self.path, headers, time.monotonic())
        self.server.seen.append(self.seen)
        with contextlib.suppress(ConnectionError):
            self.server.rule(self)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_any

    def ask_s3(self):
        with contextlib.closing(http.client.HTTPConnection(self.server.upstream)) as connection:
            connection.request(self.command, self.path, self.body, self.seen.headers)
            reply = connection.getresponse()
            return reply.status, reply.getheaders(), reply.read()

    def forward(self, pieces=1, pause=0.0):
        status, headers, body = self.ask_s3()
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        for piece in range(pieces):
            time.sleep(pause)
            self.wfile.write(body[piece * len(body) // pieces : (piece + 1) * len(body) // pieces])

    def refuse(self, status, code):
        self.reply(status, "" if self.command == "HEAD" else f"<Error><Code>{code}</Code></Error>")

    def reply(self, status, text):
        body = text.encode()
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def stall(self):
        """Say nothing until the client hangs up."""
        self.rfile.read()


@contextlib.contextmanager
def proxy_to(endpoint):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Exchange) as server:
        server.upstream, server.rule, server.seen = endpoint.removeprefix("http://"), Exchange.forward, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
