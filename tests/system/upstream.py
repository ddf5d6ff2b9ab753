"""A listener with one sensor, and an HTTP server that a test plays."""

import gzip
import json
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from kit import SystemTest, unused_port

STAMPED = 'time = { field = "ts", format = "unix_ms" }\n'
READINGS = 'types = ["reading"]\n'


def sink(kind, settings):
    return f'[[sink]]\nname = "up"\ntype = "{kind}"\n{settings}\n'


class SinkTest(SystemTest):
    def setUp(self):
        super().setUp()
        self.port = unused_port()
        self.sensor = self.device(self.port)

    def send(self, values, topic="d"):
        for value in values:
            self.sensor.publish(topic, json.dumps(value))
        self.sensor.flush()

    def server(self, answer, tls=False, port=0):
        """`answer` gets the request and its JSON, and gives a status, headers and a body, or None to say nothing."""

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                reply = answer(self, json.loads(gzip.decompress(body) if self.headers["Content-Encoding"] else body))
                if reply:
                    self.send_response(reply[0])
                    for name, value in (reply[1] | {"Content-Length": len(reply[2])}).items():
                        self.send_header(name, str(value))
                    self.end_headers()
                    self.wfile.write(reply[2].encode())

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        server.handle_error = lambda *_: None  # a daemon that is killed breaks its connection
        server.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.certificate("ca")
            self.certificate("server", "ca", "subjectAltName=IP:127.0.0.1")
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.folder / "server.pem", self.folder / "server.key")
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        return f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
