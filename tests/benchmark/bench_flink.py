"""One job in `tidegate replay` and in Apache Flink: a thousand devices, each every second, in windows of a minute."""

import json
import statistics
import subprocess
from pathlib import Path

from cases import MINUTES
from flink import class_path
from gauge import Gauge, every_second, tcp_source, timed

# The difference of the two leaves out the start, and the compiling of the hot code.
SIZES = (3_000_000, 6_000_000)


class BesideFlink(Gauge):
    def cost(self, command, readings):
        with (self.folder / "windows").open("w+") as out:
            seconds, peak, _ = timed(command, out)
            out.seek(0)
            counts = (row.get("count") or row["fields"]["temp"]["count"] for row in map(json.loads, out))
            self.assertEqual(sum(counts), readings)
        return seconds, peak

    def test_flink(self):
        path, file = class_path(self.folder), self.folder / "readings"
        sources = Path(__file__).parent.glob("*.java")
        subprocess.run(["javac", "-nowarn", "-proc:none", "-cp", path, "-d", self.folder, *sources], check=True)
        self.configure(tcp_source(1884) + MINUTES)
        opens = [f"--add-opens=java.base/java.{package}=ALL-UNNAMED" for package in ("util", "lang")]
        commands = {
            "tidegate": self.command("replay", "--raw", "in", file),
            "Flink": ["java", *opens, "-Djava.net.preferIPv4Stack=true", "-cp", path, "Bench", file],
        }
        seconds = {name: [] for name in commands}
        for size in SIZES:
            with file.open("w") as lines:
                lines.writelines(
                    line.replace(',"temp', '000,"temp') for line in every_second(1000, size // 1000, 1_767_225_600)
                )
            for name, command in commands.items():
                costs, peaks = zip(*(self.cost(command, size) for _ in range(3)), strict=True)
                seconds[name].append(statistics.median(costs))
                print(f"\n{name}, {size} readings: {seconds[name][-1]:.2f} CPU s, {max(peaks):.0f} MiB", end="")
        for name, (small, large) in seconds.items():
            print(f"\n{name}, when warm: {(large - small) / (SIZES[1] - SIZES[0]) * 1e6:.2f} µs a reading", end="")
