"""The commands that ask a running daemon, and reloading."""

import itertools
import json
import os
import pty
import shutil
import signal
import socket
import subprocess
import time
import unittest

import duckdb
from kit import WINDOW, listener, until, unused_port
from upstream import READINGS, STAMPED, SinkTest, sink

STDOUT = '[[sink]]\nname = "out"\ntype = "stdout"\n'


def tcp(port, name="wire"):
    return f'[[source]]\nname = "{name}"\ntype = "tcp"\nlisten = "127.0.0.1:{port}"\nformat = "csv"\n'


def connect(port):
    def attempt():
        try:
            return socket.create_connection(("127.0.0.1", port))
        except ConnectionRefusedError:
            return None

    return until("the port", attempt)


def comparable(records):
    """The daemon works out a revision in steps, so it may be made a little later than in a replay."""
    records = [own | {"at": None} if own.get("pane") == "late" else own for own in records]
    return sorted(records, key=lambda own: own["at"] is None)


class Commands(SinkTest):
    def test_a_daemon_that_is_down_is_said_to_be_and_its_socket_is_private(self):
        self.configure(
            listener(self.port) + sink("mqtt", 'url = "mqtt://127.0.0.1:1"\npassword = "${P}"\nusername = "u"'),
            state="s" * 150,
        )
        self.assertIn("is not running", self.complete("status").stderr)
        daemon = self.daemon({"P": "hunter2"})
        self.assertEqual((self.folder / ("s" * 150) / "control.sock").stat().st_mode & 0o777, 0o660)
        until("the sink's error", lambda: "refused" in self.complete("status").stdout)
        self.assertRegex(self.complete("status").stdout, r"up +mqtt +DOWN")
        daemon.kill()
        done = self.complete("devices")
        self.assertEqual((done.returncode, "is not running" in done.stderr), (1, True))

    def test_the_worst_devices_come_first_and_a_rejection_is_explained(self):
        self.configure(listener(self.port, STAMPED) + WINDOW)
        self.daemon()
        for name, skew in [("good", 0), ("ahead", 60), ("behind\x1b[2J", -600)]:
            self.send([{"ts": int((time.time() + skew) * 1000), "value": 1}], name)
        self.send([{"value": 1}], "ahead")
        self.send([{"value": number} for number in range(200)], "noisy")
        self.assertEqual(
            [own["device"] for own in self.ask("devices", "--sort", "skew", "--limit", 2)], ["behind\x1b[2J", "ahead"]
        )
        self.assertEqual([own["rejected"] for own in self.ask("devices", "--all")], [1, 0, 0])
        self.assertNotIn("\x1b", self.complete("devices").stdout + self.complete("state", "w", "behind\x1b[2J").stdout)
        self.assertRegex(self.complete("tail", "--recent", "--device", "ahead").stdout, r"^rejected .*`ts`.*value.*\n$")
        self.assertRegex(self.complete("status").stdout, r"rule w +204 +3 +0 +0 +201\n")
        self.assertIn("no device", self.complete("devices", "noisy").stderr)

    def test_state_shows_values_with_their_lives_and_timers(self):
        (self.folder / "s.rhai").write_text("""fn on_reading(r) {
            value("last").set(r.fields.value, "1h");
            for n in 0..300 { map("seen").set(`k${n}`, n); }
            set_timer("later", "10m");
        }
        fn on_timer(t) {}""")
        self.configure(listener(self.port) + '[[function]]\nname = "s"\ntype = "script"\nfile = "s.rhai"')
        self.daemon()
        self.send([7])
        shown = self.complete("state", "s", "d").stdout
        self.assertRegex(shown, r"(?s)last +value +(1h|59m \d+s) +7.*seen\[\"k99\"\] +map +- +99.*later .* gateway")
        self.assertEqual(sum(own["type"] == "state" for own in self.ask("state", "s", "d")), 301)

    def test_a_tail_is_filtered_and_one_that_is_not_read_stalls_nothing(self):
        self.configure(listener(self.port) + WINDOW)
        daemon = self.daemon()
        tail = self.program("tail", self.command("tail", "--json", "--device", "a", "--type", "reading"), "following")
        stuck = self.program("stuck", self.command("tail"), "following")
        capture = self.program("capture", self.command("capture"), "capturing")
        for reader in (stuck, capture):
            reader.process.send_signal(signal.SIGSTOP)
        self.send([1] * 40_000, "b" * 100)
        self.send([5, "x"], "a")
        self.assert_total(daemon, 40_001, 40_005)
        self.assertEqual([(own["device"], own["fields"]) for own in tail.records()], [("a", {"value": 5})])
        for reader, complaint in ((stuck, "lines were left out"), (capture, "the capture has ended")):
            reader.process.send_signal(signal.SIGCONT)
            reader.logged(complaint)

    def test_a_capture_replays_to_the_records_that_were_sent(self):
        port = unused_port()
        rules = (
            WINDOW
            + '[[function]]\nname = "f"\ntype = "silence"\nafter = "700ms"\nexpected = ["ghost"]\nsources = ["in"]\n'
        )
        clock = 'clock = { out_of_order = "200ms", idle_after = "500ms" }\n'
        self.configure(listener(self.port, STAMPED + clock + 'max_payload = "1KiB"') + tcp(port) + rules)
        daemon, file = self.daemon(), self.folder / "capture.jsonl"
        capture = self.program("capture", self.command("capture", file), "capturing")
        with connect(port) as wire:
            for step in range(30):
                stamp = int(time.time() * 1000) - (5000 if step % 7 == 6 else 0)
                self.sensor.publish("d", json.dumps({"ts": stamp, "value": step} if step != 9 else "x" * 2000))
                wire.sendall([b"value\n1", b"2\n\xff\n3", b"4\n"][min(step, 2)])
                time.sleep(0.07)
        until("silence", lambda: sum(own.get("data") == {"state": "offline"} for own in daemon.records()) >= 2)
        until("a revision", lambda: any(own.get("pane") == "late" for own in daemon.records()))
        time.sleep(2)
        capture.process.terminate()  # not SIGINT, which the children of a background job ignore
        capture.process.wait(60)
        replay = self.complete("replay", file)
        self.assertEqual(replay.returncode, 0, replay.stderr)
        sent = [own | {"id": None} for own in daemon.records()]
        replayed = [json.loads(line) | {"id": None} for line in replay.stdout.splitlines()]
        self.assertLessEqual({"on_time", "late", "event"}, {own.get("pane", own["type"]) for own in sent})
        self.assertEqual(comparable(own for own in replayed if own["type"] != "rejected"), comparable(sent))
        self.assertIn(replay.stderr.splitlines()[1], self.complete("status").stdout)

    def test_records_are_exported_retried_and_dropped(self):
        server, taken = {"refuses": {2, 4}, "is_down": False}, []

        def answer(_, records):
            values = [record["fields"]["value"] for record in records]
            if server["is_down"] or server["refuses"] & set(values):
                return 503 if server["is_down"] else 400, {}, "no good"
            taken.extend(value for value in values if value not in taken)
            return 204, {}, ""

        self.configure(
            listener(self.port) + sink("http", f'url = "{self.server(answer)}"\n{READINGS}') + STDOUT + READINGS
        )
        daemon = self.daemon()
        self.send(range(6))
        until("two set aside", lambda: self.ask("outbox")[0]["set_aside"]["records"] == 2 and len(taken) == 4)
        aside = self.ask("outbox", "export", "up", "--set-aside")
        self.assertEqual(
            [(own["record"]["fields"]["value"], "no good" in own["reason"]) for own in aside], [(2, True), (4, True)]
        )
        server["refuses"] = {4}
        self.assertEqual(self.ask("outbox", "retry", "up"), [{"queued": 2}])
        until("the retry", lambda: 2 in taken and self.ask("outbox")[0]["set_aside"]["records"] == 1)
        self.assertEqual(self.ask("outbox", "export", "up", "--set-aside")[0]["record"], aside[1]["record"])
        self.assertEqual(self.ask("outbox", "drop", "up", "--set-aside", "--yes"), [{"dropped": 1}])

        server["is_down"] = True
        self.send(range(100, 3100))
        self.assertEqual([own["fields"]["value"] for own in self.ask("outbox", "export", "up")], list(range(100, 3100)))
        self.assertIn("--yes", self.complete("outbox", "drop", "up", stdin=subprocess.DEVNULL).stderr)
        keyboard, terminal = pty.openpty()
        self.addCleanup(lambda: [os.close(end) for end in (keyboard, terminal)])
        with subprocess.Popen(self.command("outbox", "drop", "up"), stdin=terminal, stdout=-1, stderr=-1) as drop:
            self.assertIn(b"Delete 3000", drop.stderr.read(11))
            self.send([7])
            os.write(keyboard, b"y\n")
            self.assertEqual(drop.stdout.read(), b"records dropped: 3000\n")
        server["is_down"] = False
        until("the record from after the question", lambda: 7 in taken)
        self.assertEqual(sorted(taken), [0, 1, 2, 3, 5, 7])
        self.assertEqual(daemon.out.read_text().count('"reading"'), 3007)

    def test_records_after_a_restore_have_new_ids_and_those_after_a_restart_do_not(self):
        self.configure(listener(self.port) + STDOUT + READINGS)
        daemon, state, backup = self.daemon(), self.folder / "state/state.redb", self.folder / "backup"
        for value, copy in enumerate([(state, backup), (backup, state), None]):
            self.send([value])
            until("the record", lambda value=value: len(daemon.records()) > value)
            daemon.process.terminate()
            daemon.process.wait()
            if copy:
                shutil.copy(*copy)
            daemon.start()
        first, second, third = (own["id"].split("-") for own in daemon.records())
        self.assertEqual((first[0] == second[0], second[0] == third[0], second[1] == third[1]), (True, False, True))

    def test_a_backlog_is_revised_and_a_backfill_gives_a_new_rule_its_past(self):
        hours = '[[window]]\nname = "{}"\ntype = "tumbling"\nsize = "1h"\naggregates = ["count", "sum"]\n'.format
        self.configure(listener(self.port, STAMPED) + hours("first"))
        daemon, device, hour = self.daemon(), self.device(self.port), int(time.time()) // 3600 * 3600
        stamps = [time.time(), *range(hour - 3660, hour - 4 * 3600 - 1, -60)]
        for stamp in stamps:
            device.publish("d", json.dumps({"ts": int(stamp * 1000), "value": 1}))
        device.flush()

        def counts(rule):
            windows = (own for own in daemon.records() if own.get("rule") == rule and own["end"] < hour * 1000)
            return list({own["start"]: own["fields"]["value"]["count"] for own in windows}.values())

        until("the revisions", lambda: counts("first") == [60] * 3)
        self.configure(listener(self.port, STAMPED) + hours("first") + hours("second"))
        self.assertEqual(self.complete("reload").returncode, 0)
        self.assertIn('none is called "third"', self.complete("backfill", "third", "--from", "1d").stderr)
        self.assertEqual(self.complete("backfill", "second", "--from", "1d").returncode, 0)
        until("the backfill", lambda: counts("second") == [60] * 3)

    def test_after_kills_the_history_has_each_reading_once_and_duckdb_reads_it(self):
        self.configure(listener(self.port, 'labels = ["site"]') + WINDOW)
        daemon, device = self.daemon(), self.device(self.port)
        for value in range(3000):
            device.publish(f"d{value % 7}", json.dumps({"value": value, "big": 2**60 + value, "site": "=north"}))
            if value % 700 == 699:
                daemon.kill()
                daemon.start()
        device.flush()
        lines = self.complete("history", "--device", "d3", "--from", "1h").stdout.splitlines()
        self.assertEqual([json.loads(line)["fields"]["value"] for line in lines], list(range(3, 3000, 7)))
        self.assertEqual(self.ask("status")[0]["history"]["readings"], 3000)
        for kind, site in ("parquet", "=north"), ("csv", "'=north"):
            file = self.folder / f"history.{kind}"
            self.assertEqual(self.complete("history", "--format", kind, "--output", file).returncode, 0)
            figures = "count(DISTINCT value), count(*), max(big), any_value(site), bool_and(year(time) > 2000)"
            found = duckdb.sql(f"SELECT {figures} FROM '{file}'").fetchone()
            self.assertEqual(found, (3000, 3000, 2**60 + 2999, site, True))
        self.assertIn("exists already", self.complete("history", "--output", file).stderr)
        self.assertIn("no reading matches", self.complete("history", "--to", "2020-01-01").stderr)

    def test_a_backup_under_load_restores_its_backlog_its_windows_and_its_history(self):
        down = f'[[sink]]\nname = "up"\ntype = "mqtt"\nurl = "mqtt://127.0.0.1:{unused_port()}"\n'
        self.configure(listener(self.port) + WINDOW + down)
        daemon, device, backup = self.daemon(), self.device(self.port), None
        for number in itertools.count():
            device.publish(f"d{number % 50}", 1)
            time.sleep(0.001)
            if number == 2000:
                backup = subprocess.Popen(self.command("backup", self.folder / "copy"), stdout=subprocess.DEVNULL)
            if backup and backup.poll() is not None:
                break
        self.assertEqual(backup.returncode, 0)
        daemon.kill()

        (self.folder / "elsewhere").mkdir()
        shutil.copy(self.folder / "copy", self.folder / "elsewhere/state.redb")
        self.configure(listener(self.port) + WINDOW + '[[sink]]\nname = "up"\ntype = "stdout"\n', state="elsewhere")
        daemon.start()
        status = self.ask("status")[0]
        accepted = status["sources"][0]["readings"]["accepted"]
        self.assertGreater(accepted, 1000)
        self.assertEqual((len(self.complete("history").stdout.splitlines()), status["damage"]), (accepted, []))
        self.assert_total(daemon, accepted, accepted)

    def test_a_sink_that_asks_gets_health_records(self):
        self.configure(listener(self.port) + STDOUT + 'types = ["health"]')
        daemon = self.daemon()
        self.send([1, "x"])
        health = until("a record", daemon.records)[0]
        self.assertEqual(health["data"]["sources"], {"in": {"up": True, "received": 2, "accepted": 1}})


class Reload(SinkTest):
    def test_what_is_unchanged_stays_connected_and_keeps_its_state(self):
        port, other, moved = unused_port(), unused_port(), unused_port()
        batch = '[[function]]\nname = "four"\ntype = "batch"\ncount = 4\nsources = ["wire"]\n'
        self.configure(tcp(other, "gone") + listener(self.port) + tcp(port) + WINDOW + batch + STDOUT)
        daemon, wire = self.daemon(), self.enterContext(connect(port))
        wire.sendall(b"value\n1\n2\n3")
        self.send([1] * 100)
        link = self.sensor.link

        files = sink("file", 'path = "records"')
        (self.folder / "conf.d").mkdir()
        (self.folder / "conf.d/more.toml").write_text(tcp(moved, "new"))
        self.configure(tcp(port) + listener(self.port) + batch + WINDOW + files + STDOUT)
        told = self.complete("reload").stdout
        self.assertEqual(
            told, "reloaded the configuration; added source `new`; removed source `gone`; added sink `up`\n"
        )
        wire.sendall(b"0\n4\n")
        self.enterContext(connect(moved)).sendall(b"value\n1000\n")
        for _ in range(30):
            daemon.process.send_signal(signal.SIGHUP)
            for _ in range(30):
                self.sensor.publish("d", 1)
        self.sensor.flush()
        self.assert_total(daemon, 1005, 2037)
        self.assertIs(self.sensor.link, link)
        [four] = [own["data"]["readings"] for own in daemon.records() if own["type"] == "data"]
        self.assertEqual([own["fields"]["value"] for own in four], [1, 2, 30, 4])
        self.assertTrue(list(self.folder.glob("records/*/*/*.jsonl")))
        self.assertRaises(ConnectionRefusedError, socket.create_connection, ("127.0.0.1", other))

    def test_a_source_and_a_sink_that_change_under_load_lose_nothing(self):
        taken = {}

        def answer(_, records):
            taken.update((own["id"], own["fields"]["value"]) for own in records)
            return 204, {}, ""

        def configure(step):
            source = listener(self.port, f'format = "value"\nmax_connections = {10 + step}')
            self.configure(source + sink("http", f'url = "{url}/{step // 2}"\n{READINGS}'))

        url = self.server(answer)
        configure(0)
        daemon = self.daemon()
        for step in range(12):
            configure(step)
            daemon.process.send_signal(signal.SIGHUP)
            for value in range(500):
                self.sensor.publish("d", step * 500 + value)
        self.sensor.flush()
        until("all records", lambda: len(taken) >= 6000 and not self.ask("outbox")[0]["waiting"]["records"])
        self.assertEqual(sorted(taken.values()), list(range(6000)))
        self.assertNotIn("can't listen", daemon.log.read_text())

    def test_what_a_socket_holds_is_read_before_its_source_ends_even_during_a_pause(self):
        port, away = unused_port(), sink("mqtt", f'url = "mqtt://127.0.0.1:{unused_port()}"\n{READINGS}')
        self.configure(tcp(port) + away, 'outbox_limit = "64KiB"')
        daemon = self.daemon()

        def send_while_paused():
            with connect(port) as wire:
                wire.sendall(b"value\n" + b"1.0000000000000000\n" * 5000)
            until("the pause", lambda: self.ask("status")[0]["paused"])

        def accepted():
            return self.ask("status")[0]["sources"][0]["readings"]["accepted"]

        send_while_paused()
        send_while_paused()
        self.assertLessEqual(accepted(), 5000)
        self.configure(tcp(port) + "max_connections = 9\n" + away, 'outbox_limit = "64KiB"')
        self.assertEqual((self.complete("reload").returncode, accepted()), (0, 10_000))
        send_while_paused()
        daemon.process.terminate()
        daemon.process.wait()
        daemon.start()
        self.assertEqual(accepted(), 15_000)

    def test_a_bad_file_and_a_setting_that_needs_a_restart_leave_the_old_plan_running(self):
        self.configure(listener(self.port) + WINDOW)
        daemon = self.daemon()
        for settings, reason in [
            (WINDOW.replace("1s", "soon"), "tidegate.toml:13"),
            ('[status]\nlisten = "127.0.0.1:1"', "[status] takes a restart"),
        ]:
            self.configure(listener(self.port) + settings)
            done = self.complete("reload")
            self.assertEqual((done.returncode, reason in done.stderr), (1, True), done.stderr)
            daemon.logged(reason)
        self.send([1, 2])
        self.assert_total(daemon, 2, 3)


if __name__ == "__main__":
    unittest.main()
