"""What the system tests share: the built daemon, Mosquitto, and a device that keeps its MQTT session."""

import json
import os
import select
import shutil
import socket
import subprocess
import tempfile
import time
import unittest
from collections import OrderedDict
from pathlib import Path

TIDEGATE = os.path.abspath(os.environ.get("TIDEGATE", Path(__file__).parents[2] / "target/release/tidegate"))
MOSQUITTO = os.environ.get("MOSQUITTO") or shutil.which("mosquitto") or "/usr/sbin/mosquitto"
READINGS = '[[sink]]\nname = "out"\ntype = "stdout"\ntypes = ["reading"]\n'
WINDOW = '[[window]]\nname = "w"\ntype = "tumbling"\nsize = "1s"\naggregates = ["count", "sum"]\n'


def until(what, condition, patience=60):
    """Return the first true value of `condition`."""
    give_up = time.monotonic() + patience
    while not (found := condition()):
        if time.monotonic() > give_up:
            raise AssertionError(f"waited {patience} s for {what() if callable(what) else what}")
        time.sleep(0.02)
    return found


def unused_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def source(kind, settings):
    return f'[[source]]\nname = "in"\ntype = "{kind}"\n{settings}\n'


def listener(port, settings='format = "value"'):
    return f'[[source]]\nname = "in"\ntype = "mqtt_listener"\nlisten = "127.0.0.1:{port}"\n{settings}\n'


class Program:
    """A child process. Its output adds up over its runs, and its log starts anew with each."""

    def __init__(self, folder, name, command, ready="", environment=None):
        self.out, self.log = folder / f"{name}.out", folder / f"{name}.log"
        self.command, self.ready, self.process = command, ready, None
        self.environment = os.environ | (environment or {})

    def start(self):
        with self.out.open("ab") as out, self.log.open("wb") as log:
            out.write(b"\n")  # a kill may have torn the last line
            out.flush()
            self.process = subprocess.Popen(self.command, stdout=out, stderr=log, env=self.environment)
        self.logged(self.ready)
        return self

    def logged(self, text, patience=60):
        until(lambda: f"'{text}' in:\n{self.log.read_text()}", lambda: text in self.log.read_text(), patience)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def figure(self, file, name):
        """A number from the process's entry in /proc."""
        lines = Path(f"/proc/{self.process.pid}/{file}").read_text().splitlines()
        return int(dict(line.split(":", 1) for line in lines)[name].split()[0])

    def records(self):
        """Each record once, in the order of first arrival. A repeat must be identical."""
        first = {}
        for line in self.out.read_text().splitlines():
            try:
                record = json.loads(line)
            except ValueError:
                continue
            assert first.setdefault(record["id"], record) == record, f"two contents for {record['id']}"
        return list(first.values())

    def total(self):
        """The count and sum of `value` over the highest revision of every window."""
        windows = {}
        for record in self.records():
            if record["type"] == "window" and "value" in record["fields"]:
                windows[record["key"], record["epoch"], record["start"]] = record["fields"]["value"]
        return sum(w["count"] for w in windows.values()), sum(w["sum"] for w in windows.values())


class Device:
    """MQTT 3.1.1 at QoS 1 with a persistent session: after a lost connection it resends what has no ack."""

    def __init__(self, port, window=1000):
        self.port, self.window, self.link = port, window, None
        self.unacknowledged, self.next_id, self.inbox = OrderedDict(), 0, b""

    @staticmethod
    def frame(first, *parts):
        body, length = b"".join(parts), []
        size = len(body)
        while not length or size:
            size, digit = divmod(size, 128)
            length.append(digit + (128 if size else 0))
        return bytes([first, *length]) + body

    @staticmethod
    def string(text):
        return len(text.encode()).to_bytes(2, "big") + text.encode()

    def hang_up(self):
        if self.link:
            self.link.close()
        self.link, self.inbox = None, b""

    def exchange(self, frames=b"", wait=0.0):
        """Connect if need be, send, and take the acks that have come."""
        try:
            if not self.link:
                self.link = socket.create_connection(("127.0.0.1", self.port), timeout=60)
                self.link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                hello = self.frame(0x10, self.string("MQTT"), b"\x04\x00\x00\x00", self.string("device"))
                frames = hello + b"".join(b"\x3a" + frame[1:] for frame in self.unacknowledged.values())
            self.link.sendall(frames)
            while select.select([self.link], [], [], wait)[0]:
                if not (data := self.link.recv(65536)):
                    raise ConnectionError
                self.inbox, wait = self.inbox + data, 0
        except OSError:
            self.hang_up()
            time.sleep(wait)
        whole = len(self.inbox) // 4 * 4  # a CONNACK and a PUBACK both have four bytes
        for at in range(0, whole, 4):
            if self.inbox[at] == 0x40:
                del self.unacknowledged[self.inbox[at + 2 : at + 4]]
        self.inbox = self.inbox[whole:]

    def publish(self, topic, payload):
        self.flush(leave=self.window - 1)
        payload = payload if isinstance(payload, bytes) else str(payload).encode()
        self.next_id = self.next_id % 65535 + 1
        packet_id = self.next_id.to_bytes(2, "big")
        self.unacknowledged[packet_id] = self.frame(0x32, self.string(topic), packet_id, payload)
        self.exchange(self.unacknowledged[packet_id])

    def flush(self, leave=0, patience=60):
        give_up = time.monotonic() + patience
        while len(self.unacknowledged) > leave:
            if time.monotonic() > give_up:
                raise TimeoutError(f"{len(self.unacknowledged)} messages have no ack")
            self.exchange(wait=0.05)


class SystemTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(dir="/var/tmp")))

    def program(self, *arguments, **options):
        program = Program(self.folder, *arguments, **options)
        self.addCleanup(program.kill)
        if os.environ.get("SHOW_LOGS"):
            self.addCleanup(lambda: print(program.log.read_text()[-3000:]))
        return program.start()

    def configure(self, settings, gateway='commit_interval = "200ms"', state="state"):
        (self.folder / "draft").write_text(f'[gateway]\nid = "g"\nstate_dir = "{state}"\n{gateway}\n{settings}')
        (self.folder / "draft").replace(self.folder / "tidegate.toml")

    def daemon(self, environment=None, ready="runs as"):
        # With no `timedatectl` to be found, the clock counts as set on any machine.
        environment = {"PATH": str(self.folder), "NO_PROXY": "*"} | (environment or {})
        return self.program("tidegate", self.command("run"), ready, environment)

    def command(self, *arguments):
        return [TIDEGATE, *map(str, arguments), "--config", self.folder / "tidegate.toml"]

    def complete(self, *arguments, **options):
        return subprocess.run(self.command(*arguments), capture_output=True, text=True, check=False, **options)

    def ask(self, *arguments):
        """The items of the running daemon's answer."""
        done = self.complete(*arguments, "--json")
        self.assertEqual(done.returncode, 0, done.stderr)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def certificate(self, name, authority=None, extension="keyUsage=digitalSignature"):
        """Make NAME.pem and NAME.key. Without an authority, it is one."""
        command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN={name}"
        command += f" -keyout {name}.key -out {name}.pem"
        if authority:
            command += f" -CA {authority}.pem -CAkey {authority}.key"
            command += f" -addext basicConstraints=CA:FALSE -addext {extension}"
        subprocess.run(command.split(), cwd=self.folder, check=True, capture_output=True)

    def terminal(self):
        """The device's end of a pseudo-terminal, and the path of the port."""
        device, port = os.openpty()
        self.addCleanup(os.close, device)
        self.addCleanup(os.close, port)
        return device, os.ttyname(port)

    def device(self, port, **options):
        device = Device(port, **options)
        self.addCleanup(device.hang_up)
        return device

    def broker(self, settings="allow_anonymous true", port=None):
        port = port or unused_port()
        file = self.folder / f"{port}.conf"
        logging = "".join(f"log_type {kind}\n" for kind in ("information", "notice", "subscribe"))
        file.write_text(
            f"per_listener_settings true\nlistener {port} 127.0.0.1\nuser root\nlog_dest stderr\n{logging}{settings}\n"
        )
        broker = self.program(str(port), [MOSQUITTO, "-c", file], "running")
        broker.port = port
        return broker

    def subscriber(self, broker, *options):
        command = ["mosquitto_sub", "-h", "127.0.0.1", "-p", str(broker.port), "-t", "tidegate/#", *options]
        subscriber = self.program("upstream", command)
        broker.logged("tidegate/#")
        return subscriber

    def assert_total(self, program, count, total):
        until(lambda: f"{count} readings, of which {program.total()[0]} came", lambda: program.total()[0] >= count)
        time.sleep(1.5)  # a reading counted twice would be in a later window
        self.assertEqual(program.total(), (count, total))
