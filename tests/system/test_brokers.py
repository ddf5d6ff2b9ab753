"""The `mqtt` source and sink against real Mosquitto, with its access rules and its limits."""

import json
import signal
import subprocess
import time

from kit import WINDOW, SystemTest, listener, until, unused_port


def sink(broker, settings=""):
    return f'[[sink]]\nname = "up"\ntype = "mqtt"\nurl = "mqtt://127.0.0.1:{broker.port}"\n{settings}\n'


def source(broker, topic="field/{device}", settings=""):
    address = f'url = "mqtt://127.0.0.1:{broker.port}"\ntopics = ["{topic}"]'
    return f'[[source]]\nname = "in"\ntype = "mqtt"\n{address}\nformat = "value"\n{settings}\n'


class Sink(SystemTest):
    def test_a_wrong_password_and_then_access_rules_pause_it_and_nothing_is_lost(self):
        passwords, rules, port = self.folder / "passwords", self.folder / "rules", unused_port()
        subprocess.run(["mosquitto_passwd", "-c", "-b", passwords, "gateway", "right"], check=True)
        rules.write_text("user gateway\ntopic read #\n")
        broker = self.broker(f"password_file {passwords}\nacl_file {rules}")
        upstream = self.subscriber(broker, "-u", "gateway", "-P", "right")
        self.configure(listener(port) + WINDOW + sink(broker, 'username = "gateway"\npassword = "${PASSWORD}"'))
        daemon, device = self.daemon({"PASSWORD": "wrong-one"}), self.device(port)
        for number in range(50):
            device.publish(f"d{number}", 2)
        device.flush()
        daemon.logged("`password`")
        self.assertNotIn("wrong-one", daemon.log.read_text())

        daemon.kill()
        self.daemon({"PASSWORD": "right"}).logged("don't authorise it to publish")
        self.assertEqual(upstream.records(), [])
        rules.write_text("user gateway\ntopic readwrite #\n")
        broker.process.send_signal(signal.SIGHUP)
        self.assert_total(upstream, 50, 100)

    def too_large(self, limit, protocol):
        broker, port = self.broker(f"allow_anonymous true\n{limit} 1000"), unused_port()
        upstream = self.subscriber(broker)
        self.configure(listener(port, "") + WINDOW + sink(broker, f'protocol = "{protocol}"'))
        daemon, device = self.daemon(), self.device(port)
        device.publish("a-wide", json.dumps({f"field{number}": 1 for number in range(100)}))
        device.publish("b-narrow", '{"value":5}')
        device.flush()
        self.assert_total(upstream, 1, 5)
        daemon.logged("set aside")
        until(
            "the event", lambda: any(r.get("data", {}).get("state") == "record_set_aside" for r in upstream.records())
        )

    def test_a_record_over_the_stated_packet_size_is_set_aside(self):
        self.too_large("max_packet_size", "5")

    def test_a_record_over_the_message_size_limit_is_set_aside(self):
        self.too_large("message_size_limit", "5")

    def test_a_record_that_a_311_broker_hangs_up_on_is_set_aside(self):
        self.too_large("max_packet_size", "3.1.1")


class Source(SystemTest):
    def test_311_brings_a_queue_of_many_windows_across_a_kill(self):
        broker = self.broker()
        self.configure(source(broker, settings='protocol = "3.1.1"') + WINDOW, gateway="")
        daemon, device = self.daemon(), self.device(broker.port)
        daemon.logged("MQTT 3.1.1")
        for number in range(900):
            device.publish(f"field/d{number % 10}", 1)
        device.flush()
        daemon.kill()
        self.assert_total(daemon.start(), 900, 900)

    def test_a_filter_that_is_gone_brings_no_more_messages(self):
        broker = self.broker()
        self.configure(source(broker, "field/#") + WINDOW)
        daemon, device = self.daemon(), self.device(broker.port)
        daemon.logged("is subscribed")
        daemon.kill()
        self.configure(source(broker, "field/kept/{device}") + WINDOW)
        daemon.start().logged("is subscribed")
        time.sleep(0.5)
        device.publish("field/gone/a", 100)
        device.publish("field/kept/a", 1)
        self.assert_total(daemon, 1, 1)
        self.assertNotIn("rejected", daemon.log.read_text())

    def test_sequence_numbers_drop_what_a_crashed_broker_sends_again(self):
        saved = self.folder / "mosquitto.db"
        broker = self.broker(f"allow_anonymous true\npersistence true\npersistence_location {self.folder}/")
        self.configure(source(broker, settings='sequence = "seq"').replace('"value"', '"json"') + WINDOW)
        daemon, device = self.daemon(), self.device(broker.port)
        daemon.logged("is subscribed")
        daemon.kill()
        for number in range(100):
            device.publish("field/a", json.dumps({"seq": number, "value": number}))
        device.flush()
        broker.process.send_signal(signal.SIGUSR1)
        until("the broker's save", saved.exists)
        self.assert_total(daemon.start(), 100, 4950)

        broker.kill()
        broker.start()
        until("a new connection", lambda: daemon.log.read_text().count("is subscribed") == 2)
        device.hang_up()
        device.publish("field/a", json.dumps({"seq": 100, "value": 50}))
        self.assert_total(daemon, 101, 5000)
        daemon.process.terminate()
        daemon.logged("100 repeated")
