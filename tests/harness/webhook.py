import json
import time
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler

from tests.harness.listener import Listener


@dataclass
class Request:
    method: str
    path: str
    headers: Message  # Looked up in any letter case.
    body: bytes
    received_at: float
    status: int | None = None

    @property
    def json(self):
        return json.loads(self.body)


class Webhook(Listener):
    """Records every request. `status`, `delay` (seconds), `reply` and `reply_headers` may each be set at any time, to
    a value or to a function of the request. `down()` refuses connections until `up()`."""

    def __init__(self):
        self.requests = []
        self.status, self.delay, self.reply, self.reply_headers = 200, 0, {}, {}
        super().__init__()
        self.url = f"http://{self.address}"

    @property
    def accepted(self):
        """The requests that were answered with success."""
        return [request for request in self.requests if request.status < 300]

    @property
    def bodies(self):
        return [request.json for request in self.accepted]

    @property
    def messages(self):
        """The `message` of each accepted notification."""
        return [body["message"] for body in self.bodies]

    @property
    def keys(self):
        """The Idempotency-Key of each accepted request."""
        return [request.headers["Idempotency-Key"] for request in self.accepted]

    def serve(self, connection):
        _Handler(connection, None, self)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        size = int(self.headers.get("Content-Length", 0))
        request = Request(self.command, self.path, self.headers, self.rfile.read(size), time.time())
        if len(request.body) < size:  # The sender died in mid-request.
            return

        def chosen(setting):
            return setting(request) if callable(setting) else setting

        request.status = chosen(self.server.status)
        self.server.requests.append(request)
        time.sleep(chosen(self.server.delay))
        reply = chosen(self.server.reply)
        body = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(request.status)
        headers = {"Content-Type": "application/json", "Content-Length": len(body)} | chosen(self.server.reply_headers)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_message(self, *_):
        pass
