"""Power cuts on a loop device, and file systems that fill up. These mount, so they need root."""

import gzip
import json
import random
import subprocess
import time
from pathlib import Path

from kit import WINDOW, Device, SystemTest, listener, until, unused_port


def run(*command):
    subprocess.run(command, check=True)


class Disk(SystemTest):
    def setUp(self):
        super().setUp()
        self.mounted, self.port = self.folder / "mounted", unused_port()
        self.mounted.mkdir()

    def mount(self, *arguments):
        run("mount", *arguments, self.mounted)
        self.addCleanup(run, "umount", self.mounted)

    def test_fifty_power_cuts_lose_nothing_and_count_nothing_twice(self):
        image, copy, chance = self.folder / "disk.img", self.folder / "copy.img", random.Random(1)
        run("truncate", "-s", "32M", image)
        run("mkfs.ext4", "-q", image)
        # The kernel is given no reason to write anything that the daemon has not synced.
        self.mount("-o", "loop,commit=600", image)
        self.configure(listener(self.port) + WINDOW, 'commit_interval = "50ms"', self.mounted / "state")
        daemon, device, values = self.daemon(), self.device(self.port), []
        for _ in range(50):
            cut_at = time.monotonic() + chance.uniform(0.05, 0.5)
            while time.monotonic() < cut_at:
                values.append(chance.randint(1, 3))
                device.publish(f"d{chance.randrange(20)}", values[-1])
                time.sleep(0.001)
            daemon.kill()
            run("cp", "--sparse=always", image, copy)
            run("umount", self.mounted)
            copy.replace(image)
            run("mount", "-o", "loop,commit=600", image, self.mounted)
            daemon.start()
        device.flush()
        self.assert_total(daemon, len(values), sum(values))

    def fill(self):
        filler = self.mounted / "filler"
        with self.assertRaises(OSError), filler.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(4096))
        return filler

    def publish_until_refused(self, device, fields=0):
        """Return how many messages were published, the last of which have no ack. Random fields resist compression."""
        chance = random.Random(1)
        for sent in range(100, 200_000, 100):
            for number in range(sent - 100, sent):
                noise = {f"f{n}": chance.random() for n in range(fields)}
                device.publish(f"d{number}", json.dumps({"value": 1} | noise if noise else 1))
            try:
                device.flush(patience=4)
            except TimeoutError:
                return sent
        raise AssertionError("the disk never filled")

    def test_on_a_disk_that_something_else_fills_it_pauses_and_resumes(self):
        self.mount("-t", "tmpfs", "-o", "size=16m", "tmpfs")
        self.configure(listener(self.port) + WINDOW, state=self.mounted / "state")
        daemon, device = self.daemon(), self.device(self.port)
        filler = self.fill()
        sent = self.publish_until_refused(device)
        daemon.logged("the disk is full")
        self.assertLessEqual(daemon.total()[0], sent - len(device.unacknowledged))
        filler.unlink()
        device.flush()
        self.assert_total(daemon, sent, sent)

    def test_it_starts_on_a_full_disk_and_takes_readings_when_there_is_room(self):
        self.mount("-t", "tmpfs", "-o", "size=16m", "tmpfs")
        self.configure(listener(self.port) + WINDOW, state=self.mounted / "state")
        filler, daemon = self.fill(), self.daemon(ready="the disk is full")
        filler.unlink()
        daemon.logged("listens on")
        self.device(self.port).publish("d", 3)
        self.assert_total(daemon, 1, 3)

    def test_a_full_disk_only_delays_a_migration(self):
        self.mount("-t", "tmpfs", "-o", "size=16m", "tmpfs")
        fixture, state = Path(__file__).parents[1] / "simulation/format-1-site", self.mounted / "state"
        state.mkdir()
        (state / "state.redb").write_bytes(gzip.decompress((fixture / "state.redb.gz").read_bytes()))
        self.configure(listener(self.port) + '[[sink]]\nname = "cloud"\ntype = "stdout"\n', state=state)
        filler, daemon = self.fill(), self.daemon(ready="the disk is full")
        filler.unlink()
        daemon.logged("listens on")
        released = map(json.loads, gzip.decompress((fixture / "cloud.jsonl.gz").read_bytes()).splitlines())
        # The gateway's clock was right for these, so no correction changes them.
        waiting = [record for record in released if 1767225630000 < record["at"] < 1767225670000]
        self.assertGreater(len(waiting), 100)
        until("the backlog", lambda: all(record in daemon.records() for record in waiting))

    def test_a_backlog_that_fills_the_disk_drains_and_makes_room(self):
        self.mount("-t", "tmpfs", "-o", "size=8m", "tmpfs")
        uplink = unused_port()
        sink = f'[[sink]]\nname = "up"\ntype = "mqtt"\nurl = "mqtt://127.0.0.1:{uplink}"\n'
        self.configure(listener(self.port, "") + WINDOW + sink, state=self.mounted / "state")
        daemon, device = self.daemon(), self.device(self.port)
        sent = self.publish_until_refused(device, 30)
        daemon.logged("the disk is full")

        daemon.kill()  # so that the subscriber is there before the first record
        upstream = self.subscriber(self.broker("allow_anonymous true\nmax_queued_messages 0", uplink))
        daemon.start()
        device.flush()
        self.assert_total(upstream, sent, sent)
        until("the reserve", (self.mounted / "state/reserve").exists)

    def test_dropping_the_backlog_of_a_removed_sink_makes_room(self):
        self.mount("-t", "tmpfs", "-o", "size=8m", "tmpfs")
        sink = f'[[sink]]\nname = "up"\ntype = "mqtt"\nurl = "mqtt://127.0.0.1:{unused_port()}"\ntypes = ["reading"]\n'
        self.configure(listener(self.port, 'device = "one"') + sink, state=self.mounted / "state")
        daemon, device = self.daemon(), self.device(self.port)
        self.publish_until_refused(device, 30)
        daemon.kill()
        self.configure(listener(self.port, 'device = "one"'), state=self.mounted / "state")
        daemon.start()
        time.sleep(3)  # it first tries what it can do by itself
        self.assertTrue(self.ask("status")[0]["paused"])
        self.assertEqual(self.complete("outbox", "drop", "up", "--yes").returncode, 0)
        device.flush()


SLOW_CARD = """
#include <unistd.h>
int fsync(int file) { return usleep(access("slow", F_OK) ? 0 : 1500000); }
int fdatasync(int file) { return fsync(file); }
"""


class SlowCard(SystemTest):
    def test_a_stop_stores_all_that_has_arrived(self):
        library, port = self.folder / "slow.so", unused_port()
        source = SLOW_CARD.replace("slow", str(self.folder / "slow"))
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, "-xc", "-"], input=source.encode(), check=True)
        alarm = '[[function]]\nname = "hot"\ntype = "threshold"\nfield = "value"\nabove = 1\n'
        self.configure(listener(port) + alarm)
        daemon, device = self.daemon({"LD_PRELOAD": str(library)}), self.device(port)
        device.publish("first", 0)
        device.flush()
        (self.folder / "slow").touch()
        # Each of these raises or clears the alarm, and so asks for a commit.
        for number in range(500):
            device.exchange(Device.frame(0x30, Device.string("d"), b"20"[number % 2 :][:1]))
            time.sleep(0.001)
        daemon.process.terminate()
        self.assertEqual(daemon.process.wait(), 0)
        (self.folder / "slow").unlink()
        daemon.start()
        self.assertEqual(self.ask("status")[0]["sources"][0]["readings"]["accepted"], 501)
