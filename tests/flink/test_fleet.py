"""Three gateways, through every mishap, give the fleet's exact totals by each way of docs/fleet.md."""

import json
import math
import os
import random
import re
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import duckdb
from flink import run_sql
from pyiceberg.catalog import load_catalog

sys.path.append(str(Path(__file__).parents[1] / "system"))
from kit import TIDEGATE, SystemTest, listener, until, unused_port
from servers import FLEET, Kafka, Postgres

RULES = """
[[window]]
name = "full"
type = "tumbling"
size = "10s"
aggregates = ["count", "sum", "min", "max", "mean", "stddev", "histogram"]

[[window]]
name = "default"
type = "tumbling"
size = "10s"

[[window]]
name = "visits"
type = "session"
gap = "2s"
allowed_lateness = "7d"

[[sink]]
name = "lake"
type = "file"
path = "lake/{gateway}"
format = "parquet"
roll_after = "2s"
"""
CLOCK = (
    'time = { field = "ts", format = "unix_ms" }\nclock = { mode = "device", out_of_order = "0s", idle_after = "1s" }\n'
)
FIGURES = ["count", "sum", "mean", "min", "max", "stddev"]
# The middle of a bucket is this close to each of its values.
BUCKET_ERROR = 2 ** (1 / 64) - 1


class Fleet(SystemTest):
    def gateway(self, name, sinks):
        port, file = unused_port(), self.folder / f"{name}.toml"
        head = f'[gateway]\nid = "{name}"\nstate_dir = "{name}"\ncommit_interval = "200ms"\n'
        file.write_text(head + listener(port, CLOCK) + RULES.format(gateway=name) + sinks)
        command = [TIDEGATE, "run", "--config", file]
        return self.program(name, command, "runs as", {"PATH": str(self.folder)}), self.device(port)

    def live_through_mishaps(self, postgres, kafka):
        """Returns the values of each window, by its start."""
        sinks = postgres.sink() + kafka.sink().replace('"up"', '"stream"')
        gateways = [self.gateway(f"g{number}", sinks) for number in range(3)]
        chance, windows = random.Random(int(os.environ.get("SEED", "1"))), defaultdict(list)
        # The backlog lies across a midnight.
        backlog = (int(time.time()) // 86_400 - 1) * 86_400_000 - 30_000

        def report(link, device, stamp):
            value = chance.choice([0, -1, 1, 1, 1]) * chance.randrange(1, 4000) / 8
            windows[stamp // 10_000 * 10_000].append(value)
            link.publish(device, json.dumps({"ts": stamp, "kw": value}))

        for tick in range(140):
            now = int(time.time() * 1000)
            for daemon, link in gateways:
                # Every gateway has devices of the same names.
                report(link, "steady", now)
                report(link, "set-back", now - 15_000 * (tick >= 60))
                if tick in (5, 30, 75, 110):
                    # Each upload fills gaps of the last, which revises its windows and joins its sessions.
                    offset = {5: 0, 30: 3000, 75: 1500, 110: 4500}[tick]
                    for stamp in reversed(range(backlog + offset, backlog + 60_000, 6000)):
                        report(link, "logger", stamp)
                if chance.random() < 0.03:
                    daemon.kill()
                    daemon.start()
            if tick in (40, 85):
                (postgres.crash if tick == 40 else postgres.start)()
                for broker in (1, 2, 3):
                    kafka.do("broker_set_down" if tick == 40 else "broker_set_up", broker)
            time.sleep(0.25)
        for _, link in gateways:
            link.flush()
        return windows

    def assert_totals(self, rows, windows):
        """Each row has `rule`, `start` and the `FIGURES`."""
        visits = [row for row in rows if row["rule"] == "visits"]
        self.assertEqual(sum(row["count"] for row in visits), sum(map(len, windows.values())))
        for rule in ("full", "default"):
            own = [row for row in rows if row["rule"] == rule]
            self.assertEqual(sorted(row["start"] for row in own), sorted(windows))
            for row in own:
                values = windows[row["start"]]
                self.assertEqual((row["count"], row["min"], row["max"]), (len(values), min(values), max(values)))
                # Without `sum`, it comes from the mean.
                self.assertAlmostEqual(row["sum"], sum(values), delta=0 if rule == "full" else 1e-6)
                self.assertAlmostEqual(row["mean"], statistics.mean(values), delta=1e-6)
                if rule == "full":
                    self.assertAlmostEqual(row["stddev"], statistics.stdev(values), delta=1e-6)

    def eventually(self, find, windows):
        failures = [None]

        def is_right():
            try:
                self.assert_totals(find(), windows)
            except AssertionError as failure:
                failures.append(failure)
                time.sleep(1)
                return False
            return True

        until(lambda: f"the totals: {failures[-1]}", is_right, patience=90)

    def from_iceberg(self):
        catalog = {"uri": f"sqlite:///{self.folder}/catalog.db", "warehouse": f"file://{self.folder}/warehouse"}
        settings = {f"PYICEBERG_CATALOG__DEFAULT__{key.upper()}": value for key, value in catalog.items()}
        command = [sys.executable, FLEET / "iceberg.py", self.folder / "lake"]
        subprocess.run(command, env=os.environ | settings, check=True, capture_output=True)
        table = load_catalog("default", **catalog).load_table("tidegate.records")
        files = [task.file for task in table.scan().plan_files()]
        self.assertEqual(len({file.file_path for file in files}), len(files))
        self.assertGreaterEqual(len({file.partition[0] for file in files}), 3)
        with duckdb.connect() as database:
            database.register("records", table.scan().to_arrow())
            database.execute(f"CREATE VIEW totals AS {(FLEET / 'parquet.sql').read_text()}")
            columns = "rule, epoch_ms(start_time) AS start, count::int AS count, sum, mean, min, max, stddev"
            return database.sql(f"SELECT {columns} FROM totals").fetch_arrow_table().to_pylist()

    def from_flink(self, messages):
        (self.folder / "records").mkdir()
        for message in messages:
            with (self.folder / f"records/{message['partition']}.jsonl").open("a") as file:
                print(message["payload"], file=file)
        table = (FLEET / "files.sql").read_text().replace("/var/lib/fleet", str(self.folder))
        names = [*FIGURES, "p50", "p90", "p99"]
        start = "UNIX_TIMESTAMP(DATE_FORMAT(window_start, 'yyyy-MM-dd HH:mm:ss')) * 1000"
        select = f"SELECT rule, {start}, {', '.join(f'`{name}`' for name in names)} FROM fleet_totals;\n"
        standing = []
        for line in run_sql(self.folder, table + (FLEET / "totals.sql").read_text() + select, "parallelism.default=2"):
            rule, *figures = line[3:-1].split(", ")
            row = {"rule": rule} | dict(zip(["start", *names], map(json.loads, figures), strict=True))
            (standing.append if line.startswith("+") else standing.remove)(row)
        return standing

    def test_an_unknown_catalog_is_named(self):
        (self.folder / "records-1.parquet").touch()
        command = [sys.executable, FLEET / "iceberg.py", self.folder, "--catalog", "lake"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual(result.returncode, 2)
        self.assertIn("the catalog lake is not configured", result.stderr)

    def test_totals_are_exact_by_every_way(self):
        postgres, kafka = Postgres(self), Kafka(self)
        windows = self.live_through_mishaps(postgres, kafka)

        query = "SELECT *, extract(epoch FROM start_time) * 1000 AS start FROM tidegate_totals"
        self.eventually(lambda: postgres.rows(query), windows)
        self.eventually(self.from_iceberg, windows)
        self.assertTrue(postgres.rows("SELECT 1 FROM tidegate_windows WHERE epochs > 1"), "a clock was set back")
        self.assertTrue(postgres.rows("SELECT 1 FROM tidegate_revisions WHERE data IS NULL"), "a session was replaced")

        for name in ("g0", "g1", "g2"):
            command = [TIDEGATE, "outbox", "--json", "--config", self.folder / f"{name}.toml"]
            until(
                "the outbox to empty",
                lambda command=command: not any(
                    json.loads(line)["waiting"]["records"] for line in subprocess.check_output(command).splitlines()
                ),
            )
        rows = self.from_flink(kafka.messages())
        self.assert_totals(rows, windows)
        for row in rows:
            if row["rule"] != "full":
                self.assertIsNone(row["p50"])
                continue
            values = sorted(windows[row["start"]])
            for percent in (50, 90, 99):
                place = (len(values) - 1) * percent / 100
                low, high = values[math.floor(place)], values[math.ceil(place)]
                error = max(abs(low), abs(high)) * BUCKET_ERROR + 1e-9
                self.assertAlmostEqual(row[f"p{percent}"], low + (high - low) * (place % 1), delta=error)

    def test_kafka_and_files_have_the_same_columns(self):
        files, kafka = ((FLEET / name).read_text() for name in ("files.sql", "kafka.sql"))
        columns = re.compile(r"CREATE TABLE.*\) WITH", re.DOTALL)
        self.assertEqual(columns.search(files)[0], columns.search(kafka)[0])
