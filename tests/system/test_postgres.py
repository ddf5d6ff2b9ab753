"""The `postgres` sink against a real server."""

import shutil
import time

from kit import listener, until
from servers import FLEET, Postgres
from upstream import READINGS, STAMPED, SinkTest

CLOCK = STAMPED + 'clock = { mode = "device", out_of_order = "0s", idle_after = "500ms" }\n'
MINUTES = '[[window]]\nname = "w"\ntype = "tumbling"\nsize = "1m"\n'
SESSIONS = '[[window]]\nname = "s"\ntype = "session"\ngap = "25s"\nallowed_lateness = "1h"\n'
SPARSE = """[[query]]
name = "sparse"
sql = '''SELECT device, COUNT(*) AS n FROM TUMBLE(TABLE `in`, DESCRIPTOR(event_time), INTERVAL '1' MINUTE)
GROUP BY device, window_start, window_end HAVING COUNT(*) < 3'''
"""


class PostgresSink(SinkTest):
    def start(self, settings):
        self.configure(listener(self.port, CLOCK) + settings)
        return self.daemon()

    def assert_rows(self, server, query, expected):
        def found():
            return [tuple(row[name] for name in sorted(row)) for row in server.rows(query)]

        until(lambda: f"{expected}, and not {found()}", lambda: found() == expected)

    def test_the_views_have_what_stands_and_a_repeat_changes_nothing(self):
        server, start = Postgres(self), int(time.time()) // 60 * 60_000 - 600_000
        server.crash()
        daemon = self.start(MINUTES + SESSIONS + SPARSE + server.sink())
        self.send([{"ts": start, "v": 0}, {"ts": start + 40_000, "v": 40}, {"ts": int(time.time() * 1000), "v": 0}])
        until("the records", lambda: self.ask("outbox")[0]["waiting"]["records"] >= 7)
        daemon.kill()
        shutil.copytree(self.folder / "state", self.folder / "earlier", ignore=shutil.ignore_patterns("*.sock"))
        server.start()
        daemon.start()
        first = f"start_time < to_timestamp({start // 1000 + 60})"
        windows = f"SELECT rule AS a, count, mean FROM tidegate_windows WHERE {first} ORDER BY rule, start_time"
        rows = f"SELECT data ->> 'n' AS n FROM tidegate_rows WHERE {first}"
        self.assert_rows(server, windows, [("s", 1, 0), ("s", 1, 40), ("w", 2, 20)])
        self.assert_rows(server, rows, [("2",)])

        self.send([{"ts": start + 20_000, "v": 50}, {"ts": int(time.time() * 1000), "v": 0}])
        for is_repeated in (False, True):
            if is_repeated:
                daemon.kill()
                shutil.rmtree(self.folder / "state")
                (self.folder / "earlier").rename(self.folder / "state")
                daemon.start()
                until("the repeats", lambda: self.ask("outbox")[0]["waiting"]["records"] == 0)
            self.assert_rows(server, windows, [("s", 3, 30), ("w", 3, 30)])
            self.assert_rows(server, rows, [])

    def test_a_deviation_is_right_for_steady_and_for_large_values_or_else_null(self):
        server, start = Postgres(self), int(time.time()) // 60 * 60_000 - 600_000
        full = MINUTES.replace('"w"', '"full"') + 'aggregates = ["count", "sum", "stddev"]\n'
        self.start(MINUTES + full + server.sink())
        for number in range(3):
            values = [{"ts": start + n, "large": 123456789.1 + number / 10, "steady": 230.1} for n in range(7)]
            self.send([*values, {"ts": start + 60_000, "other": 0}], f"d{number}")
        query = "SELECT field, round(stddev::numeric, 6) AS stddev FROM tidegate_totals"
        query += " WHERE count = 21 ORDER BY rule, field"
        self.assert_rows(server, query, [("large", 0.083666), ("steady", 0), ("large", None), ("steady", None)])

    def test_text_stays_text(self):
        server, name = Postgres(self), "'); DROP TABLE tidegate_records; --"
        self.start(server.sink(READINGS))
        self.send([{"ts": int(time.time() * 1000), name: 1, "a\0b\\u0000 $1 é": 2, "big": 2**63 - 1}], topic=name)
        data = {name: 1, "a␀b\\u0000 $1 é": 2, "big": 2**63 - 1}
        self.assert_rows(server, "SELECT data, key FROM tidegate_records", [(data, name)])

    def test_a_record_that_the_server_refuses_holds_up_no_other(self):
        server = Postgres(self)
        self.start(server.sink(READINGS))
        server.rows("SELECT 1")
        server.do("ALTER TABLE tidegate_records ADD CHECK (data -> 'v' <> '7')")
        now = int(time.time() * 1000)
        self.send({"ts": now - 100 + value, "v": value} for value in range(20))
        self.assert_rows(server, "SELECT count(*), sum((data -> 'v')::int) FROM tidegate_records", [(19, 183)])

    def test_tls_is_verified_and_a_role_may_be_short_of_rights(self):
        server, trust = Postgres(self, tls=True), 'tls.ca_file = "ca.pem"\n'
        self.certificate("stranger")
        server.do("CREATE ROLE writer LOGIN PASSWORD 'secret'")
        for settings, complaint in [
            (server.sink('tls.ca_file = "stranger.pem"'), "certificate"),
            (server.sink(trust, host="localhost"), "certificate"),
            (server.sink(trust, password="wrong"), "password authentication failed"),
        ]:
            daemon = self.start(settings)
            daemon.logged(complaint)
            daemon.kill()
        daemon = self.start(server.sink(trust + READINGS, username="writer"))
        self.send([{"ts": int(time.time() * 1000), "v": 1}])
        daemon.logged("Have its owner run config/fleet/postgres.sql")
        grant = "GRANT SELECT, INSERT, UPDATE ON tidegate_revisions, tidegate_records TO writer"
        server.do((FLEET / "postgres.sql").read_text() + grant)
        self.assert_rows(server, "SELECT data FROM tidegate_records", [({"v": 1},)])
        sessions = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = 'writer'"
        self.assert_rows(server, sessions, [(True,)])

    def test_a_server_without_tls_gets_no_password(self):
        server = Postgres(self)
        self.start(server.sink().replace("/fleet", "/fleet?sslmode=require")).logged("it has no TLS")
