"""A loopback proxy that stands before one test server and makes its network slow or unreliable."""

import random
import socket
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

BUSY = "answer 503 without passing the request on"
DROP = "close the connection without passing the request on"
LOSE_REPLY = "pass the request on, then close the connection"
CUT_REPLY = "close the connection halfway through the reply's body"
FAULTS = (BUSY, DROP, LOSE_REPLY, CUT_REPLY)


@dataclass
class Request:
    method: str
    target: str
    headers: object
    body: bytes


class Proxy(ThreadingHTTPServer):
    """`rule(request)` may edit the request. It returns a fault, a (status, body) to answer with,
    or None. `requests` holds the method and target of each one seen, `injected` each fault."""

    request_queue_size = 256

    def __init__(self, server_port, delay=0.0):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream_port = server_port
        self.delay = delay
        self.rule = lambda request: None
        self.requests = []
        self.injected = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def fail_at_random(self, share):
        chance = random.Random(0)
        self.rule = lambda _: chance.choice(FAULTS) if chance.random() < share else None

    def fail_once(self, fault, when):
        unspent = [fault]
        self.rule = lambda request: unspent.pop() if unspent and when(request) else None


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self.relay
        raise AttributeError(name)

    def handle(self):
        with suppress(ConnectionError):  # The client was killed.
            super().handle()

    def relay(self):
        proxy = self.server
        length = int(self.headers.get("Content-Length", 0))
        request = Request(self.command, self.path, self.headers, self.rfile.read(length))
        if len(request.body) < length:
            return self.hang_up()
        proxy.requests.append((request.method, request.target))
        time.sleep(proxy.delay)
        if fault := proxy.rule(request):
            proxy.injected.append(fault)
        if fault == DROP:
            return self.hang_up()
        if fault == BUSY or isinstance(fault, tuple):
            status, body = (503, b"") if fault == BUSY else fault
            return self.answer(status, [("Content-Length", len(body))], body)

        with closing(HTTPConnection("127.0.0.1", proxy.upstream_port)) as server:
            server.request(request.method, request.target, request.body, dict(request.headers))
            reply = server.getresponse()
            body = reply.read()
        if fault == LOSE_REPLY or (fault == CUT_REPLY and not body):
            return self.hang_up()
        hop_by_hop = ("connection", "keep-alive", "transfer-encoding")
        headers = [pair for pair in reply.getheaders() if pair[0].lower() not in hop_by_hop]
        if reply.getheader("Content-Length") is None:
            headers.append(("Content-Length", len(body)))
        self.answer(reply.status, headers, body[: len(body) // 2] if fault else body)
        return self.hang_up() if fault else None

    def answer(self, status, headers, body):
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def hang_up(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)
