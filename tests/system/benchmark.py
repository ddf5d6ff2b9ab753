"""The benchmarks of docs/performance.md. They report figures, and fail only if a reading is lost.

Run them on a quiet machine: cargo build --release && python3 tests/system/benchmark.py [-k NAME]
"""

import json
import os
import random
import shutil
import statistics
import struct
import subprocess
import time
import unittest
from pathlib import Path

from kit import WINDOW, SystemTest, listener, until, unused_port
from test_brokers import source
from test_operations import connect
from test_uplinks import UplinkTest

MEGABYTE = 1_000_000
ORDERED = 'aggregates = ["count", "increase", "time_weighted_mean"]'


def frame(*values):
    body = b"BM" + struct.pack(">HH", *values)
    return body + struct.pack(">H", sum(body))


def block(*values):
    body = b"\r\nV\t%d\r\nI\t%d\r\nChecksum\t" % values
    return body + bytes([-sum(body) % 256])


FRAMING = 'framing = { start = "BM", length = 8, checksum = "sum16" }\n'
FORMATS = {
    "json": ("", lambda *values: b'{"a":%d,"b":%d}\n' % values),
    "json rows": ('columns = ["a", "b"]', lambda *values: b"[[%d,%d]]\n" % values),
    "json with ids as keys": ('each = "{device}"', lambda *values: b'{"d":{"a":%d,"b":%d}}\n' % values),
    "bytes": (FRAMING + 'format = "bytes"\ncompute = { a = "u16be(payload, 2)", b = "u16be(payload, 4)" }', frame),
    "script": (FRAMING + 'format = "script"\nfile = "decoder.rhai"', frame),
    "ve_direct": ('format = "ve_direct"', block),
    "dsmr": ('format = "dsmr"', lambda *values: b"/M\r\n1-0:1.7.0(%d*W)\r\n1-0:2.7.0(%d*W)\r\n!\r\n" % values),
}


def mib(program, name):
    return program.figure("status", name) / 1024


def cpu_seconds(program):
    return (
        sum(int(own.read_text().split()[0]) for own in Path(f"/proc/{program.process.pid}/task").glob("*/schedstat"))
        / 1e9
    )


def mqtt_sink(port, settings=""):
    return f'[[sink]]\nname = "up"\ntype = "mqtt"\nurl = "mqtt://127.0.0.1:{port}"\n{settings}\n'


def every_second(devices, seconds, start):
    line, value = '{{"device":"d{}","ts":{},"temp":{:.1f},"hum":{:.1f}}}\n'.format, random.Random(1).uniform
    return (line(n % devices, start + n // devices, value(15, 30), value(30, 60)) for n in range(devices * seconds))


def in_turns(measure, cases, rounds):
    """Prints each case's median cost and its peak memory. A slow minute of the machine falls on all of them alike."""
    runs = [[measure(*case) for case in cases] for _ in range(rounds)]
    for case, own in zip(cases, zip(*runs, strict=True), strict=True):
        costs, peaks = zip(*own, strict=True)
        cost = f"{statistics.median(costs):.2f} µs a reading ({min(costs):.2f} to {max(costs):.2f})"
        print(f"\n{case}: {cost}, {max(peaks):.1f} MiB", end="", flush=True)


class Benchmark(SystemTest):
    def test_idle(self):
        broker, silence = self.broker(), '[[function]]\nname = "f"\ntype = "silence"\nafter = "1d"\n'
        window = WINDOW.replace("1s", "1000d") + 'zone = "UTC"\n'
        self.configure(source(broker) + window + silence + mqtt_sink(broker.port), gateway="")
        daemon, device = self.daemon(ready="is subscribed"), self.device(broker.port)
        for number in range(1000):
            device.publish(f"field/d{number}", 1)
        time.sleep(15)
        cpu, written = cpu_seconds(daemon), daemon.figure("io", "write_bytes")
        time.sleep(60)
        cpu, written = cpu_seconds(daemon) - cpu, daemon.figure("io", "write_bytes") - written
        print(f"\nidle: {cpu / 60:.4%} of a core, {written} bytes written")

    def test_alarm(self):
        broker, port = self.broker("allow_anonymous true\nset_tcp_nodelay true"), unused_port()
        threshold = '[[function]]\nname = "f"\ntype = "threshold"\nfield = "value"\nabove = 0.5\n'
        self.configure(listener(port) + threshold + mqtt_sink(broker.port), gateway="")
        upstream, device, sent = self.subscriber(broker, "-F", "%U"), self.device(port), []
        self.daemon(ready="listens on")
        device.publish("d", 0)
        time.sleep(1)
        for number in range(1, 501):
            sent.append(time.time())
            device.publish("d", number % 2)
            time.sleep(0.03)
        until("the events", lambda: len(upstream.out.read_text().split()) == len(sent))
        delays = [
            1000 * (float(came) - left) for came, left in zip(upstream.out.read_text().split(), sent, strict=True)
        ]
        print(
            f"\nalarm: median {statistics.median(delays):.1f} ms, p99 {statistics.quantiles(delays, n=100)[98]:.1f} ms"
        )

    def replay(self, readings, window, counted):
        """Its µs for a reading, and its MiB. Each reading is in `counted` windows."""
        serial = '[[source]]\nname = "in"\ntype = "serial"\npath = "/dev/x"\ntime = { field = "ts" }\n'
        self.configure(f'{serial}[[window]]\nname = "w"\n{window}')
        file = self.folder / f"{readings}.jsonl"
        if not file.exists():
            file.write_text("".join(every_second(100, readings // 100, 1_767_225_600)))
        command = ["/usr/bin/time", "-f", "%U %S %M", *self.command("replay", "--raw", "in", file)]
        with (self.folder / "records").open("w+") as out:
            report = subprocess.run(command, stdout=out, stderr=subprocess.PIPE, check=True).stderr
            out.seek(0)
            self.assertEqual(sum(json.loads(own)["fields"]["temp"]["count"] for own in out), readings * counted)
        user, system, peak = map(float, report.split()[-3:])
        return (user + system) / readings * 1e6, peak / 1024

    def test_scaling(self):
        sliding = 'type = "sliding"\nsize = "{0}{1}"\nevery = "1{1}"\n'.format
        cases = [(readings, 'type = "tumbling"\nsize = "60s"', 1) for readings in (300_000, 3_000_000)]
        cases += [(3_000_000, sliding(overlap, "m"), overlap) for overlap in (6, 60)]
        cases += [(300_000, sliding(overlap, "s"), overlap) for overlap in (10, 100, 1000)]
        cases += [(300_000, sliding(overlap, "s") + ORDERED, overlap) for overlap in (10, 100)]
        in_turns(self.replay, cases, 5)

    def test_aggregates(self):
        names = ("mean", "change", "circular_mean", "histogram", "integral", "increase", "interpolated_increase")
        lists = [f'aggregates = ["count", "{name}"]\n' + 'hold = "10m"' * (name == "integral") for name in names]
        minutes = 'type = "tumbling"\nsize = "60s"\n'
        in_turns(self.replay, [(300_000, minutes + aggregates, 1) for aggregates in lists], 5)
        in_turns(self.slide, [(60, 100, 3000, aggregates, 60) for aggregates in lists], 3)

    def decode(self, name, where, readings=200_000):
        """The µs for a reading with two fields in one of the `FORMATS`, and the MiB."""
        settings, encode = FORMATS[name]
        port, value = unused_port(), random.Random(1).randrange
        window = '[[window]]\nname = "w"\ntype = "tumbling"\nsize = "60s"\n'
        tcp = f'[[source]]\nname = "in"\ntype = "tcp"\nlisten = "127.0.0.1:{port}"\n'
        self.configure(f"{tcp}{settings}\n{window}", "", f"state-{port}")
        (self.folder / "decoder.rhai").write_text("fn decode(bytes) { #{ a: u16be(bytes, 2), b: u16be(bytes, 4) } }")
        stream = b"".join(encode(value(9999), value(9999)) for _ in range(readings))
        if where == "replay":
            (self.folder / "stream").write_bytes(stream)
            command = [
                "/usr/bin/time",
                "-f",
                "%U %S %M",
                *self.command("replay", "--raw", "in", self.folder / "stream"),
            ]
            report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
            self.assertIn(f"{readings} accepted", report)
            user, system, peak = map(float, report.split()[-3:])
            return (user + system) / readings * 1e6, peak / 1024
        daemon = self.daemon()
        with connect(port) as wire:
            wire.sendall(stream)
            self.send(wire, [], readings)
        cost = cpu_seconds(daemon) / readings * 1e6, mib(daemon, "VmHWM")
        daemon.kill()
        return cost

    def test_formats(self):
        in_turns(self.decode, [(name, where) for name in FORMATS for where in ("replay", "daemon")], 3)

    def slide(self, overlap, devices=100, seconds=3000, aggregates="", every=1):
        """The daemon's µs for a reading, and its MiB. With `every` of 1, each reading is a slice and a record."""
        port, readings = unused_port(), devices * seconds
        tcp = f'[[source]]\nname = "in"\ntype = "tcp"\nlisten = "127.0.0.1:{port}"\ntime = {{ field = "ts" }}\n'
        window = f'[[window]]\nname = "w"\ntype = "sliding"\nsize = "{overlap}s"\nevery = "{every}s"\n{aggregates}\n'
        self.configure(tcp + window + mqtt_sink(unused_port()), "", f"state-{port}")
        daemon = self.daemon()
        with connect(port) as wire:
            wire.settimeout(600)
            self.send(wire, every_second(devices, seconds, int(time.time()) - 86_400), readings)
        cost = cpu_seconds(daemon) / readings * 1e6, mib(daemon, "VmHWM")
        daemon.kill()
        shutil.rmtree(self.folder / f"state-{port}")
        return cost

    def test_overlap(self):
        in_turns(self.slide, [(overlap,) for overlap in (10, 100, 1000)], 5)
        in_turns(self.slide, [(overlap, 100, 3000, ORDERED) for overlap in (10, 100, 1000)], 3)
        in_turns(self.slide, [(10_000, 100, 25_000)], 1)

    def test_sliding_fleet(self):
        in_turns(self.slide, [(overlap, devices, 250) for devices in (1000, 5000) for overlap in (10, 100)], 1)

    def month(self, is_newest_first, aggregates):
        """The daemon's µs for a reading of a month's backlog, one every 10 s, and its MiB."""
        port, readings = unused_port(), 30 * 8640
        tcp = f'[[source]]\nname = "in"\ntype = "tcp"\nlisten = "127.0.0.1:{port}"\ntime = {{ field = "ts" }}\n'
        window = f'[[window]]\nname = "w"\ntype = "tumbling"\nsize = "5m"\n{aggregates}\n'
        self.configure(tcp + window + mqtt_sink(unused_port()), "", f"state-{port}")
        daemon, now = self.daemon(), int(time.time())
        lines = [
            f'{{"device":"d","ts":{now - age * 10},"temp":{age % 97 / 4},"kwh":{-age}}}\n' for age in range(readings)
        ]
        with connect(port) as wire:
            self.send(wire, lines if is_newest_first else reversed(lines), readings)
        time.sleep(4)
        until("the revisions", lambda: not self.ask("status")[0]["history"]["revising"])
        cost = cpu_seconds(daemon) / readings * 1e6, mib(daemon, "VmHWM")
        until("the windows", lambda: self.ask("outbox")[0]["waiting"]["records"] >= 30 * 288 - 1)
        daemon.kill()
        return cost

    def test_month(self):
        in_turns(self.month, [(order, aggregates) for aggregates in ("", ORDERED) for order in (False, True)], 3)

    def test_history(self):
        """A hundred devices report two slowly moving fields every 10 s, for ten days."""
        port, chance, start = unused_port(), random.Random(1), int(time.time()) - 10 * 86_400
        tcp = f'[[source]]\nname = "in"\ntype = "tcp"\nlisten = "127.0.0.1:{port}"\ntime = {{ field = "ts" }}\n'
        self.configure(tcp, "")
        daemon, levels = self.daemon(), [200] * 200
        with connect(port) as wire:
            for day in range(10):
                lines = []
                for step in range(day * 8640, day * 8640 + 8640):
                    levels = [level + chance.choice((-1, 0, 0, 1)) for level in levels]
                    stamp = start + step * 10
                    lines += (
                        f'{{"device":"d{n}","ts":{stamp},"temp":{levels[n] / 10},"hum":{levels[n + 100] / 10}}}\n'
                        for n in range(100)
                    )
                self.send(wire, lines, (day + 1) * 864_000)
        daemon.kill()
        began = time.monotonic()
        daemon.start()
        restart, began = time.monotonic() - began, time.monotonic()
        found = len(self.complete("history", "--device", "d7", "--from", "5d", "--to", "4d").stdout.splitlines())
        query, size = time.monotonic() - began, self.ask("status")[0]["history"]["bytes"]
        print(f"\nhistory: {size / 8_640_000:.2f} bytes a reading; {found} in {query:.2f} s; start {restart:.2f} s")

    def test_addresses(self):
        count = 'let n = value("n"); n.set((n.get() ?? 0) + 1); set_timer("t", "1h");'
        (self.folder / "count.rhai").write_text(f"fn on_reading(r) {{ {count} }}\nfn on_timer(t) {{}}")
        function = '[[function]]\nname = "f"\ntype = '
        rules = {
            "no rule": "",
            "batch": function + '"batch"\nage = "1h"',
            "script": function + '"script"\nfile = "count.rhai"',
        }
        for addresses in (100_000, 1_000_000):
            for name, rule in rules.items():
                port, order = unused_port(), random.Random(1).sample(range(addresses), addresses)
                self.configure(
                    f'[[source]]\nname = "in"\ntype = "tcp"\nlisten = "127.0.0.1:{port}"\n{rule}', "", f"state-{port}"
                )
                daemon = self.daemon()
                with connect(port) as wire:
                    self.feed(wire, order, addresses)
                    cpu = cpu_seconds(daemon)
                    self.feed(wire, order[:100_000], addresses + 100_000)
                    cost = (cpu_seconds(daemon) - cpu) * 10
                print(
                    f"\n{addresses} addresses, {name}: {cost:.1f} µs a reading, {mib(daemon, 'VmHWM'):.1f} MiB", end=""
                )
                if (addresses, name) == (1_000_000, "script"):
                    for question in ("status", "devices", "devices --sort skew"):
                        began = time.monotonic()
                        self.ask(*question.split())
                        print(
                            f"\n`{question}`: {time.monotonic() - began:.3f} s, {mib(daemon, 'VmHWM'):.1f} MiB", end=""
                        )
                daemon.kill()

    def feed(self, wire, devices, total):
        self.send(wire, (f'{{"device":"d{number}","value":1}}\n' for number in devices), total)

    def send(self, wire, lines, total):
        wire.sendall("".join(lines).encode())
        until("the readings", lambda: self.ask("status")[0]["sources"][0]["readings"]["accepted"] == total, 600)

    def test_backlog(self):
        port, uplink, devices = unused_port(), unused_port(), 100
        window = '[[window]]\nname = "w"\ntype = "tumbling"\nsize = "1s"\n'
        self.configure(listener(port, 'time = { field = "ts" }') + window + mqtt_sink(uplink), gateway="")
        daemon, device, sent = self.daemon(), self.device(port), 0
        start = int(time.time()) - 86_400

        def publish(seconds):
            """Each reading makes one record, of about 500 bytes."""
            nonlocal sent
            for _ in range(seconds):
                values = {"ts": start + sent // devices, "temp": 21.5, "humidity": 40.5, "pressure": 1013.2, "mv": 3300}
                for number in range(devices):
                    device.publish(f"d{number}", json.dumps(values))
                sent += devices
            device.flush()

        publish(10)
        before = mib(daemon, "VmHWM")
        costs = []
        for unmeasured, measured in ((0, 1060), (8480, 1060)):
            publish(unmeasured)
            cpu = cpu_seconds(daemon)
            publish(measured)
            costs.append((cpu_seconds(daemon) - cpu) / measured / devices * 1e6)
        building = mib(daemon, "VmHWM")
        on_disk = sum(part.stat().st_blocks * 512 for part in (self.folder / "state/outbox").iterdir())

        daemon.kill()
        began = time.monotonic()
        daemon.start()
        publish(1)
        restart = time.monotonic() - began

        daemon.kill()
        broker = self.broker("allow_anonymous true\nmax_queued_messages 0", uplink)
        upstream, began = self.subscriber(broker, "-F", "%l"), time.monotonic()
        daemon.start()

        def sizes():
            time.sleep(1)
            return [int(size) for size in upstream.out.read_text().split()]

        # The last few windows of each device stay open.
        until("the backlog", lambda: len(sizes()) >= sent - 7 * devices, patience=600)
        print(
            f"\nbacklog: {len(sizes())} records, {sum(sizes()) / MEGABYTE:.0f} MB, {on_disk / MEGABYTE:.0f} MB on disk"
            f"\na reading: {costs[0]:.0f} µs in its first tenth, {costs[1]:.0f} in its last"
            f"\npeak memory: {before:.1f} MiB before, {building:.1f} building, {mib(daemon, 'VmHWM'):.1f} draining"
            f"\nfrom a kill to the next ack: {restart:.1f} s; drained in {time.monotonic() - began:.0f} s"
        )

    def card(self, name):
        """Mounts a file system of its own at `name`. Returns a function that gives the bytes written to its device."""
        image, mounted = self.folder / f"{name}.img", self.folder / name
        mounted.mkdir()
        options = ["-q", "-b", "4096", "-E", "lazy_itable_init=0,lazy_journal_init=0"]
        subprocess.run(["mkfs.ext4", *options, image, "1G"], check=True, capture_output=True)
        subprocess.run(["mount", "-o", "loop", image, mounted], check=True)
        self.addCleanup(subprocess.run, ["umount", mounted], check=True)
        device = mounted.stat().st_dev
        counters = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
        return lambda: 512 * int(counters.read_text().split()[6])

    def rate_with_311(self, rate, broker_settings="", seconds=10):
        """Whether this rate loses nothing."""
        broker = self.broker(f"allow_anonymous true\n{broker_settings}")
        bytes_written = self.card(f"state-{broker.port}")
        self.configure(source(broker, settings='protocol = "3.1.1"') + WINDOW, gateway="", state=f"state-{broker.port}")
        daemon, device = self.daemon(), self.device(broker.port)
        daemon.logged("is subscribed")
        counted, written, began = daemon.total()[0], bytes_written(), time.monotonic()
        for number in range(seconds * rate):
            if (early := began + number / rate - time.monotonic()) > 0:
                time.sleep(early)
            device.publish(f"field/d{number % 10}", 1)
        took, written = time.monotonic() - began, bytes_written() - written
        time.sleep(12)
        lost = seconds * rate - (daemon.total()[0] - counted)
        wear = written / took * 86_400 / 1e9
        print(f"\n3.1.1 {broker_settings}: {seconds * rate / took:.0f}/s, {lost} lost, {wear:.1f} GB a day", end="")
        daemon.kill()
        return lost == 0

    def test_311(self):
        # This one commits so seldom that a commit more or less would decide a short run.
        self.assertTrue(self.rate_with_311(1000, "max_inflight_messages 8192", seconds=60))
        self.assertTrue(self.rate_with_311(1000))
        for rate in (2000, 4000, 8000, 16_000):
            if not self.rate_with_311(rate):
                break


class Uplinks(UplinkTest):
    def test_alarm_on_a_slow_link(self):
        for kind, settings in [("mqtt", ""), ("mqtt", "batch = {}"), ("http", "")]:
            delays, _ = self.alarm_behind_a_backlog(kind, settings)
            print(f"\n{kind} {settings}: an alarm takes {min(delays):.2f} to {max(delays):.2f} s", end="")

    def test_bytes_of_a_window(self):
        for settings in ("", 'batch.age = "2s"', 'batch.age = "2s"\ngzip = true'):
            print(f"\n{settings!r}: {self.bytes_of_an_hourly_window(settings)[0]:.1f} bytes a window", end="")


if __name__ == "__main__":
    unittest.main()
