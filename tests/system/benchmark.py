"""What a long outage and a broker with only MQTT 3.1.1 cost. It reports figures, and fails only if a reading is lost.

Run it on a release build: python3 tests/system/benchmark.py
"""

import json
import time
import unittest

from kit import WINDOW, SystemTest, listener, until, unused_port
from test_brokers import source

MEGABYTE = 1_000_000


def mib(program, name):
    return program.figure("status", name) / 1024


class Benchmark(SystemTest):
    def test_backlog(self):
        port, uplink, devices = unused_port(), unused_port(), 100
        sink = f'[[sink]]\nname = "up"\ntype = "mqtt"\nurl = "mqtt://127.0.0.1:{uplink}"\n'
        window = '[[window]]\nname = "w"\ntype = "tumbling"\nsize = "1s"\n'
        self.configure(listener(port, 'time = { field = "ts" }') + window + sink, gateway="")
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
        publish(10_600)
        building = mib(daemon, "VmHWM")
        on_disk = (self.folder / "state/state.redb").stat().st_blocks * 512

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
            f"\npeak memory: {before:.1f} MiB before, {building:.1f} building, {mib(daemon, 'VmHWM'):.1f} draining"
            f"\nfrom a kill to the next ack: {restart:.1f} s; drained in {time.monotonic() - began:.0f} s"
        )

    def rate_with_311(self, rate, broker_settings=""):
        """Whether ten seconds at this rate lose nothing."""
        broker = self.broker(f"allow_anonymous true\n{broker_settings}")
        self.configure(source(broker, settings='protocol = "3.1.1"') + WINDOW, gateway="", state=f"state-{broker.port}")
        daemon, device = self.daemon(), self.device(broker.port)
        daemon.logged("is subscribed")
        counted, written, began = daemon.total()[0], daemon.figure("io", "write_bytes"), time.monotonic()
        for number in range(10 * rate):
            if (early := began + number / rate - time.monotonic()) > 0:
                time.sleep(early)
            device.publish(f"field/d{number % 10}", 1)
        took, written = time.monotonic() - began, daemon.figure("io", "write_bytes") - written
        time.sleep(12)
        lost = 10 * rate - (daemon.total()[0] - counted)
        wear = written / took * 86_400 / 1e9
        print(f"\n3.1.1 {broker_settings}: {10 * rate / took:.0f}/s, {lost} lost, {wear:.1f} GB a day", end="")
        daemon.kill()
        return lost == 0

    def test_311(self):
        self.assertTrue(self.rate_with_311(1000, "max_inflight_messages 8192"))
        self.assertTrue(self.rate_with_311(1000))
        for rate in (2000, 4000, 8000, 16_000):
            if not self.rate_with_311(rate):
                break


if __name__ == "__main__":
    unittest.main()
