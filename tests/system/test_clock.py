"""The daemon under libfaketime, which steps the wall clock of that one process."""

import glob
import json
import time

from kit import WINDOW, SystemTest, listener, until, unused_port
from upstream import READINGS, SinkTest, sink

SILENCE = '[[function]]\nname = "quiet"\ntype = "silence"\nafter = "30s"\n'
STAMPED = 'time = { field = "ts" }\n[source.clock]\nout_of_order = "1s"\nidle_after = "2s"\n'


def faketime(offset):
    return {
        "LD_PRELOAD": glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")[0],
        "FAKETIME_TIMESTAMP_FILE": str(offset),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }


class Steps(SystemTest):
    def step_under(self, settings):
        """Steps forward and back while two devices report. Returns the windows."""
        offset, port = self.folder / "offset", unused_port()
        offset.write_text("+0")
        self.configure(listener(port, settings) + WINDOW + SILENCE)
        daemon, device, sent = self.daemon(faketime(offset)), self.device(port), 0
        # The first ten seconds prove the devices' skews.
        for seconds in (0, 0, 0, 0, 0, 0, 86_400, 0, -3, -3600, 0):
            (self.folder / "next").write_text(f"{seconds:+}")
            (self.folder / "next").replace(offset)
            for _ in range(40):
                sent += 1
                device.publish(f"d{sent % 2}", json.dumps({"ts": time.time(), "value": sent}))
                time.sleep(0.05)
        device.flush()
        self.assert_total(daemon, sent, sent * (sent + 1) / 2)
        records = daemon.records()
        self.assertEqual({record["type"] for record in records}, {"window"}, "nothing is late, and no one offline")
        made = [record["at"] for record in records]
        self.assertGreater(max(made) - min(made), 86_400_000, "the clock did step")
        return records

    def test_a_devices_own_times_stay_in_one_epoch(self):
        self.assertEqual(len({(window["key"], window["epoch"]) for window in self.step_under(STAMPED)}), 2)

    def test_corrected_times_lose_nothing(self):
        self.assertTrue(all(window["corrected"] for window in self.step_under(STAMPED + 'mode = "corrected"')))

    def test_arrival_stamps_start_an_epoch_at_each_large_step(self):
        self.assertEqual(len({window["epoch"] for window in self.step_under("") if window["key"] == "d0"}), 5)


class Unset(SinkTest):
    def test_records_that_waited_for_an_http_server_are_corrected_when_the_clock_is_set(self):
        offset, answer, port, taken = self.folder / "offset", self.folder / "answer", unused_port(), []
        offset.write_text("-86400")
        answer.write_text("no")
        timedatectl = self.folder / "timedatectl"
        timedatectl.write_text(f"#!/bin/sh\n/bin/cat {answer}\n")
        timedatectl.chmod(0o755)
        self.configure(listener(self.port) + sink("http", f'url = "http://127.0.0.1:{port}"\n{READINGS}'))
        daemon = self.daemon(faketime(offset))
        self.send(range(5))
        offset.write_text("+0")
        answer.write_text("yes")
        daemon.logged("clock is now synchronised")
        self.server(lambda _, records: taken.extend(records) or (204, {}, ""), port=port)
        until("the readings", lambda: len(taken) == 5)
        for record in taken:
            self.assertNotIn("unsynced", record)
            self.assertAlmostEqual(record["time"] / 1000, time.time(), delta=300)
