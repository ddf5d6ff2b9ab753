"""The `file` sink with `format = "parquet"`, as DuckDB reads it."""

import json
import random
import time

import duckdb
from kit import listener, until
from upstream import READINGS, STAMPED, SinkTest, sink

HOUR = 3_600_000


class Parquet(SinkTest):
    def start(self, settings):
        parquet = sink("file", f'path = "out"\nformat = "parquet"\n{READINGS}{settings}')
        self.configure(listener(self.port, STAMPED) + parquet, 'commit_interval = "20ms"')
        return self.daemon()

    def select(self, query):
        """It fails if a file is unreadable."""
        if not (files := [str(file) for file in self.folder.glob("out/**/*.parquet")]):
            return []
        with duckdb.connect() as database:
            database.read_parquet(files, filename=True, hive_partitioning=False).create_view("records")
            return database.sql(query).fetchall()

    def test_kills_leave_no_unreadable_file_and_lose_no_record(self):
        daemon, chance, sent = self.start('roll_after = "100ms"'), random.Random(1), 0
        start = int(time.time() * 1000) - 50 * HOUR
        for _ in range(15):
            for _ in range(200):
                sent += 1
                self.sensor.publish("d", json.dumps({"ts": start + sent * 50_000, f"f{sent % 70}": sent}))
            time.sleep(chance.uniform(0, 0.3))
            daemon.kill()
            self.select("SELECT max(data) FROM records")
            daemon.start()
        self.sensor.flush()
        totals = "SELECT count(value), sum(value) FROM (SELECT DISTINCT id, value FROM records)"
        until("the records", lambda: self.select(totals) == [(sent, sent * (sent + 1) / 2)])
        until("the pending files to go", lambda: not list(self.folder.glob("out/**/.*")))
        for file, first, last in self.select(
            "SELECT filename, min(epoch_ms(time)), max(epoch_ms(time)) FROM records GROUP BY 1"
        ):
            for stamp in (first, last):
                self.assertIn(time.strftime("/date=%F/hour=%H/", time.gmtime(stamp // 1000)), file)

    def test_the_oldest_files_make_room(self):
        self.start('roll_after = "100ms"\nmax_size = "64KiB"\nat_limit = "delete_oldest"')
        start = int(time.time() * 1000) - 61 * HOUR
        for hour in range(60):
            self.send([{"ts": start + hour * HOUR, "v": hour}])
            time.sleep(0.03)
        until("the files", lambda: self.ask("status")[0]["sinks"][0]["delivered"] == 60)
        until("the pending files to go", lambda: not list(self.folder.glob("out/**/.*")))
        kept = [int(value) for (value,) in self.select("SELECT value FROM records ORDER BY 1")]
        self.assertTrue(kept[0] > 20 and kept[-1] == 59 and len(kept) > 5, kept)
        self.assertLessEqual(sum(file.stat().st_size for file in self.folder.glob("out/**/*.parquet")), 72 << 10)
