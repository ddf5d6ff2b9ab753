"""TLS and passwords, with Mosquitto as the broker and as the device."""

import json
import subprocess
import time
import tomllib
import unittest
from pathlib import Path

import jsonschema
from kit import TIDEGATE, WINDOW, SystemTest, listener, until, unused_port

SECRET = "correct-horse"


class Security(SystemTest):
    def setUp(self):
        super().setUp()
        for authority in ("ca", "other-ca"):
            self.certificate(authority)
        self.certificate("server", "ca", "subjectAltName=DNS:localhost")
        self.certificate("pump", "ca")
        self.certificate("stranger", "other-ca")

    def tls_broker(self, settings):
        files = f"cafile {self.folder}/ca.pem\ncertfile {self.folder}/server.pem\nkeyfile {self.folder}/server.key\n"
        plain = unused_port()
        # The test's own clients use the first listener, which is open.
        secure = unused_port()
        broker = self.broker(f"allow_anonymous true\nlistener {secure} 127.0.0.1\n{files}{settings}", plain)
        return broker, secure

    def assert_only_the_last_gets_through(self, broker, attempts, environment=None):
        """Each attempt is a sink's settings and what the log says of it. One reading is taken under each."""
        upstream, port = self.subscriber(broker), unused_port()
        device = self.device(port)
        for number, (settings, complaint) in enumerate(attempts, 1):
            self.assertEqual(upstream.records(), [])
            self.configure(listener(port) + WINDOW + f'[[sink]]\nname = "up"\ntype = "mqtt"\n{settings}')
            daemon = self.daemon(environment)
            device.publish("d", number)
            device.flush()
            daemon.logged(complaint)
            self.assertNotIn(SECRET, daemon.log.read_text())
            if number < len(attempts):
                time.sleep(0.3)
                daemon.kill()
        self.assert_total(upstream, number, number * (number + 1) // 2)

    def test_a_sink_with_a_password(self):
        subprocess.run(["mosquitto_passwd", "-c", "-b", self.folder / "passwords", "g", SECRET], check=True)
        (self.folder / "secret").write_bytes(SECRET.encode() + b"\r\n")
        broker, port = self.tls_broker(f"password_file {self.folder}/passwords")

        def sink(host="localhost", tls='tls.ca_file = "ca.pem"', password="${file:secret}"):
            return f'url = "mqtts://{host}:{port}"\nusername = "g"\npassword = "{password}"\n{tls}'

        attempts = [
            (sink(tls='tls.ca_file = "other-ca.pem"'), "no trusted authority"),
            (sink(tls=""), "no trusted authority"),
            (sink(host="127.0.0.1"), "subject alternative names"),
            (sink(password=f"not-{SECRET}"), "not authorised"),
            (sink(), "is connected to mqtts://"),
        ]
        self.assert_only_the_last_gets_through(broker, attempts, {"SSL_CERT_FILE": str(self.folder / "other-ca.pem")})

    def test_a_sink_with_a_certificate_and_the_systems_authorities(self):
        broker, port = self.tls_broker("require_certificate true\nuse_identity_as_username true")

        def sink(name):
            return f'url = "mqtts://localhost:{port}"\ntls = {{ cert_file = "{name}.pem", key_file = "{name}.key" }}'

        attempts = [(f'url = "mqtts://localhost:{port}"', "can't connect"), (sink("stranger"), "can't connect")]
        environment = {"SSL_CERT_FILE": str(self.folder / "ca.pem")}
        self.assert_only_the_last_gets_through(broker, [*attempts, (sink("pump"), "is connected")], environment)

    def test_a_source_reads_over_tls_and_an_unset_clock_is_named(self):
        broker, port = self.tls_broker("allow_anonymous true")
        source = f'url = "mqtts://127.0.0.1:{port}"\ntls = {{ ca_file = "ca.pem", server_name = "localhost" }}\n'
        self.configure(f'[[source]]\nname = "in"\ntype = "mqtt"\ntopics = ["d"]\nformat = "value"\n{source}{WINDOW}')
        faketime = next(Path("/usr/lib").glob("*/faketime/libfaketime.so.1"))
        early = self.daemon({"LD_PRELOAD": str(faketime), "FAKETIME": "-400d", "FAKETIME_DONT_FAKE_MONOTONIC": "1"})
        early.logged("clock seems not to be set")
        early.kill()
        daemon = self.daemon(ready="is subscribed")
        device = self.device(broker.port)
        for _ in range(3000):
            device.publish("d", " " * 500 + "1")
            device.flush(leave=500)
        device.flush()
        self.assert_total(daemon, 3000, 3000)

    def test_the_listener_lets_each_user_publish_on_its_own_topics(self):
        hashed = subprocess.run([TIDEGATE, "hash-password"], input=SECRET + "\n", capture_output=True, text=True)
        port = unused_port()
        tls = 'tls = { cert_file = "server.pem", key_file = "server.key", client_ca_file = "ca.pem" }\n'
        users = f"""
            [[source.user]]
            name = "fan"
            password_hash = "{hashed.stdout.strip()}"
            topics = ["s/fan"]
            [[source.user]]
            name = "*"
            topics = ["s/{{user}}"]
        """
        self.configure(listener(port, f'format = "value"\n{tls}{users}') + WINDOW)
        daemon = self.daemon(ready="listens on")

        def publish(topic, value, *options, tls=("--cafile", self.folder / "ca.pem")):
            command = ["mosquitto_pub", "-h", "localhost", "-p", str(port), "-q", "1", *tls, *options]
            return subprocess.run([*command, "-t", topic, "-m", str(value)], capture_output=True, text=True, timeout=60)

        def holding(name):
            return "--cert", self.folder / f"{name}.pem", "--key", self.folder / f"{name}.key"

        for options in ((), ("-u", "fan", "-P", "wrong"), ("-u", SECRET, "-P", SECRET), holding("stranger")):
            self.assertNotEqual(publish("s/fan", 1000, *options).returncode, 0, options)
        self.assertNotEqual(publish("s/fan", 1000, "-u", "fan", "-P", SECRET, tls=()).returncode, 0)
        self.assertIn("Not authorized", publish("s/pump", 1000, "-V", "5", "-u", "fan", "-P", SECRET).stderr)
        publish("s/fan", 1000, *holding("pump"))
        for version in ("311", "5"):
            self.assertEqual(publish("s/fan", 1, "-V", version, "-u", "fan", "-P", SECRET).returncode, 0)
            self.assertEqual(publish("s/pump", 10, "-V", version, *holding("pump")).returncode, 0)
        self.assert_total(daemon, 4, 22)
        until("both rejections", lambda: daemon.log.read_text().count("not among the `topics` of its user") == 2)
        self.assertIn("wrong password for `fan`", daemon.log.read_text())
        self.assertNotIn(SECRET, daemon.log.read_text())

    def test_every_recipe_is_valid_and_fits_the_schema(self):
        config = Path(__file__).parents[2] / "config"
        schema = jsonschema.Draft7Validator(json.loads((config / "schema.json").read_text()))
        self.assertFalse(schema.is_valid({"source": [{"name": "in", "type": "serial", "buad": 9600}]}))
        for name, content in (("aws-cert", "pump.pem"), ("aws-key", "pump.key"), ("ttn-api-key", "ca.pem")):
            (self.folder / name).write_bytes((self.folder / content).read_bytes())
        for name in ("thingsboard-token", "ntfy-topic"):
            (self.folder / name).write_text("a-secret\n")
        recipes = sorted(config.rglob("*.toml"))
        self.assertGreaterEqual(len(recipes), 10)
        for recipe in recipes:
            environment = {"CREDENTIALS_DIRECTORY": str(self.folder)}
            checked = subprocess.run([TIDEGATE, "check", "-c", recipe], env=environment, capture_output=True, text=True)
            self.assertEqual((checked.returncode, checked.stderr), (0, ""))
            schema.validate(tomllib.loads(recipe.read_text()))


if __name__ == "__main__":
    unittest.main()
