"""What the benchmarks share: ways to feed a daemon, and to read its costs."""

import os
import random
import statistics
import subprocess
import time
from pathlib import Path

from kit import SystemTest, until

STAMPED = 'time = { field = "ts" }\n'


def mib(program, name="VmHWM"):
    return program.figure("status", name) / 1024


def cpu_seconds(program):
    threads = Path(f"/proc/{program.process.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def tcp_source(port, settings=STAMPED):
    return f'[[source]]\nname = "in"\ntype = "tcp"\nlisten = "127.0.0.1:{port}"\n{settings}\n'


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
        cost = f"{statistics.median(costs):.2f} µs each ({min(costs):.2f} to {max(costs):.2f})"
        print(f"\n{case}: {cost}, {max(peaks):.1f} MiB", end="", flush=True)


def stop(program):
    """Ends a daemon in good order. Returns the CPU seconds of its whole life."""
    program.process.terminate()
    _, program.process.returncode, usage = os.wait4(program.process.pid, 0)
    return usage.ru_utime + usage.ru_stime


def timed(command, out):
    """Runs a program to its end. Returns its CPU seconds, its MiB, and its log."""
    log = subprocess.run(["/usr/bin/time", "-f", "%U %S %M", *command], stdout=out, stderr=subprocess.PIPE, text=True)
    assert log.returncode == 0, log.stderr
    user, system, peak = map(float, log.stderr.split()[-3:])
    return user + system, peak / 1024, log.stderr


class Gauge(SystemTest):
    def status(self):
        return self.ask("status")[0]

    def accepted(self, total):
        def has_all():
            time.sleep(0.2)
            return self.status()["sources"][0]["readings"]["accepted"] >= total

        until(lambda: f"{total} readings in {self.status()['sources']}", has_all, 120)

    def drained(self):
        until("the records", lambda: time.sleep(0.2) or not self.status()["outbox"]["bytes"], 600)

    def send(self, wire, lines, total):
        wire.sendall("".join(lines).encode())
        self.accepted(total)

    def card(self, name):
        """Mounts a file system of its own at `name`. Returns a function that gives the bytes written to its device."""
        image, mounted = self.folder / f"{name}.img", self.folder / name
        mounted.mkdir()
        options = ["-q", "-b", "4096", "-E", "lazy_itable_init=0,lazy_journal_init=0"]
        subprocess.run(["mkfs.ext4", *options, image, "1G"], check=True, capture_output=True)
        subprocess.run(["mount", "-o", "loop,noatime", image, mounted], check=True)
        self.addCleanup(subprocess.run, ["umount", mounted], check=True)
        device = mounted.stat().st_dev
        counters = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
        return lambda: 512 * int(counters.read_text().split()[6])
