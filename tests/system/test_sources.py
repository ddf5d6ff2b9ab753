"""The serial and TCP sources."""

import fcntl
import os
import socket
import termios
import unittest
from pathlib import Path

from kit import TIDEGATE, WINDOW, SystemTest, source, until, unused_port


class Sources(SystemTest):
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
