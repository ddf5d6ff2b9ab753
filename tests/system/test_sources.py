"""Modbus against pymodbus and a slow unit, and the serial and TCP sources."""

import fcntl
import itertools
import os
import select
import socket
import struct
import sys
import termios
import threading
import time
import unittest
from pathlib import Path

from kit import TIDEGATE, WINDOW, SystemTest, until, unused_port
from pymodbus.framer import FramerRTU

READINGS = '[[sink]]\nname = "out"\ntype = "stdout"\ntypes = ["reading"]\n'
REGISTERS = """
    units = [1, 2, 3]
    every = "200ms"
    timeout = "500ms"
    missing = [65535]
    register = [
        { name = "own", address = 0 },
        { name = "temp", address = 1, type = "i16", scale = 0.1, offset = 1 },
        { name = "net", address = 2, type = "i32" },
        { name = "volts", address = 4, type = "f32", word_order = "low_first" },
        { name = "total", address = 6, type = "u64" },
        { name = "unplugged", address = 10, scale = 0.1 },
        { name = "absent", address = 500, units = [3] },
        { name = "fine", table = "input", address = 0, type = "f64" },
        { name = "debt", table = "input", address = 4, type = "i64" },
        { name = "pump", table = "coil", address = 9 },
        { name = "door", table = "discrete", address = 1 },
    ]
"""
VALUES = {
    "temp": -20.5,
    "net": -70_000,
    "volts": 230.1,
    "total": 2**63 + 1,
    "fine": 0.1,
    "debt": -5,
    "pump": 1,
    "door": 0,
}


def source(kind, settings):
    return f'[[source]]\nname = "in"\ntype = "{kind}"\n{settings}\n'


class Sources(SystemTest):
    def terminal(self):
        """The device's end of a pseudo-terminal, and the path of the port."""
        device, port = os.openpty()
        self.addCleanup(os.close, device)
        self.addCleanup(os.close, port)
        return device, os.ttyname(port)

    def assert_polls(self, where, settings):
        server = self.program("pymodbus", [sys.executable, Path(__file__).with_name("modbus_server.py"), str(where)])
        self.configure(source("modbus", settings + REGISTERS) + READINGS)
        daemon = self.daemon()
        for rounds in (20, 50):
            until("readings", lambda rounds=rounds: len(daemon.records()) >= rounds)
            server.kill()
            server.start()
        self.assertEqual({record["device"] for record in daemon.records()}, {"1", "3"})
        whole = [record for record in daemon.records() if len(record["fields"]) > len(VALUES)]
        self.assertGreater(len(whole), 45)  # a kill may cut a poll short
        for record in whole:
            self.assertEqual(record["fields"], VALUES | {"own": int(record["device"])})
        daemon.logged("unit 2 gave no answer")
        daemon.logged("unit 3 refused to read holding 500 to 500: exception 2")

    def test_modbus_tcp(self):
        port = unused_port()
        self.assert_polls(port, f'url = "tcp://127.0.0.1:{port}"')

    def test_modbus_rtu(self):
        ends = [self.folder / name for name in ("units", "master")]
        self.program("socat", ["socat", *(f"pty,raw,echo=0,link={end}" for end in ends)])
        until("the terminals", lambda: all(end.exists() for end in ends))
        self.assert_polls(ends[0], f'path = "{ends[1]}"\nbaud = 115200')

    def test_a_late_answer_is_never_taken_for_the_next(self):
        device, path = self.terminal()
        stop = threading.Event()

        def unit():
            """Each register holds its own address. Its first answers lag far, and then every seventh."""
            held, releases = [], itertools.chain([0, 1, 0, 1, 2], itertools.cycle([9] * 6 + [0]))
            while not stop.is_set():
                if select.select([device], [], [], 0.05)[0]:
                    _, _, start, length, _ = struct.unpack(">BBHHH", os.read(device, 8))
                    body = struct.pack(f">BBB{length}H", 1, 3, 2 * length, *range(start, start + length))
                    held.append(body + FramerRTU.compute_CRC(body).to_bytes(2, "big"))
                    for _ in range(min(len(held), next(releases))):
                        os.write(device, held.pop(0))
                        time.sleep(0.02)

        thread = threading.Thread(target=unit)
        thread.start()
        self.addCleanup(thread.join)
        self.addCleanup(stop.set)
        registers = ", ".join(f'{{ name = "{at}", address = {at} }}' for at in (10, 20, 30))
        settings = f'path = "{path}"\nevery = "10ms"\ntimeout = "100ms"\nregister = [{registers}]'
        self.configure(source("modbus", settings) + READINGS)
        daemon = self.daemon()
        until("readings", lambda: len(daemon.records()) >= 15)
        values = {pair for record in daemon.records() for pair in record["fields"].items()}
        self.assertEqual(values, {("10", 10), ("20", 20), ("30", 30)})

    def test_a_serial_device_is_asked_and_its_port_reopened_when_it_falls_silent(self):
        device, path = self.terminal()
        settings = 'format = "value"\nrequest = "READ\\r"\nrequest_every = "100ms"\nreopen_after = "1s"\nstop_bits = 2'
        self.configure(source("serial", f'path = "{path}"\n{settings}') + WINDOW)
        daemon = self.daemon()
        for _ in range(5):
            self.assertEqual(os.read(device, 5), b"READ\r")
            os.write(device, b"3\r\n")
        self.assertTrue(termios.tcgetattr(device)[2] & termios.CSTOPB)
        self.assert_total(daemon, 5, 15)
        daemon.logged("nothing came for 1s")
        until("the second opening", lambda: daemon.log.read_text().count("9600 baud") >= 2)

    def test_a_port_that_is_missing_forbidden_or_busy_is_named_as_that(self):
        (_, forbidden), (_, busy) = self.terminal(), self.terminal()
        os.chmod(busy, 0o666)
        holder = os.open(busy, os.O_RDWR | os.O_NOCTTY)
        self.addCleanup(os.close, holder)
        fcntl.ioctl(holder, termios.TIOCEXCL)
        paths = {"missing": "/dev/ttyNone", "forbidden": forbidden, "busy": busy}
        self.configure(
            "".join(source("serial", f'path = "{path}"').replace("in", name, 1) for name, path in paths.items())
        )
        self.folder.chmod(0o777)
        (self.folder / "tidegate").write_bytes(Path(TIDEGATE).read_bytes())
        (self.folder / "tidegate").chmod(0o755)
        nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", self.folder / "tidegate"]
        daemon = self.program("nobody", [*nobody, "run", "--config", self.folder / "tidegate.toml"])
        for path, remedy in zip(
            paths.values(), ("there is no such port", "this user is not", "the port is busy"), strict=False
        ):
            daemon.logged(f"can't open {path}: {remedy}")

    def test_tcp_connects_again_and_drops_a_fragment(self):
        with socket.create_server(("127.0.0.1", 0)) as converter:
            url = f'url = "tcp://127.0.0.1:{converter.getsockname()[1]}"'
            self.configure(source("tcp", f'{url}\nformat = "value"') + WINDOW)
            daemon = self.daemon()
            for _ in range(3):
                with converter.accept()[0] as link:
                    link.sendall(b"00.5\n1\n2\n30")
        self.assert_total(daemon, 6, 9)

    def test_tcp_listens_and_makes_a_sender_wait_while_the_outbox_is_full(self):
        port, folder = unused_port(), self.folder / "records"
        folder.write_text("not a folder yet")
        sink = '[[sink]]\nname = "up"\ntype = "file"\npath = "records"\ntypes = ["reading"]\n'
        gateway = 'commit_interval = "100ms"\noutbox_limit = "1MB"'
        self.configure(source("tcp", f'listen = "127.0.0.1:{port}"\nformat = "value"') + sink, gateway)
        daemon = self.daemon(ready="listens on")
        with socket.create_connection(("127.0.0.1", port)) as link:
            link.sendall(b"".join(b"%d\n" % value for value in range(20_000)))
        daemon.logged("the outbox is full")
        folder.unlink()

        def lines():
            return sum(file.read_bytes().count(b"\n") for file in folder.glob("*/*/records.jsonl"))

        until(lambda: f"more than {lines()} lines:\n{daemon.log.read_text()}", lambda: lines() == 20_000)


if __name__ == "__main__":
    unittest.main()
