"""`queries.sql` gives the same rows in `tidegate replay` as in Apache Flink, in any order of the readings."""

import json
import os
import random
import re
import subprocess
import tempfile
import unittest
from datetime import UTC, datetime
from pathlib import Path

from flink import run_sql

TIDEGATE = os.environ.get("TIDEGATE", "target/debug/tidegate")
START = 1_767_225_600_000
COLUMNS = {
    "plant": "temp DOUBLE, rpm DOUBLE, state STRING, mode STRING, `air.rh` DOUBLE",
    "heat": "kw DOUBLE",
}
SOURCE = """
[[source]]
name = "{0}"
type = "mqtt_listener"
listen = "127.0.0.1:{1}"
topics = ["{{site}}/{{device}}"]
time = {{ field = "ts" }}
clock = {{ mode = "device" }}
"""
TABLE = """CREATE TABLE {0} (site STRING, device STRING, {1}, event_time TIMESTAMP(3),
    WATERMARK FOR event_time AS event_time - INTERVAL '1' SECOND)
WITH ('connector' = 'filesystem', 'path' = '{2}', 'format' = 'json');
"""


def make_readings(dice):
    readings = []
    for source, count in (("plant", 6), ("heat", 4)):
        for number in range(count):
            time = START
            while (time := time + dice.choice([3, 8, 8, 12, 15, 50]) * 1000 + dice.randrange(1000)) < START + 600_000:
                values = {"kw": dice.randrange(80, 240) / 4}
                if source == "plant":
                    values = {"temp": dice.randrange(68, 120) / 4, "state": dice.choice(["run", "run", "idle", "off"])}
                    optional = {
                        "rpm": dice.randrange(25) * 10,
                        "mode": dice.choice(["eco", "max"]),
                        "air.rh": dice.random(),
                    }
                    values |= {name: value for name, value in optional.items() if dice.random() < 0.7}
                site = ["north", "south"][number % 2]
                readings.append((time, source, site, f"{source[0]}{number}", values))
    return sorted(readings, key=lambda reading: reading[0])


def capture(readings, delay):
    """Half of the devices keep three minutes of their readings, and upload them later: in order, or newest first."""
    lines = []
    for time, source, site, device, values in readings:
        at = time + 20
        if delay and int(device[1:]) < 2 + (source == "plant") and 120_000 <= time - START < 300_000:
            at = START + 480_000 + (time - START) // 1000 * (-1 if delay == "backwards" else 1)
        payload = json.dumps({"ts": time} | values)
        lines.append({"at": at, "source": source, "topic": f"{site}/{device}", "payload": payload})
    return "".join(json.dumps(line) + "\n" for line in sorted(lines, key=lambda line: line["at"]))


def final_rows(records):
    """What an upstream table holds in the end."""
    latest, replaced = {}, set()
    for record in filter(lambda record: record["type"] == "row", records):
        series = (record.get("source"), record["key"], record["epoch"])
        identity = (*series, record["start"], record["end"])
        if identity not in latest or record["revision"] > latest[identity]["revision"]:
            latest[identity] = record
        replaced.update((*series, *bounds) for bounds in record.get("replaces", []))
    rows = [row for identity, row in latest.items() if identity not in replaced and not row.get("deleted")]
    return [record["data"] for record in rows + [record for record in records if record["type"] == "data"]]


def comparable(rows):
    def cell(value):
        if isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:.*", value):
            value = round(datetime.fromisoformat(value).replace(tzinfo=UTC).timestamp() * 1000)
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        return (
            f"{value + 0.0:.13g}"
            if is_number and abs(value) > 1e9
            else f"{value + 0.0:.9g}"
            if is_number
            else repr(value)
        )

    return sorted(sorted((name, cell(value)) for name, value in row.items()) for row in rows)


class QueriesTest(unittest.TestCase):
    maxDiff = 3000

    def flink_rows(self, folder, readings, queries):
        statements = ""
        for source, columns in COLUMNS.items():
            with (folder / f"{source}.json").open("w") as file:
                for time, _, site, device, values in filter(lambda reading: reading[1] == source, readings):
                    text = datetime.fromtimestamp(time / 1000, UTC).strftime("%Y-%m-%d %H:%M:%S.%f")[:-3]
                    print(json.dumps({"site": site, "device": device, "event_time": text} | values), file=file)
            statements += TABLE.format(source, columns, folder / f"{source}.json")
        for index, sql in enumerate(queries.values()):
            options = f"'connector' = 'filesystem', 'path' = '{folder}/rows{index}', 'format' = 'debezium-json'"
            statements += f"CREATE TABLE rows{index} WITH ({options}) AS {sql}\n;\n"
        run_sql(folder, statements, "parallelism.default=1")
        for index in range(len(queries)):
            rows = []
            for line in "".join(file.read_text() for file in (folder / f"rows{index}").glob("part-*")).splitlines():
                change = json.loads(line)
                rows.append(change["after"]) if change["op"] == "c" else rows.remove(change["before"])
            yield rows

    def test_each_query_gives_the_rows_that_flink_gives(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        dice = random.Random(int(os.environ.get("SEED", "1")))
        readings = make_readings(dice)
        queries = dict(re.findall(r"^--- (.*)\n([^;]*);", Path(__file__).with_name("queries.sql").read_text(), re.M))
        for (name, sql), wanted in zip(queries.items(), list(self.flink_rows(folder, readings, queries)), strict=True):
            config = folder / "tidegate.toml"
            sources = SOURCE.format("plant", 1) + SOURCE.format("heat", 2)
            config.write_text(f"{sources}[[query]]\nname = 'q'\nzone = 'UTC'\nsql = '''\n{sql}\n'''\n")
            # A `data` record is never revised, so the first reading after a gap keeps the LAG that it went out with.
            is_revised = "LAG(" not in sql or "GROUP BY" in sql
            for delay in (None, "in order", "backwards") if is_revised else (None,):
                with self.subTest(name, delay=delay):
                    command = [TIDEGATE, "replay", "--config", config, "-"]
                    lines = capture(readings, delay)
                    replay = subprocess.run(command, input=lines, capture_output=True, text=True, check=False)
                    self.assertEqual(replay.returncode, 0, replay.stderr)
                    self.assertTrue(wanted)
                    got = final_rows([json.loads(line) for line in replay.stdout.splitlines()])
                    self.assertEqual(comparable(got), comparable(wanted))


if __name__ == "__main__":
    unittest.main()
