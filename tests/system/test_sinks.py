"""The sinks against InfluxDB, DuckDB, Mosquitto, and an HTTP server that the tests play."""

import base64
import json
import random
import shutil
import time
import unittest
import urllib.parse
import urllib.request
from pathlib import Path

import cbor2
import duckdb
from kit import WINDOW, listener, until, unused_port
from upstream import READINGS, STAMPED, SinkTest, sink


class Sinks(SinkTest):
    def test_http_waits_out_every_failure_and_sets_only_the_bad_records_aside(self):
        failures = [None, (503, {}, ""), (429, {"Retry-After": 2}, ""), (408, {}, ""), (401, {}, ""), (404, {}, "")]
        taken, times = [], []

        def answer(request, records):
            times.append(time.monotonic())
            values = [record["fields"]["value"] for record in records]
            if failures:
                return failures.pop(0)
            if {13, 77} & set(values) or len(values) > 40:
                return 413 if len(values) > 40 else 400, {}, f"no good: {request.headers['X-Key']} {request.path}"
            taken.extend(value for value in values if value not in taken)
            return 204, {}, ""

        settings = 'gzip = true\ntimeout = "1s"\nheaders.X-Key = "${KEY}"\ntls.ca_file = "ca.pem"\n'
        url = f'url = "{self.server(answer, tls=True)}/in?key=in-the-query"\n'
        self.configure(listener(self.port) + sink("http", url + settings + READINGS))
        daemon = self.daemon({"KEY": "in-the-header"})
        self.send(range(100))
        until(lambda: f"98 records: {taken}", lambda: len(taken) == 98)
        self.assertEqual(taken, [value for value in range(100) if value not in (13, 77)])
        self.assertGreaterEqual(times[3] - times[2], 2)
        until("both", lambda: daemon.log.read_text().count("set aside record") == 2)
        self.assertRegex(daemon.log.read_text(), "(?s)is paused: .* 401 .*no good")
        self.assertNotIn("in-the-", daemon.log.read_text())

    def test_http_sets_nothing_aside_while_the_server_refuses_everything(self):
        refusals, taken = [40], []

        def answer(_, records):
            refusals[0] -= 1
            if refusals[0] > 0 and "gets no record taken" not in daemon.log.read_text():
                return 400, {}, "database is required"
            taken.extend(record["fields"]["value"] for record in records)
            return 200, {}, ""

        self.configure(listener(self.port) + sink("http", f'url = "{self.server(answer)}"\n{READINGS}'))
        daemon = self.daemon()
        self.send(range(20))
        until("all records", lambda: len(taken) >= 20)
        self.assertEqual(taken, list(range(20)))

    def test_http_finds_the_good_records_behind_and_between_refused_ones(self):
        for number, good in enumerate([range(1200, 1205), range(1, 1204)]):
            taken = set()

            def answer(_, records, good=good, taken=taken):
                values = [record["fields"]["value"] for record in records]
                if not all(value in good for value in values):
                    return 422, {}, "beyond retention"
                taken.update(values)
                return 204, {}, ""

            settings = listener(self.port) + sink("http", f'url = "{self.server(answer)}"\n{READINGS}')
            self.configure(settings, state=f"state-{number}")
            daemon = self.daemon()
            self.send(range(1205))
            until("the outbox to empty", lambda: self.ask("outbox")[0]["waiting"]["records"] == 0)
            self.assertEqual((taken, self.ask("outbox")[0]["set_aside"]["records"]), (set(good), 1205 - len(good)))
            daemon.kill()

    def test_http_tries_a_refused_record_again_and_quotes_no_secret(self):
        replies, taken = [204, 404, 409], []

        def answer(request, records):
            status = replies.pop(0) if replies else 204
            taken.extend(record["fields"]["value"] for record in records if status == 204)
            login = base64.b64decode(request.headers["Authorization"].split()[1]).decode()
            echo = f"{urllib.parse.unquote(request.path)} {request.headers['Cookie']} {login}"
            return status, {}, "" if status == 204 else f"Cannot POST {echo}"

        url = f'url = "{self.server(answer)}/hook/SEKRIT1?key=SEK%52IT2&SEKRIT3"\nheaders.Cookie = "id=SEKRIT4; a=b"\n'
        self.configure(listener(self.port) + sink("http", f'{url}username = "u"\npassword = "SEKRIT5"\n{READINGS}'))
        daemon = self.daemon()
        for value in (1, 2, 3):
            self.send([value])
            until("the record", lambda value=value: value in taken)
        self.assertIn("Cannot POST", daemon.log.read_text())
        self.assertNotRegex(daemon.log.read_text(), "SEK|set aside")

    def test_each_batch_gets_one_reply_through_kills(self):
        def answer(_, record):
            time.sleep(0.05)
            return 200, {}, json.dumps([2 * reading["fields"]["value"] for reading in record["data"]["readings"]])

        recipes = Path(__file__).parents[2] / "config/recipes"
        shutil.copy(recipes / "enrichment.rhai", self.folder)
        recipe = (recipes / "enrichment.toml").read_text().replace("http://127.0.0.1:8080", self.server(answer))
        own = f'127.0.0.1:{self.port}"\nformat = "value"'
        self.configure(recipe.replace('127.0.0.1:1887"', own).replace('"30s"', '"1s"'))
        daemon, chance = self.daemon(), random.Random(1)
        for start in range(0, 1020, 170):
            self.send(range(start, start + 170), "sensors/d")
            time.sleep(chance.uniform(0, 0.4))
            daemon.kill()
            daemon.start()

        def verdicts():
            return [(record["data"]["fields"]["value"], record["data"]["verdict"]) for record in daemon.records()]

        until("all verdicts", lambda: len(verdicts()) >= 1020)
        time.sleep(1.5)
        self.assertEqual(verdicts(), [(value, 2 * value) for value in range(1020)])

    def test_influxdb_has_exact_counts_after_a_restart_in_mid_stream(self):
        http, files = unused_port(), self.folder / "influx"
        (self.folder / "influx.conf").write_text(
            f'reporting-enabled = false\nbind-address = "127.0.0.1:{unused_port()}"\n[meta]\ndir = "{files}/meta"\n'
            f'[data]\ndir = "{files}/data"\nwal-dir = "{files}/wal"\n[http]\nbind-address = "127.0.0.1:{http}"\n'
        )
        influx = self.program("influx", ["influxd", "-config", self.folder / "influx.conf"], "Listening for signals")

        def query(text):
            form = urllib.parse.urlencode({"db": "s", "q": text}).encode()
            with urllib.request.urlopen(f"http://127.0.0.1:{http}/query", form) as reply:
                series = json.load(reply)["results"][0].get("series", [])
            return {own.get("tags", {}).get("key"): own["values"][0][1:] for own in series}

        query("CREATE DATABASE s")
        sessions = WINDOW.replace('"w"', '"s"').replace('"tumbling"\nsize', '"session"\ngap')
        rules = "".join(rule + 'early = "100ms"\nallowed_lateness = "1h"\n' for rule in (WINDOW, sessions))
        settings = f'url = "http://127.0.0.1:{http}/write?db=s"\nformat = "influx"\ngzip = true\nbatch.age = "100ms"\n'
        rules += '[[function]]\nname = "f"\ntype = "deadband"\nfields = ["mood"]\n'
        source = listener(self.port, STAMPED + 'clock.out_of_order = "1h"\ndevice = "{id}"')
        self.configure(source + rules + sink("http", settings))
        daemon, now = self.daemon(), int(time.time() * 1000)
        names = ["plain", 'a b,c=d\\"\ne', "ends in \\"]
        offsets = random.Random(1).sample(range(-60_000, 0, 200), 300)
        for part in range(6):
            for name in names:
                moods = ["fine", 1, True]
                own = offsets[50 * part : 50 * part + 50]
                self.send({"id": name, "ts": now + at, "value": 2, "mood": moods[part % 3]} for at in own)
            time.sleep(0.4)
            if part == 1:
                influx.process.terminate()
                influx.process.wait()
            elif part == 2:
                # A changed rule starts a new epoch, in windows that have been written.
                daemon.kill()
                self.configure(source + rules.replace('"1h"', '"2h"') + sink("http", settings))
                daemon.start()
            elif part == 3:
                influx.start()

        expected = dict.fromkeys(["plain", 'a b,c=d%5C"%0Ae', "ends in %5C"], [300, 600])
        for rule in ("w", "s"):
            text = f'SELECT sum("value.count"), sum("value.sum") FROM {rule} GROUP BY "key"'
            until(lambda text=text: f"{expected} in {query(text)}", lambda text=text: query(text) == expected)
        self.assertTrue(query("SELECT count(replaced) FROM s") and query('SELECT count("mood.text") FROM f'))
        self.assertNotIn("set aside", daemon.log.read_text())

    def table(self, sql, levels="*/*"):
        files = f"read_json('{self.folder}/records/{levels}/*.jsonl', hive_partitioning = true, union_by_name = true)"
        return duckdb.sql(sql.replace("FILES", files)).fetchall()

    def test_the_documented_query_takes_figures_for_numbers_beside_a_late_record(self):
        window = '[[window]]\nname = "w"\ntype = "tumbling"\nsize = "1s"\nallowed_lateness = "0s"\n'
        source = listener(self.port, STAMPED + 'clock.out_of_order = "0s"')
        self.configure(source + window + sink("file", 'path = "records"'))
        self.daemon()
        hour = (int(time.time()) // 3600 - 1) * 3_600_000
        readings = ((0, 9.5), (1, 105), (2.1, 1), (1.9, 2))
        self.send({"ts": hour + int(second * 1000), "temp": temp} for second, temp in readings)
        files = self.folder / "records"
        until("a late record", lambda: any('"late"' in file.read_text() for file in files.glob("*/*/*.jsonl")))
        manual = (Path(__file__).parents[2] / "docs/sinks.md").read_text()
        query = manual.split("-- DuckDB")[1].split("```")[0].replace("'records/", f"'{files}/")
        self.assertEqual([row[-1] for row in duckdb.sql(query).fetchall()], [105])

    def test_duckdb_reads_each_record_once_after_kills_and_a_torn_line(self):
        source = listener(self.port, STAMPED + 'clock.out_of_order = "1d"')
        self.configure(source + sink("file", f'path = "records"\n{READINGS}'), gateway='commit_interval = "1s"')
        daemon, hour = self.daemon(), int(time.time()) // 3600 - 3

        def lines():
            return sum(file.read_bytes().count(b"\n") for file in self.folder.glob("records/*/*/records.jsonl"))

        for part in range(4):
            self.send({"ts": (hour + value % 2) * 3_600_000 + value, "value": part} for value in range(500))
            until("the lines", lambda part=part: lines() >= 500 * part + 500)
            daemon.kill()  # before the cursor is stored
            with next(self.folder.glob("records/*/*/records.jsonl")).open("ab") as file:
                file.write(b'{"id":"torn\0\0')
            daemon.start().logged("writes to")
        places = [time.strftime("%Y-%m-%d %H", time.gmtime((hour + own) * 3600)) for own in (0, 1)]
        found = self.table(
            "SELECT format('{} {:02d}', date::TEXT, hour::INT), count(*) FROM FILES GROUP BY 1 ORDER BY 1"
        )
        self.assertEqual(found, [(place, 1000) for place in places])

    def test_files_pause_at_their_limit_or_delete_the_oldest_and_stay_in_their_folder(self):
        settings = f'path = "records"\nfolders = "{{key}}"\nmax_size = "20kB"\n{READINGS}'
        self.configure(listener(self.port) + sink("file", settings))
        daemon = self.daemon()
        for topic in ("..", "../../up", "c"):
            self.send(range(60), topic)
        daemon.logged("reached `max_size`")
        self.assertLess(self.table("SELECT count(*) FROM FILES", "*")[0][0], 180)
        daemon.kill()
        self.configure(listener(self.port) + sink("file", settings + 'at_limit = "delete_oldest"'))
        daemon.start().logged("deleted")
        expected = [("../../up", 60), ("c", 60)]
        until(
            "the rest", lambda: self.table("SELECT device, count(*) FROM FILES GROUP BY 1 ORDER BY 1", "*") == expected
        )
        self.assertEqual(
            sorted(path.name for path in (self.folder / "records").iterdir()), ["%2E%2E%2F%2E%2E%2Fup", "c"]
        )

    def test_mqtt_sends_batches_of_cbor_within_the_brokers_limit_and_its_status(self):
        broker = self.broker("allow_anonymous true\nmessage_size_limit 2000")
        upstream = self.subscriber(broker, "-F", "%t %x")
        settings = 'format = "cbor"\nbatch.count = 50\nstatus_topic = "tidegate/{gateway}/status"\n'
        self.configure(
            listener(self.port) + sink("mqtt", f'url = "mqtt://127.0.0.1:{broker.port}"\n{settings}{READINGS}')
        )
        daemon = self.daemon()
        self.send(value / 10 for value in range(200))

        def payloads(topic):
            lines = (line.split() for line in upstream.out.read_text().split("\n")[:-1] if line)
            return [bytes.fromhex(payload) for own, payload in lines if own == f"tidegate/g/{topic}"]

        def values():
            return [record["fields"]["value"] for payload in payloads("batch") for record in cbor2.loads(payload)]

        until(lambda: f"all of {values()}", lambda: len(values()) >= 200)
        self.assertEqual(values(), [value / 10 for value in range(200)])
        self.assertLess(len(payloads("batch")), 40)
        daemon.kill()
        until("the will", lambda: payloads("status") == [b"online", b"offline"])
        command = ["mosquitto_sub", "-p", str(broker.port), "-t", "tidegate/g/status", "-C", "1"]
        later = self.program("later", command)
        until("the retained status", lambda: later.out.read_text().strip() == "offline")

    def test_a_dead_sink_that_takes_only_events_holds_no_readings_back(self):
        dead = f'[[sink]]\nname = "pager"\ntype = "mqtt"\nurl = "mqtt://127.0.0.1:{unused_port()}"\nrules = ["w"]\n'
        gateway = 'commit_interval = "100ms"\noutbox_limit = "64KiB"'
        self.configure(listener(self.port) + WINDOW.replace("1s", "1h") + dead + sink("stdout", READINGS), gateway)
        daemon = self.daemon()
        self.send(range(3000))
        until("all readings", lambda: len(daemon.records()) == 3000)


if __name__ == "__main__":
    unittest.main()
