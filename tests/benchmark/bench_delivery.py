"""What the sinks cost, and how they do on slow links."""

import http.client
import os
import re
import shutil
import socket
import time

from gauge import Gauge, cpu_seconds, every_second, mib, mqtt_sink, stop, tcp_source
from kit import unused_port
from mocks import serve
from servers import Kafka, Postgres
from test_uplinks import UplinkTest
from upstream import READINGS, sink

RECORDS = int(os.environ.get("RECORDS", "1000000"))
# Each reading makes a record.
SECONDS = '[[window]]\nname = "w"\ntype = "tumbling"\nsize = "1s"\n'


def take_posts(link):
    with link.makefile("rb") as stream:
        while stream.readline():
            stream.read(int(http.client.parse_headers(stream)["Content-Length"]))
            link.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")


class Delivery(Gauge):
    def sinks(self):
        broker, url = self.broker().port, f"http://127.0.0.1:{serve(self, take_posts)}"
        return {
            "mqtt": lambda: mqtt_sink(broker),
            "mqtt, cbor": lambda: mqtt_sink(broker, 'format = "cbor"'),
            "mqtt, gzip batches": lambda: mqtt_sink(broker, "batch = {}\ngzip = true"),
            "mqtt, a template": lambda: mqtt_sink(broker, "body = '{\"t\": {{ fields.temp.mean }} }'"),
            "mqtt, home_assistant": lambda: mqtt_sink(broker, 'format = "home_assistant"'),
            "http": lambda: sink("http", f'url = "{url}"'),
            "http, influx": lambda: sink("http", f'url = "{url}"\nformat = "influx"'),
            "postgres": lambda: Postgres(self, place="/var/tmp").sink(),
            "kafka": lambda: Kafka(self).sink(),
            "stdout": lambda: sink("stdout", ""),
            "file": lambda: sink("file", 'path = "lines"'),
            "file, parquet": lambda: sink("file", 'path = "parquet"\nformat = "parquet"\nroll_after = "2s"'),
            "file, full": self.full_folder,
        }

    def full_folder(self):
        for number in range(40_000):
            (self.folder / f"full/{number}").mkdir(parents=True)
            (self.folder / f"full/{number}/records.jsonl").write_text("{}\n" * 1000)
        return sink("file", 'path = "full"\nmax_size = "120MB"\nat_limit = "delete_oldest"')

    def feed(self, settings, readings):
        port = unused_port()
        self.configure(tcp_source(port) + settings, "")
        daemon = self.daemon(ready="listens on")
        with socket.create_connection(("127.0.0.1", port)) as wire:
            self.send(wire, every_second(100, readings // 100, int(time.time()) - 86_400), readings)
        return daemon

    def test_draining(self):
        """A backlog of windows with two fields. The figures are those of the daemon that finds it at its start."""
        daemon = self.feed(SECONDS + mqtt_sink(unused_port()), RECORDS)
        stop(daemon)
        (self.folder / "state").rename(self.folder / "backlog")
        for name, make in self.sinks().items():
            if not re.search(os.environ.get("CASE", ""), name):
                continue
            shutil.copytree(self.folder / "backlog", self.folder / "state", ignore=shutil.ignore_patterns("*.sock"))
            self.configure(tcp_source(unused_port()) + SECONDS + make(), "")
            began = time.monotonic()
            daemon.start()
            time.sleep(1)
            early = mib(daemon)
            self.drained()
            took = time.monotonic() - began
            time.sleep(3 * ("parquet" in name))
            peak = mib(daemon)
            cost = stop(daemon) / RECORDS * 1e6
            print(
                f"\n{name:22} {cost:5.1f} µs a record, {took:.0f} s; {early:.0f} MiB at first, {peak:.0f} at most",
                end="",
            )
            shutil.rmtree(self.folder / "state")

    def test_forwarding(self):
        daemon = self.feed(mqtt_sink(self.broker().port, READINGS), RECORDS // 2)
        self.drained()
        print(
            f"\na reading to an MQTT sink: {cpu_seconds(daemon) / RECORDS * 2e6:.1f} µs, {mib(daemon):.0f} MiB", end=""
        )


class Uplinks(UplinkTest):
    def test_alarm_on_a_slow_link(self):
        for kind, settings in [("mqtt", ""), ("mqtt", "batch = {}"), ("http", "")]:
            delays, _ = self.alarm_behind_a_backlog(kind, settings)
            print(f"\n{kind} {settings}: an alarm takes {min(delays):.2f} to {max(delays):.2f} s", end="")

    def test_bytes_of_a_window(self):
        for settings in ("", 'batch.age = "2s"', 'batch.age = "2s"\ngzip = true'):
            print(f"\n{settings!r}: {self.bytes_of_an_hourly_window(settings)[0]:.1f} bytes a window", end="")
