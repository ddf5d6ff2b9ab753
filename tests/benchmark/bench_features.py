"""Each of the `CASES`, through `replay` and the daemon, on a small input and on one ten times as large."""

import base64
import json
import os
import random
import re
import shutil
import socket
import subprocess
import time

from cases import CASES, DEVICES, SCRIPTS
from gauge import Gauge, cpu_seconds, mib, stop, tcp_source, timed
from kit import Device, listener, unused_port

SIZES = [int(size) for size in os.environ.get("SIZES", "50000 500000").split()]


class Features(Gauge):
    def prepare(self, case, count):
        """Returns the port, the bytes to send to it, and the arguments of `replay`."""
        port, value, start = unused_port(), random.Random(1).randrange, int(time.time()) // 86_400 * 86_400 - 86_400
        readings = [
            (n % DEVICES, start + n // DEVICES, value(150, 301) / 10, value(300, 600) / 10) for n in range(count)
        ]
        payloads, file = [case.encode(*reading) for reading in readings], self.folder / "input"
        self.configure((listener if case.topic else tcp_source)(port, case.source) + case.rules, "", f"state-{port}")
        if not case.topic:
            file.write_bytes(b"".join(payloads))
            return port, file.read_bytes(), ["--raw", "in", file]
        stream = [Device.frame(0x10, Device.string("MQTT"), b"\x04\x02\x00\x00", Device.string("bench"))]
        with file.open("w") as capture:
            for (device, second, *_), payload in zip(readings, payloads, strict=True):
                line = {"at": second * 1000, "source": "in", "topic": case.topic.format(device)}
                print(json.dumps(line | {"payload_base64": base64.b64encode(payload).decode()}), file=capture)
                stream.append(Device.frame(0x30, Device.string(line["topic"]), payload))
        return port, b"".join(stream), [file]

    def measure(self, case, count):
        """The µs for a reading in `replay` and in the daemon, and the daemon's MiB."""
        port, stream, arguments = self.prepare(case, count)
        replayed, _, log = timed(self.command("replay", *arguments), subprocess.DEVNULL)
        self.assertIn(f"{count} accepted", log)
        daemon = self.daemon(ready="listens on")
        idle = cpu_seconds(daemon)
        with socket.create_connection(("127.0.0.1", port)) as wire:
            wire.sendall(stream)
            # NMEA keeps its last fix until the next.
            self.accepted(count - 1)
        peak, cost = mib(daemon), stop(daemon) - idle
        daemon.out.unlink()
        shutil.rmtree(self.folder / f"state-{port}")
        return replayed / count * 1e6, cost / count * 1e6, peak

    def test_features(self):
        for name, script in SCRIPTS.items():
            (self.folder / f"{name}.rhai").write_text(script)
        for name, case in CASES.items():
            if re.search(os.environ.get("CASE", ""), name):
                with self.subTest(name):
                    runs = [self.measure(case, int(size * case.share)) for size in SIZES]
                    figures = (f"{replay:6.2f} {daemon:6.2f} µs {peak:3.0f} MiB" for replay, daemon, peak in runs)
                    print(f"\n{name:32}", " | ".join(figures), end="", flush=True)
