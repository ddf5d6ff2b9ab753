"""The listener with the MQTT clients that devices have, and a source whose broker has its own ways."""

import socket
import subprocess
import threading
import time
import unittest

import paho.mqtt.client as paho
from adafruit_minimqtt import adafruit_minimqtt as minimqtt
from kit import READINGS, TIDEGATE, WINDOW, Device, SystemTest, listener, source, until, unused_port


def user(name, password):
    hashed = subprocess.run([TIDEGATE, "hash-password"], input=password, capture_output=True, check=True).stdout
    return f'[[source.user]]\nname = "{name}"\npassword_hash = "{hashed.decode().strip()}"\ntopics = ["#"]\n'


def log_in(port, name, password):
    """The return code of the CONNACK."""
    secret = len(password).to_bytes(2, "big") + password
    with socket.create_connection(("127.0.0.1", port), 60) as link:
        link.sendall(Device.frame(0x10, Device.string("MQTT"), b"\4\xc2\0\0\0\0", Device.string(name), secret))
        return link.recv(4)[3]


class Clients(SystemTest):
    def test_paho_in_every_version_with_a_will_a_binary_password_and_a_subscription(self):
        port, password = unused_port(), b"\xff\x00\n\xfe"
        self.configure(listener(port) + user("pump", password) + WINDOW)
        daemon = self.daemon()
        for protocol in (paho.MQTTv31, paho.MQTTv311, paho.MQTTv5):
            client, granted = paho.Client(paho.CallbackAPIVersion.VERSION2, "pump", protocol=protocol), []
            client.on_subscribe = lambda _, __, ___, codes, ____, granted=granted: granted.extend(codes)
            client.username_pw_set("pump", password)
            client.will_set("pump/status", "offline", 1, True)
            client.connect("127.0.0.1", port)
            client.loop_start()
            self.addCleanup(client.loop_stop)
            client.subscribe([("commands/#", 0), ("other", 1)])
            for qos in (1, 2):
                client.publish("pump", 10, qos).wait_for_publish(60)
            self.assertEqual([code.value for code in granted], [0, 1])
            client.disconnect()
        self.assert_total(daemon, 6, 60)

    def test_minimqtt_subscribes_and_goes_on(self):
        port = unused_port()
        self.configure(listener(port) + WINDOW)
        daemon = self.daemon()
        client = minimqtt.MQTT(broker="127.0.0.1", port=port, socket_pool=socket, is_ssl=False)
        client.connect()
        client.subscribe("commands/#", 1)
        client.publish("board", 7, qos=1)
        client.unsubscribe("commands/#")
        client.disconnect()
        self.assert_total(daemon, 1, 7)

    def test_wrong_passwords_for_one_name_hold_up_no_other_login(self):
        port, refused = unused_port(), []
        self.configure(listener(port) + user("fleet", b"right") + user("pump", b"other") + WINDOW)
        self.daemon()
        self.assertEqual(log_in(port, "fleet", b"right"), 0)
        guesses = [str(number).encode() for number in range(200)]
        threads = [threading.Thread(target=lambda g=g: refused.append(log_in(port, "fleet", g))) for g in guesses]
        for thread in threads:
            thread.start()
        until("the first refusal", lambda: refused)
        self.assertEqual([log_in(port, "fleet", b"right"), log_in(port, "pump", b"other")], [0, 0])
        self.assertLess(len(refused), len(guesses), "the right passwords waited for all the wrong ones")
        for thread in threads:
            thread.join()
        self.assertNotIn(0, refused)

    def test_a_source_has_many_filters_and_says_when_its_broker_has_lost_the_session(self):
        broker = self.broker()
        topics = [f"t{number}" for number in range(20)]
        settings = f'url = "mqtt://127.0.0.1:{broker.port}"\nformat = "value"\ntopics = {topics}'
        self.configure(source("mqtt", settings) + READINGS.replace('"reading"', '"reading", "event"'))
        daemon = self.daemon(ready="is subscribed")
        subprocess.run(["mosquitto_pub", "-p", str(broker.port), "-t", "t19", "-m", "1"], check=True)
        until("the reading", daemon.records)
        daemon.kill()
        daemon.start()
        time.sleep(0.5)
        self.assertEqual(len(daemon.records()), 1)
        broker.kill()
        broker.start()
        until("the event", lambda: len(daemon.records()) == 2)
        self.assertEqual([daemon.records()[1][key] for key in ("key", "data")], ["in", {"state": "session_lost"}])

    def test_a_sparkplug_node_is_asked_for_its_births(self):
        broker = self.broker()
        node = self.subscriber(broker, "-t", "spBv1.0/+/NCMD/+", "-F", "%t %x")
        settings = f'url = "mqtt://127.0.0.1:{broker.port}"\nformat = "sparkplug_b"\ntopics = ["spBv1.0/#"]'
        self.configure(source("mqtt", settings) + READINGS)
        self.daemon(ready="is subscribed")
        only_an_alias = bytes.fromhex("1206100120035007")
        command = ["mosquitto_pub", "-p", str(broker.port), "-t", "spBv1.0/plant/NDATA/edge", "-s"]
        subprocess.run(command, input=only_an_alias, check=True)
        until("the request", lambda: "spBv1.0/plant/NCMD/edge" in node.out.read_text())
        self.assertIn(b"Node Control/Rebirth".hex(), node.out.read_text())

        # One node's data follows its birth, and the other has sent messages in between.
        for name, seq in (("whole", "01"), ("gap", "05")):
            for kind, payload in (("NBIRTH", "12090a0174100120035007 1800"), ("NDATA", f"1206100120035007 18{seq}")):
                command[-2] = f"spBv1.0/plant/{kind}/{name}"
                subprocess.run([*command, "-q", "1"], input=bytes.fromhex(payload), check=True)
        until("the request", lambda: "spBv1.0/plant/NCMD/gap" in node.out.read_text())
        self.assertNotIn("whole", node.out.read_text())


if __name__ == "__main__":
    unittest.main()
