"""Large and awkward sites: many addresses, long windows, backlogs, a long history, and an old broker."""

import json
import random
import shutil
import statistics
import sys
import time

import test_modbus as modbus
from cases import SCRIPTS
from gauge import Gauge, cpu_seconds, every_second, in_turns, mib, mqtt_sink, stop, tcp_source
from kit import WINDOW, listener, until, unused_port
from test_brokers import source
from test_operations import connect

MEGABYTE = 1_000_000
ORDERED = 'aggregates = ["count", "increase", "time_weighted_mean"]'


class Sites(Gauge):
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

    def test_modbus(self):
        for every, seconds in (("1s", 120), ("10ms", 20)):
            port = unused_port()
            self.program(f"pymodbus-{port}", [sys.executable, modbus.SERVER, str(port)])
            connect(port).close()
            registers = modbus.named_by_address(range(10))
            polls = f'url = "tcp://127.0.0.1:{port}"\nunits = [1, 3]\nevery = "{every}"\n{registers}'
            self.configure(modbus.source("modbus", polls) + WINDOW.replace("1s", "1m"), "", f"state-{port}")
            daemon = self.daemon()
            self.accepted(4)
            before, cpu = self.status()["sources"][0]["readings"]["accepted"], cpu_seconds(daemon)
            time.sleep(seconds)
            cpu = cpu_seconds(daemon) - cpu
            count = self.status()["sources"][0]["readings"]["accepted"] - before
            print(f"\nmodbus, every {every}: {count} polls, {cpu / count * 1e6:.0f} µs each, {mib(daemon):.0f} MiB")
            stop(daemon)

    def slide(self, overlap, devices=100, seconds=3000, aggregates="", every=1):
        """The daemon's µs for a reading, and its MiB. With `every` of 1, each reading is a slice and a record."""
        port, readings = unused_port(), devices * seconds
        window = f'[[window]]\nname = "w"\ntype = "sliding"\nsize = "{overlap}s"\nevery = "{every}s"\n{aggregates}\n'
        self.configure(tcp_source(port) + window + mqtt_sink(unused_port()), "", f"state-{port}")
        daemon = self.daemon()
        with connect(port) as wire:
            wire.settimeout(600)
            self.send(wire, every_second(devices, seconds, int(time.time()) - 86_400), readings)
        cost = cpu_seconds(daemon) / readings * 1e6, mib(daemon)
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
        window = f'[[window]]\nname = "w"\ntype = "tumbling"\nsize = "5m"\n{aggregates}\n'
        self.configure(tcp_source(port) + window + mqtt_sink(unused_port()), "", f"state-{port}")
        daemon, now = self.daemon(), int(time.time())
        lines = [
            f'{{"device":"d","ts":{now - age * 10},"temp":{age % 97 / 4},"kwh":{-age}}}\n' for age in range(readings)
        ]
        with connect(port) as wire:
            self.send(wire, lines if is_newest_first else reversed(lines), readings)
        time.sleep(4)
        until("the revisions", lambda: not self.ask("status")[0]["history"]["revising"])
        cost = cpu_seconds(daemon) / readings * 1e6, mib(daemon)
        until("the windows", lambda: self.ask("outbox")[0]["waiting"]["records"] >= 30 * 288 - 1)
        daemon.kill()
        return cost

    def test_month(self):
        in_turns(self.month, [(order, aggregates) for aggregates in ("", ORDERED) for order in (False, True)], 3)

    def test_history(self):
        """A hundred devices report two slowly moving fields every 10 s, for ten days."""
        port, chance, start = unused_port(), random.Random(1), int(time.time()) - 10 * 86_400
        self.configure(tcp_source(port), "")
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
        (self.folder / "count.rhai").write_text(SCRIPTS["count"])
        function = '[[function]]\nname = "f"\ntype = '
        rules = {
            "no rule": "",
            "batch": function + '"batch"\nage = "1h"',
            "script": function + '"script"\nfile = "count.rhai"',
        }
        for addresses in (100_000, 1_000_000):
            for name, rule in rules.items():
                port, order = unused_port(), random.Random(1).sample(range(addresses), addresses)
                self.configure(tcp_source(port, "") + rule, "", f"state-{port}")
                daemon = self.daemon()
                with connect(port) as wire:
                    self.feed(wire, order, addresses)
                    cpu = cpu_seconds(daemon)
                    self.feed(wire, order[:100_000], addresses + 100_000)
                    cost = (cpu_seconds(daemon) - cpu) * 10
                print(f"\n{addresses} addresses, {name}: {cost:.1f} µs a reading, {mib(daemon):.1f} MiB", end="")
                if (addresses, name) == (1_000_000, "script"):
                    for question in ("status", "devices", "devices --sort skew"):
                        began = time.monotonic()
                        self.ask(*question.split())
                        print(f"\n`{question}`: {time.monotonic() - began:.3f} s, {mib(daemon):.1f} MiB", end="")
                daemon.kill()

    def feed(self, wire, devices, total):
        self.send(wire, (f'{{"device":"d{number}","value":1}}\n' for number in devices), total)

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
        before = mib(daemon)
        costs = []
        for unmeasured, measured in ((0, 1060), (8480, 1060)):
            publish(unmeasured)
            cpu = cpu_seconds(daemon)
            publish(measured)
            costs.append((cpu_seconds(daemon) - cpu) / measured / devices * 1e6)
        building = mib(daemon)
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
            f"\npeak memory: {before:.1f} MiB before, {building:.1f} building, {mib(daemon):.1f} draining"
            f"\nfrom a kill to the next ack: {restart:.1f} s; drained in {time.monotonic() - began:.0f} s"
        )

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
