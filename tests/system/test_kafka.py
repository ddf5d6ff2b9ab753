"""The `kafka` sink against librdkafka's mock cluster, and a played broker for what the mock lacks."""

import json
import re
import ssl
import struct
import time

from kit import listener, until
from mocks import read, serve
from scramp import ScramException, ScramMechanism
from servers import Kafka
from upstream import READINGS, SinkTest, sink

PRODUCE, METADATA, HANDSHAKE, VERSIONS, AUTHENTICATE = 0, 3, 17, 18, 36
REQUEST_TIMED_OUT, MESSAGE_TOO_LARGE, NOT_ENOUGH_REPLICAS, TOPIC_AUTHORIZATION_FAILED, LOGIN_FAILED = 7, 10, 19, 29, 58
USER, PASSWORD = "gate=way,7", "pässword"


def text(words):
    return struct.pack(">h", len(words)) + words.encode()


class PlayedBroker:
    """It has one partition, and wants TLS and SASL. `answer` gives a write's error and throttle, or None."""

    def __init__(self, test, mechanism="PLAIN", answer=lambda _: (0, 0)):
        test.certificate("ca")
        test.certificate("server", "ca", "subjectAltName=IP:127.0.0.1")
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(test.folder / "server.pem", test.folder / "server.key")
        self.mechanism, self.answer, self.values, self.writes = mechanism, answer, [], []
        self.port = serve(test, self.handle)

    def sink(self, settings="", password=PASSWORD, trust="ca.pem"):
        login = f'sasl = "{self.mechanism.lower()}"\nusername = "{USER}"\npassword = "{password}"\n'
        url = f'url = "kafkas://127.0.0.1:{self.port}"\ntls.ca_file = "{trust}"\n'
        return sink("kafka", f"{url}{login}gzip = false\n{READINGS}{settings}")

    def log_in(self):
        """Takes each message of the client, and yields its answer."""
        message = yield
        if self.mechanism == "PLAIN":
            if message != f"\0{USER}\0{PASSWORD}":
                raise ScramException("wrong")
            yield ""
        scram = ScramMechanism(self.mechanism)
        server = scram.make_server({USER: scram.make_auth_info(PASSWORD, iteration_count=4096)}.get)
        server.set_client_first(message)
        server.set_client_final((yield server.get_server_first()))
        yield server.get_server_final()

    def produce(self, body):
        assert struct.unpack_from(">hh", body) == (-1, -1), "no transaction, and acks=all"
        values = [int(value) for value in re.findall(rb'"value":(\d+)', body)]
        self.writes.append(time.monotonic())
        if not (outcome := self.answer(values)):
            return None
        self.values += [] if outcome[0] else values
        return struct.pack(">i", 1) + text("tidegate") + struct.pack(">iihqqi", 1, 0, outcome[0], 0, -1, outcome[1])

    def handle(self, plain):
        with self.context.wrap_socket(plain, server_side=True) as link:
            self.converse(link)

    def converse(self, link):
        login = self.log_in()
        next(login)
        while True:
            frame = read(link, int.from_bytes(read(link, 4), "big"))
            key, _, correlation, length = struct.unpack_from(">hhih", frame)
            body = frame[10 + length :]
            if key == VERSIONS:
                versions = {PRODUCE: 3, METADATA: 1, HANDSHAKE: 1, AUTHENTICATE: 0}
                reply = struct.pack(">hi", 0, 4) + b"".join(struct.pack(">hhh", k, v, v) for k, v in versions.items())
            elif key == HANDSHAKE:
                reply = struct.pack(">hi", 0 if body == text(self.mechanism) else 33, 1) + text(self.mechanism)
            elif key == AUTHENTICATE:
                try:
                    error, said = 0, login.send(body[4:].decode()).encode()
                except ScramException:
                    error, said = LOGIN_FAILED, b""
                reply = struct.pack(">hhi", error, -1, len(said)) + said
            elif key == METADATA:
                reply = struct.pack(">ii", 1, 1) + text("127.0.0.1") + struct.pack(">ihi", self.port, -1, 1)
                reply += struct.pack(">ih", 1, 0) + text("tidegate") + struct.pack(">?ihiiii", False, 1, 0, 0, 1, 0, 0)
            elif not (reply := self.produce(body)):
                continue
            link.sendall(struct.pack(">ii", len(reply) + 4, correlation) + reply)


class KafkaTest(SinkTest):
    def start(self, settings):
        self.configure(listener(self.port) + settings)
        return self.daemon()

    def delivered(self, count):
        until(f"{count} records", lambda: self.ask("status")[0]["sinks"][0]["delivered"] >= count)


class MockCluster(KafkaTest):
    def test_a_key_goes_to_the_partition_of_javas_partitioner(self):
        cluster, devices = Kafka(self), ["Küche/1", *("d" * length for length in range(1, 40))]
        self.start(cluster.sink(READINGS))
        for device in devices:
            self.send([1], device)
        self.delivered(len(devices))
        ours = {message["key"]: message["partition"] for message in cluster.messages()}
        self.assertEqual(len(ours), len(devices))
        self.assertIn("g/in/in/dd", ours)
        cluster.do("topic_create", b"theirs", Kafka.PARTITIONS, 3)
        lines = "".join(f"{key}\t-\n" for key in ours)
        cluster.kcat("-P", "-t", "theirs", "-K", "\t", "-X", "partitioner=murmur2", given=lines)
        self.assertEqual(ours, {message["key"]: message["partition"] for message in cluster.messages("theirs")})

    def test_no_trouble_loses_a_record_or_changes_their_order(self):
        cluster, sent = Kafka(self), 0

        def lead(broker):
            for partition in range(Kafka.PARTITIONS):
                cluster.do("partition_set_leader", b"tidegate", partition, broker)

        daemon = self.start(cluster.sink(READINGS + 'timeout = "1s"'))
        for begin, complaint, end in [
            (lambda: lead(1), "", None),
            (lambda: lead(2), "", None),
            (lambda: cluster.fail_writes(REQUEST_TIMED_OUT, 2), "", None),
            (lambda: cluster.fail_writes(NOT_ENOUGH_REPLICAS, 5), "NotEnoughReplicas", None),
            (lambda: cluster.fail_writes(TOPIC_AUTHORIZATION_FAILED, 1), "", None),
            (lambda: lead(-1), "", lambda: lead(1)),
            (lambda: cluster.do("broker_set_down", 1), "", lambda: lead(3)),
            (lambda: cluster.do("broker_set_rtt", 3, 600_000), "", lambda: lead(2)),
        ]:
            begin()
            for _ in range(50):
                self.send([sent := sent + 1], f"d{sent % 10}")
            daemon.logged(complaint)
            if end:
                time.sleep(2)
                end()
            self.delivered(sent)
        cluster.do("broker_set_up", 1)
        cluster.do("broker_set_rtt", 3, 0)
        values = dict.fromkeys(json.loads(message["payload"])["fields"]["value"] for message in cluster.messages())
        self.assertEqual(sorted(values, key=lambda value: value % 10), sorted(range(1, sent + 1), key=lambda n: n % 10))


class Played(KafkaTest):
    def test_logins(self):
        for mechanism in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"):
            broker = PlayedBroker(self, mechanism)
            daemon = self.start(broker.sink(password="wrong"))
            self.send([7])
            daemon.logged("it refuses the login")
            daemon.kill()
            daemon = self.start(broker.sink())
            until("the record", lambda broker=broker: 7 in broker.values)
            daemon.kill()

    def test_tls_is_verified(self):
        self.certificate("stranger")
        self.start(PlayedBroker(self).sink(trust="stranger.pem")).logged("certificate")

    def test_a_throttled_write_counts_and_the_next_one_waits(self):
        broker = PlayedBroker(self, answer=lambda _: (0, 1500))
        self.start(broker.sink())
        for value in range(3):
            self.send([value])
            self.delivered(value + 1)
        self.assertEqual(broker.values, [0, 1, 2])
        self.assertGreaterEqual(broker.writes[2] - broker.writes[0], 2.99)

    def test_a_write_without_an_answer_is_sent_again(self):
        outcomes = [(0, 0), None]
        broker = PlayedBroker(self, answer=lambda _: outcomes.pop())
        self.start(broker.sink('timeout = "1s"'))
        self.send([7])
        self.delivered(1)
        self.assertEqual((broker.values, len(broker.writes)), ([7], 2))

    def test_a_record_that_is_too_large_holds_up_no_other(self):
        broker = PlayedBroker(self, answer=lambda values: (MESSAGE_TOO_LARGE if 7 in values else 0, 0))
        self.start(broker.sink())
        self.send(range(20))
        until("the others", lambda: set(broker.values) == set(range(20)) - {7})
