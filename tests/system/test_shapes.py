"""Templates, labels in topics and URLs, commands, and the recipes that use them."""

import gzip
import json
import re
import time
from pathlib import Path

from kit import listener, until, unused_port
from mocks import Broker
from test_uplinks import HOT, UplinkTest, mqtt
from upstream import READINGS, sink

RECIPES = Path(__file__).parents[2] / "config/recipes"
NASTY = 'a","b":"/../?x=1&#+\\'


class Shapes(UplinkTest):
    def test_a_devices_text_stays_inside_its_string_its_level_and_its_segment(self):
        requests, broker = [], Broker(self)
        url = self.server(lambda request, body: requests.append((request.path, body)) or (204, {}, ""))
        body = """body = '{"text": "{{ device }} is at {{ fields.value }}", "site": {{ labels.site }}}'\n""" + READINGS
        sinks = mqtt(broker.port, 'topic = "sites/{site}/{key}"\nretain = true\n' + body)
        sinks += sink("http", f'url = "{url}/in/{{key}}?site={{site}}"\n{body}').replace('"up"', '"web"')
        self.configure(listener(self.port, 'device = "{id}"\nlabels = ["site"]') + sinks)
        daemon = self.daemon()
        self.send({"id": name, "site": NASTY, "value": 1.5} for name in ("..", NASTY))
        until("both sinks", lambda: requests and len(broker.taken) == 2)
        expected = {"text": f"{NASTY} is at 1.5", "site": NASTY}
        segment = "a%22%2C%22b%22%3A%22%2F..%2F%3Fx%3D1%26%23%2B%5C"
        self.assertEqual(requests, [(f"/in/{segment}?site={segment}", expected)])
        message, level = broker.taken[1], 'a","b":"%2F..%2F?x=1&%23%2B\\'
        self.assertEqual((message.topic, json.loads(message.payload)), (f"sites/{level}/{level}", expected))
        self.assertTrue(message.is_retained)
        daemon.logged("would lead to another path")

    def test_a_template_that_fails_costs_only_its_record(self):
        broker = Broker(self)
        body = "body = '[{% for r in records %}{{ range(r.fields.value | int) | sum }},{% endfor %}0]'\nbatch = {}\n"
        self.start(mqtt(broker.port, body + READINGS))
        self.send([2, 3, 1e9, 4])
        until("the dead letter", lambda: self.sink_status()["set_aside"] == 1 and self.sink_status()["delivered"] == 3)
        self.assertEqual([own for message in broker.taken for own in json.loads(message.payload)[:-1]], [1, 3, 6])

    def test_a_command_tells_the_broker_when_it_expires(self):
        broker = Broker(self)
        self.start(HOT + mqtt(broker.port, 'max_age = "5m"'))
        self.send([2e6])
        self.assertIn(until("the command", lambda: broker.taken)[0].expiry, range(200, 302))

    def recipe(self, name, url, changes=()):
        text = re.sub(r'listen = ".*"', f'listen = "127.0.0.1:{self.port}"', (RECIPES / f"{name}.toml").read_text())
        text = re.sub(r'url = "\w+://[^/"]*', f'url = "{url}', re.sub(r"\$\{credential:(.*?)}", r"\1", text))
        for old, new in changes:
            text = text.replace(old, new)
        return text

    def test_thingsboard_gets_each_devices_telemetry_on_its_one_topic(self):
        broker = Broker(self, lambda message: 0 if message.topic == "v1/gateway/telemetry" else 0x90)
        changes = [('"1m"', '"1s"'), ('"15m"', '"2s"'), ('"5s"', '"1s"')]
        self.configure(self.recipe("thingsboard", f"mqtt://127.0.0.1:{broker.port}", changes))
        self.daemon()
        for device in ("pump", "Pump"):
            self.send([{"temp": 21.5}], f"sensors/{device}")

        def telemetry():
            found = {}
            for message in list(broker.taken):
                for device, points in json.loads(message.payload).items():
                    for point in points:
                        self.assertAlmostEqual(point["ts"] / 1000, time.time(), delta=120)
                        found.setdefault(device, {}).update(point["values"])
            return found

        expected = {"temp_count": 1, "temp_min": 21.5, "temp_max": 21.5, "temp_mean": 21.5, "revision": 0}
        expected = dict.fromkeys(("pump", "Pump"), expected | {"thingsboard-offline": "offline"})
        until(lambda: f"{expected} in {telemetry()}", lambda: telemetry() == expected)

    def test_the_phone_alert_is_in_plain_words_and_local_time(self):
        lines = [
            {"at": 1782900000000 + minute * 60_000, "source": "alert-devices", "topic": "sensors/bed-3"}
            | {"payload": json.dumps({"temp": temp})}
            for minute, temp in [(0, 1.26), (6, 0.5), (10, 4), (45, 4)]
        ]
        expected = [
            "bed-3: temp is 1.3, below 2.0, at 12:05 on 1 July.",
            "bed-3: temp is back at 4.0, at 12:10 on 1 July.",
            "bed-3 is offline, since 12:40 on 1 July.",
            "bed-3 is online, since 12:45 on 1 July.",
        ]
        ntfy = (RECIPES / "phone-alert.toml").read_text()
        before, after = re.findall(r"#   (.*)", ntfy)
        slack = ntfy.replace("body = '''\n", f"body = '''\n{before}\n").replace("-%}\n'''", f"-%}}\n{after}\n'''")
        for recipe, text in [(ntfy, str), (slack, lambda body: json.loads(body)["blocks"][0]["text"]["text"])]:
            self.configure(recipe)
            done = self.complete("replay", "--sink", "phone", "-", input="\n".join(map(json.dumps, lines)))
            bodies = [line.removeprefix("/SECRET ") for line in done.stdout.splitlines()]
            self.assertEqual([text(body) for body in bodies], expected, done.stderr)

    def test_the_relay_is_switched_while_the_uplink_is_down(self):
        broker = self.broker()
        relay = self.subscriber(broker, "-t", "cmnd/#", "-v")
        self.configure(self.recipe("relay", f"mqtt://127.0.0.1:{broker.port}") + mqtt(unused_port()))
        self.daemon(ready="is subscribed")
        sensor = self.device(broker.port)
        for count, temp in enumerate([30, 20], 1):
            sensor.publish("rooms/hall", json.dumps({"temp": temp}))
            sensor.publish("rooms/server-room", json.dumps({"temp": temp}))
            until("the command", lambda count=count: relay.out.read_text().count("POWER") == count)
        self.assertEqual(relay.out.read_text().split(), ["cmnd/fan-1/POWER", "ON", "cmnd/fan-1/POWER", "OFF"])

    def test_on_a_metered_link_an_alarm_does_not_wait_for_the_batch(self):
        broker = Broker(self)
        changes = [('"1h"', '"1s"'), ('"2h"', '"2s"')]
        self.configure(self.recipe("metered-link", f"mqtt://127.0.0.1:{broker.port}", changes))
        self.daemon()
        self.send([{"temp": 21.5}], "sensors/d")
        until("the alarm and the window", lambda: len(broker.taken) == 2)
        types = [[record["type"] for record in json.loads(gzip.decompress(own.payload))] for own in broker.taken]
        self.assertEqual(types, [["event"], ["window"]])
