"""The daemon behind Mosquitto, with default settings: its share of the CPU, its memory and its writes."""

import os
import random
import statistics
import time

from cases import MINUTES, function
from gauge import STAMPED, Gauge, cpu_seconds, mib, mqtt_sink
from kit import listener, until, unused_port
from test_brokers import source

WEAR_SECONDS = int(os.environ.get("WEAR_SECONDS", "300"))


class BesideBroker(Gauge):
    def start(self, devices, rules=MINUTES, has_broker=True):
        self.field = self.broker("allow_anonymous true\nmax_queued_messages 0\nset_tcp_nodelay true")
        port = self.field.port if has_broker else unused_port()
        taking = (
            source(self.field, settings=STAMPED).replace('format = "value"', "")
            if has_broker
            else listener(port, STAMPED)
        )
        self.cloud = self.broker("allow_anonymous true\nset_tcp_nodelay true")
        self.configure(taking + rules + mqtt_sink(self.cloud.port), gateway="")
        self.gateway = self.daemon(ready="is subscribed" if has_broker else "listens on")
        self.link, self.devices, self.sent, self.value = self.device(port), devices, 0, random.Random(1).uniform

    def publish(self, stamp):
        payload = f'{{"ts":{stamp:.3f},"temp":{self.value(15, 30):.1f},"hum":{self.value(30, 60):.1f}}}'
        self.link.publish(f"field/d{self.sent % self.devices}", payload)
        self.sent += 1

    def pace(self, per_second, seconds):
        began = time.monotonic()
        for number in range(int(per_second * seconds)):
            time.sleep(max(0, began + number / per_second - time.monotonic()))
            self.publish(time.time())

    def flood(self, readings, step):
        start = time.time() - readings * step
        for number in range(readings):
            self.publish(start + number * step)

    def report(self, name, work):
        sent, ours, brokers = self.sent, cpu_seconds(self.gateway), cpu_seconds(self.field)
        work()
        self.accepted(self.sent)
        ours, brokers = cpu_seconds(self.gateway) - ours, cpu_seconds(self.field) - brokers
        cost = f"{ours / (self.sent - sent) * 1e6:.1f} µs a reading, {ours / brokers:.2f} times the broker's CPU"
        print(f"\n{name}: {cost}, {mib(self.gateway):.1f} MiB", end="")

    def test_paced(self):
        self.start(1000, MINUTES.replace("1m", "10s"))
        self.pace(1000, 2)
        self.report("1,000 readings a second", lambda: self.pace(1000, 30))

    def test_alarm_amid_readings(self):
        self.start(1000, MINUTES.replace("1m", "12h") + function("threshold", 'field = "on"\nabove = 0.5'))
        upstream, sent = self.subscriber(self.cloud, "-F", "%U"), []
        self.link.publish("field/switch", f'{{"ts":{time.time():.3f},"on":0}}')
        for number in range(1, 151):
            self.pace(1000, self.value(0.1, 0.2))
            sent.append(time.time())
            self.link.publish("field/switch", f'{{"ts":{time.time():.3f},"on":{number % 2}}}')
        until("the events", lambda: len(upstream.out.read_text().split()) == len(sent))
        arrivals = map(float, upstream.out.read_text().split())
        delays = [1000 * (came - left) for came, left in zip(arrivals, sent, strict=True)]
        print(f"\nan alarm amid readings: median {statistics.median(delays):.1f} ms, most {max(delays):.1f} ms", end="")

    def test_flat_out(self):
        self.start(1000)
        self.report("flat out", lambda: self.flood(600_000, 0.001))

    def test_a_million_devices(self):
        self.start(1_000_000, MINUTES.replace("1m", "12h"))
        self.report("a million devices", lambda: self.flood(1_000_000, 0))

    def test_tables(self):
        self.start(
            1000, MINUTES + "".join(f'[[device]]\nid = "d{n}"\nlabels.site = "s{n % 50}"\n' for n in range(30_000))
        )
        self.report("30,000 device tables", lambda: self.flood(10_000, 0.001))

    def wear(self, name, per_second, devices, earlier=0, **options):
        written = self.card("state")
        self.start(devices, **options)
        self.flood(earlier, 0.001)
        self.pace(per_second, 10)
        before = written()
        self.pace(per_second, WEAR_SECONDS)
        print(f"\nwear, {name}: {(written() - before) / WEAR_SECONDS * 86_400 / 1e9:.2f} GB a day", end="")

    def test_wear_dense(self):
        self.wear("100 devices", 100, 100)

    def test_wear_sparse(self):
        self.wear("10,000 devices", 100, 10_000, 10_000, rules=MINUTES.replace("1m", "1h"))

    def test_wear_listener(self):
        self.wear("the listener", 100, 100, has_broker=False)

    def test_wear_percentiles(self):
        rules = MINUTES.replace("1m", "12h") + 'aggregates = ["count", "p99", "distinct"]\n'
        self.wear("percentiles", 1000, 1000, 600_000, rules=rules)
