"""A program for another processor, beside the host's. Give it the command that runs the other:

python3 tests/arm/test_arm.py qemu-arm -cpu cortex-a7 -L /usr/arm-linux-gnueabihf target/dist/armhf/tidegate
"""

import json
import random
import shutil
import subprocess
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "system"))
from kit import TIDEGATE, SystemTest, listener, until, unused_port

YEAR_2040 = 2_208_988_800
RULES = """
[[window]]
name = "w"
type = "sliding"
size = "3m"
every = "1m"
aggregates = ["count", "sum", "mean", "stddev", "p95", "distinct", "time_weighted_mean"]

[[function]]
name = "count"
type = "script"
file = "count.rhai"
"""
COUNT = 'fn on_reading(r) { let n = value("n"); n.set((n.get() ?? 0) + 4_000_000_000); emit(#{ n: n.get() }); }'


class Arm(SystemTest):
    def setUp(self):
        super().setUp()
        (self.folder / "count.rhai").write_text(COUNT)

    def test_a_replay_of_times_past_2038_gives_the_hosts_records(self):
        self.configure(f'[[source]]\nname = "in"\ntype = "serial"\npath = "/x"\ntime = {{ field = "ts" }}\n{RULES}')
        value = random.Random(1).uniform
        readings = ({"device": f"d{n % 3}", "ts": YEAR_2040 + n, "value": value(-1e6, 1e6)} for n in range(1000))
        (self.folder / "readings").write_text("\n".join(map(json.dumps, readings)))
        arguments = self.command("replay", "--raw", "in", self.folder / "readings")[1:]
        host, other = (subprocess.check_output([*own, *arguments]).splitlines() for own in ([TIDEGATE], OTHER))
        windows = [own for own in map(json.loads, other) if own["type"] == "window"]
        self.assertEqual(sum(own["fields"]["value"]["count"] for own in windows), 3000)
        self.assertEqual(other, host)

    def test_one_state_directory_goes_back_and_forth(self):
        port = unused_port()
        self.configure(listener(port) + RULES.replace('"3m"', '"4s"').replace('"1m"', '"2s"'))
        device, environment = self.device(port), {"PATH": str(self.folder)}
        for program in (OTHER, [TIDEGATE], OTHER, [TIDEGATE]):
            daemon = self.program("tidegate", [*program, *self.command("run")[1:]], "runs as", environment)
            for value in range(50):
                device.publish("d", value)
            device.flush()
            daemon.kill()
        daemon.start()
        self.assert_total(daemon, 2 * 200, 2 * 4 * sum(range(50)))

        def counts():
            return [own["data"]["n"] // 4_000_000_000 for own in daemon.records() if own["type"] == "data"]

        until("the script's records", lambda: len(counts()) >= 200)
        self.assertEqual(counts(), list(range(1, 201)))


if __name__ == "__main__":
    OTHER = [shutil.which(sys.argv[1]) or sys.argv[1], *sys.argv[2:]]
    unittest.main(argv=sys.argv[:1])
