"""The network sinks against slow, metered and fussy uplinks."""

import base64
import gzip
import json
import random
import ssl
import time
from collections import deque

from kit import listener, until, unused_port
from mocks import Broker, proxy, read, serve, slow_link
from upstream import READINGS, STAMPED, SinkTest, sink

HOT = '[[function]]\nname = "hot"\ntype = "threshold"\nfield = "value"\nabove = 1e6\n'


def mqtt(port, settings=""):
    return sink("mqtt", f'url = "mqtt://127.0.0.1:{port}"\n{settings}')


def records(messages):
    parsed = (json.loads(message.payload) for message in list(messages))
    return [record for own in parsed for record in (own if isinstance(own, list) else [own])]


def values(messages):
    return {record["fields"]["value"] for record in records(messages) if record["type"] == "reading"}


def quota(per_second, excess):
    times = deque()

    def answer(message):
        while times and message.at - times[0] >= 1:
            times.popleft()
        if len(times) >= per_second:
            return excess
        times.append(message.at)
        return 0

    return answer


class UplinkTest(SinkTest):
    def start(self, settings, environment=None):
        self.configure(listener(self.port) + settings)
        return self.daemon(environment)

    def sink_status(self):
        return self.ask("status")[0]["sinks"][0]

    def taking(self, taken, **options):
        """The URL of a server that adds each record to `taken`."""

        def answer(_, batch):
            taken.extend(batch)
            return 204, {}, ""

        return self.server(answer, **options)

    def alarm_behind_a_backlog(self, kind, settings=""):
        """Returns the seconds that each of four events took at 64 kbit/s, and the readings that had come by the end."""
        taken, broker = [], Broker(self)
        port = broker.port if kind == "mqtt" else int(self.taking(taken).rsplit(":", 1)[1])
        url = f'url = "{kind}://127.0.0.1:{slow_link(self, port, 64_000)}"\ntypes = ["reading", "event"]\n'
        self.configure(listener(self.port) + HOT + sink(kind, url + settings), state=f"state-{port}")
        daemon, delays = self.daemon(), []
        self.send(range(4000))

        def count(of_type):
            return sum(record["type"] == of_type for record in taken + records(broker.taken))

        for number, value in enumerate([2e6, 0, 2e6, 0]):
            time.sleep(0.7)
            began = time.monotonic()
            self.sensor.publish("d", value)
            until("the event", lambda number=number: count("event") > number)
            delays.append(time.monotonic() - began)
        daemon.kill()
        self.sensor.hang_up()
        return delays, count("reading")

    def bytes_of_an_hourly_window(self, settings):
        """Twenty devices with two fields. Returns the bytes of a window in an MQTT packet, and the packets."""
        broker, chance, hour = Broker(self), random.Random(1), (int(time.time()) // 3600 - 1) * 3600
        rule = '[[window]]\nname = "hourly"\ntype = "tumbling"\nsize = "1h"\n'
        source = listener(self.port, STAMPED + 'topics = ["plant/{device}"]\nclock.out_of_order = "0s"')
        self.configure(source + rule + mqtt(broker.port, settings), state=f"state-{broker.port}")
        daemon = self.daemon()
        for stamp in [*range(hour, hour + 3600, 60), time.time()]:
            for device in range(20):
                reading = {"temp": chance.randint(180, 240) / 10, "hum": chance.randint(400, 550) / 10}
                self.sensor.publish(f"plant/sensor-{device}", json.dumps({"ts": int(stamp * 1000)} | reading))
        self.sensor.flush()

        def windows():
            payloads = (gzip.decompress(own.payload) if "gzip" in settings else own.payload for own in broker.taken)
            return sum(payload.count(b'"window"') for payload in payloads)

        until("the windows", lambda: windows() == 20)
        daemon.kill()
        self.sensor.hang_up()
        return sum(message.wire_bytes for message in broker.taken) / 20, broker.taken


class Fussy(UplinkTest):
    def test_a_broker_that_drops_what_exceeds_its_rate_gets_everything(self):
        broker = Broker(self, quota(100, None))
        daemon = self.start(mqtt(broker.port, READINGS))
        self.send(range(400))
        until("all readings", lambda: values(broker.taken) == set(range(400)))
        daemon.logged("slows down")

    def test_a_used_up_quota_slows_the_sink_on_its_connection(self):
        broker = Broker(self, quota(100, 0x97))
        self.start(mqtt(broker.port, READINGS))
        self.send(range(400))
        until("all readings", lambda: values(broker.taken) == set(range(400)))
        self.assertEqual(broker.connections, 1)

    def test_a_broker_that_refuses_every_topic_pauses_the_sink_until_it_is_mended(self):
        broker = Broker(self, lambda _: 0x90)
        daemon = self.start(mqtt(broker.port, READINGS))
        self.send(range(2000))
        daemon.logged("is paused, since it gets no record taken: the broker said: it doesn't take this topic")
        self.assertEqual(self.sink_status()["state"], "down")
        broker.answer = lambda _: 0
        until("all readings", lambda: values(broker.taken) == set(range(2000)))
        until("the status", lambda: self.sink_status()["delivered"] == 2000)
        self.assertEqual((self.sink_status()["state"], self.sink_status()["set_aside"]), ("up", 0))

    def test_a_2xx_counts_however_the_connection_ends_after_it(self):
        self.certificate("ca")
        self.certificate("server", "ca", "subjectAltName=IP:127.0.0.1")
        context, requests = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
        context.load_cert_chain(self.folder / "server.pem", self.folder / "server.key")
        ends = [b"\r\nok", b"Content-Length: 100\r\n\r\nok", b"Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n"]

        def handle(plain):
            # Closing a socket of `ssl` sends no close_notify.
            with context.wrap_socket(plain, server_side=True) as link:
                request = b""
                while not request.endswith(b"}]"):
                    request += read(link, 1)
                requests.append(request)
                link.sendall(b"HTTP/1.1 200 OK\r\n" + ends[len(requests) % 3])

        url = f'url = "https://127.0.0.1:{serve(self, handle)}"\ntls.ca_file = "ca.pem"\nbatch.age = "10ms"\n'
        self.start(sink("http", url + READINGS))
        for count in (1, 2, 3):
            self.send([count])
            until("the delivery", lambda count=count: self.sink_status()["delivered"] == count)
        self.assertEqual(len(requests), 3)

    def test_https_goes_through_the_proxy_unless_no_proxy_names_the_server(self):
        taken, heads = [], []
        port = int(self.taking(taken, tls=True).rsplit(":", 1)[1])
        variables = {"HTTPS_PROXY": f"http://user:s%40cret@127.0.0.1:{proxy(self, port, heads)}", "NO_PROXY": ""}
        # Nothing listens at the first URL, so only the proxy leads to the server.
        for count, (server, excepted) in enumerate([(unused_port(), ""), (port, "example.com,127.0.0.0/8")], 1):
            settings = f'url = "https://127.0.0.1:{server}"\ntls.ca_file = "ca.pem"\nbatch.age = "10ms"\n{READINGS}'
            daemon = self.start(sink("http", settings), variables | {"NO_PROXY": excepted})
            self.send([count])
            until("the reading", lambda count=count: taken and taken[-1]["fields"]["value"] == count)
            daemon.kill()
        self.assertEqual(len(heads), 1)
        self.assertRegex(heads[0], rf"(?s)^CONNECT 127.0.0.1:\d+ .*Basic {base64.b64encode(b'user:s@cret').decode()}")

    def test_plain_http_gives_the_proxy_the_whole_url(self):
        paths, dead = [], unused_port()
        address = self.server(lambda request, _: paths.append(request.path) or (204, {}, ""))
        settings = f'url = "http://127.0.0.1:{dead}/in?a=1"\n{READINGS}'
        self.start(sink("http", settings), {"HTTP_PROXY": address, "NO_PROXY": ""})
        self.send([1])
        self.assertEqual(until("the request", lambda: paths), [f"http://127.0.0.1:{dead}/in?a=1"])


class Slow(UplinkTest):
    def test_batches_shrink_to_fit_16_kbit_a_second(self):
        taken, broker = [], Broker(self)
        http = slow_link(self, int(self.taking(taken).rsplit(":", 1)[1]), 16_000)
        sinks = mqtt(slow_link(self, broker.port, 16_000), f'batch = {{}}\nkeep_alive = "1s"\n{READINGS}')
        sinks += sink("http", f'url = "http://127.0.0.1:{http}"\ntimeout = "2s"\n{READINGS}').replace('"up"', '"web"')
        self.start(sinks)
        self.send(range(100))
        until("all by MQTT", lambda: values(broker.taken) == set(range(100)))
        until("all by HTTP", lambda: {record["fields"]["value"] for record in taken} == set(range(100)))

    def test_a_record_that_takes_longer_than_the_keep_alive_is_sent_once(self):
        broker = Broker(self)
        link = slow_link(self, broker.port, 1_600_000, receive_buffer=4096)
        forward = '[[function]]\nname = "f"\ntype = "batch"\ncount = 1\n'
        self.configure(listener(self.port, "") + forward + mqtt(link, 'keep_alive = "2s"'))
        self.daemon()
        self.send([{"value": 1, "note": "x" * 1_000_000}])
        until("the record", lambda: broker.taken)
        self.assertEqual((broker.connections, broker.taken[0].wire_bytes > 1_000_000), (1, True))

    def test_alarms_overtake_the_backlog(self):
        for kind, settings in [("mqtt", ""), ("mqtt", "batch = {}"), ("http", "")]:
            _, readings = self.alarm_behind_a_backlog(kind, settings)
            self.assertLess(readings, 2000, kind)

    def test_compressed_batches_are_small_and_a_source_reads_them(self):
        size, messages = self.bytes_of_an_hourly_window('batch.age = "2s"\ngzip = true')
        self.assertLessEqual(size, 50)
        source = listener(self.port, 'gzip = true\ndevice = "{key}"')
        self.configure(source + sink("stdout", READINGS))
        daemon = self.daemon()
        for message in messages:
            self.sensor.publish("upstream", message.payload)
        self.sensor.flush()
        until("the readings", lambda: len(daemon.records()) == 20)
        self.assertEqual({record["fields"]["fields.temp.count"] for record in daemon.records()}, {60})
