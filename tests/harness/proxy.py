import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from tests.harness.listener import Listener, hang_up


class Proxy(Listener):
    """Forwards TCP to a URL or `host:port`. `url` is the target with the proxy's address in place of its own.

    Kafka's clients go on to the address that the broker advertises: to take a broker away, signal its process.
    """

    def __init__(self, target):
        parts = urlsplit(target if "://" in target else f"//{target}")
        self._target = (parts.hostname, parts.port)
        self._flowing = threading.Event()
        self._flowing.set()
        super().__init__()
        self.url = target.replace(f"{parts.hostname}:{parts.port}", self.address)

    def __exit__(self, *_):
        self.down()
        self._flowing.set()

    def cut(self):
        """Drop every connection and refuse new ones."""
        self.down()

    def freeze(self):
        """Keep connections open and pass nothing on."""
        self._flowing.clear()

    def restore(self):
        self._flowing.set()
        self.up()

    def serve(self, connection):
        with socket.create_connection(self._target) as upstream:
            upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(target=self._pump, args=[upstream, connection], daemon=True)
            replies.start()
            self._pump(connection, upstream)
            replies.join()

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self._flowing.wait()
                sink.sendall(data)
        hang_up(source)
        hang_up(sink)
