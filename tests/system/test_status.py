"""The status server, and Prometheus."""

import base64
import json
import subprocess
import unittest
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from kit import WINDOW, listener, until, unused_port
from upstream import SinkTest

HOSTILE = "<img src=x onerror=alert(1)>"
TOKEN = "0123456789abcdef"
ALERTS = Path(__file__).parents[2] / "config/alerts.yml"


def get(port, path, method="GET", **headers):
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", headers=headers, method=method)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read().decode()
    except OSError:
        return None, ""


class Status(SinkTest):
    def serve(self, settings="", source=None, gateway='commit_interval = "200ms"'):
        self.status = unused_port()
        self.configure(
            f'[status]\nlisten = "127.0.0.1:{self.status}"\n{settings}\n{source or listener(self.port)}{WINDOW}',
            gateway,
        )
        return self.daemon(ready="listens on")

    def test_it_wants_its_own_host_and_the_token_and_only_reads(self):
        self.serve(f'token = "{TOKEN}"\nhosts = ["Gate.example"]')
        bearer, login = f"Bearer {TOKEN}", "Basic " + base64.b64encode(f"any:{TOKEN}".encode()).decode()
        for status, method, path, headers in [
            (200, "GET", "/healthz", {"Authorization": bearer}),
            (200, "GET", "/", {"Authorization": login, "Host": "gate.example:80"}),
            (200, "GET", "/api/status", {"Authorization": bearer, "Host": "[::1]:9464"}),
            (401, "GET", "/metrics", {}),
            (401, "GET", "/api/devices", {"Authorization": bearer[:-1]}),
            (403, "GET", "/api/status", {"Authorization": bearer, "Host": "localhost.evil.example"}),
            (405, "POST", "/api/status", {"Authorization": bearer}),
            (200, "GET", "/api/devices?search=&source=&sort=&limit=", {"Authorization": bearer}),
            (400, "GET", "/api/devices?limit=100000", {"Authorization": bearer}),
            (404, "GET", "/api/device?name=%ff", {"Authorization": bearer}),
        ]:
            self.assertEqual(get(self.status, path, method, **headers)[0], status, (path, headers))

    def test_the_health_check_fails_while_intake_is_paused(self):
        dead = '[[sink]]\nname = "up"\ntype = "mqtt"\nurl = "mqtt://127.0.0.1:1"\ntypes = ["reading"]\n'
        self.serve(source=listener(self.port) + dead, gateway='outbox_limit = "16KiB"')
        for value in range(200):
            self.sensor.publish("d", value)
        until("a pause", lambda: get(self.status, "/healthz") == (503, "the outbox is full\n"))
        self.ask("outbox", "drop", "up", "--yes")
        until("room", lambda: self.ask("status")[0]["sources"][0]["readings"]["accepted"] > 150)

    def test_prometheus_scrapes_it_and_takes_the_alert_rules(self):
        self.serve(f'token = "{TOKEN}"')
        self.send([1, 2, "x"], HOSTILE)
        metrics = get(self.status, "/metrics", Authorization=f"Bearer {TOKEN}")[1]
        self.assertNotIn("img", metrics)
        subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)
        subprocess.run(["promtool", "check", "rules", ALERTS], check=True, capture_output=True)
        words = "".join(c if c.isalnum() or c == "_" else " " for c in ALERTS.read_text()).split()
        for name in (word for word in words if word.startswith("tidegate_")):
            self.assertIn(f"# TYPE {name} ", metrics)

        job = {"job_name": "tidegate", "scrape_interval": "1s", "authorization": {"credentials": TOKEN}}
        job["static_configs"] = [{"targets": [f"127.0.0.1:{self.status}"]}]
        (self.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job], "rule_files": [str(ALERTS)]}))
        port = unused_port()
        options = [f"--config.file={self.folder}/prometheus.yml", f"--storage.tsdb.path={self.folder}/tsdb"]
        self.program("prometheus", ["prometheus", *options, f"--web.listen-address=127.0.0.1:{port}"], "is ready")
        query = "/api/v1/query?" + urllib.parse.urlencode({"query": 'tidegate_rule_readings_total{rule="w"} > 0'})
        found = until("a scrape", lambda: json.loads(get(port, query)[1])["data"]["result"])
        self.assertEqual({own["metric"]["fate"]: own["value"][1] for own in found}, {"accepted": "2", "rejected": "1"})


if __name__ == "__main__":
    unittest.main()
