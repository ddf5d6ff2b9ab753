"""A broker that a test plays, a slow link and an HTTP proxy, all on loopback."""

import socket
import socketserver
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from kit import Device


def serve(test, handle, receive_buffer=None):
    """Calls `handle` with each connection, in a thread. Returns the port."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with suppress(OSError, EOFError):
                handle(self.request)

    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
    server.daemon_threads = True
    if receive_buffer:
        server.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    test.addCleanup(server.server_close)
    test.addCleanup(server.shutdown)
    return server.server_address[1]


def relay(near, port, bytes_per_second=None):
    """Joins a connection to a port. The way there may be slow."""

    def pump(source, target, rate):
        with suppress(OSError):
            while data := source.recv(max(rate // 50, 1) if rate else 65536):
                time.sleep(len(data) / rate if rate else 0)
                target.sendall(data)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    with socket.create_connection(("127.0.0.1", port)) as far:
        threading.Thread(target=pump, args=(far, near, None), daemon=True).start()
        pump(near, far, bytes_per_second)


def slow_link(test, port, bits_per_second, **options):
    return serve(test, lambda near: relay(near, port, bits_per_second // 8), **options)


def proxy(test, port, heads):
    """Takes every tunnel to the one port, and adds the head of each request to `heads`."""

    def handle(near):
        head = b""
        while not head.endswith(b"\r\n\r\n"):
            head += read(near, 1)
        heads.append(head.decode())
        near.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
        relay(near, port)

    return serve(test, handle)


def read(link, length):
    data = b""
    while len(data) < length:
        if not (more := link.recv(length - len(data))):
            raise EOFError
        data += more
    return data


@dataclass
class Message:
    topic: str
    payload: bytes
    is_retained: bool
    expiry: int | None
    wire_bytes: int
    at: float


class Broker:
    """MQTT 5. `answer` gets each message, and gives a reason code, or None for no ack at all."""

    def __init__(self, test, answer=lambda _: 0):
        self.answer, self.taken, self.connections = answer, [], 0
        self.port = serve(test, self.handle)

    def handle(self, link):
        self.connections += 1
        while True:
            first, length, digits = read(link, 1)[0], 0, []
            while not digits or digits[-1] > 127:
                digits.append(read(link, 1)[0])
                length += (digits[-1] & 127) << 7 * (len(digits) - 1)
            body = read(link, length)
            if first == 0x10:
                link.sendall(Device.frame(0x20, b"\0\0\0"))
            elif first == 0xC0:
                link.sendall(Device.frame(0xD0))
            elif first >> 4 == 3:
                end = 2 + int.from_bytes(body[:2], "big")
                topic, packet_id, start = body[2:end].decode(), body[end : end + 2], end + 3 + body[end + 2]
                expiry = int.from_bytes(body[end + 4 : start], "big") if body[end + 2] else None
                size = 1 + len(digits) + length
                message = Message(topic, body[start:], bool(first & 1), expiry, size, time.monotonic())
                if (code := self.answer(message)) == 0:
                    self.taken.append(message)
                if code is not None:
                    link.sendall(Device.frame(0x40, packet_id, bytes([code])))
