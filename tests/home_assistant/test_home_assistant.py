"""The recipe for Home Assistant, against the real one. The argument is its Python, which `.ci/run` installs."""

import json
import re
import sys
import time
import unittest
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "system"))

from kit import SystemTest, until, unused_port  # noqa: E402

PYTHON = sys.argv.pop(1)
NAME = "bed {{ 3 }}"
STDOUT = '[[sink]]\nname = "out"\ntype = "stdout"\n'


class HomeAssistant(SystemTest):
    def test_it_shows_the_present_figures_and_alarms_also_after_a_backlog_and_its_own_restart(self):
        broker, port = self.broker(), unused_port()
        recipe = (HERE.parents[1] / "config/recipes/home-assistant.toml").read_text()
        recipe = re.sub(r'listen = ".*"', f'listen = "127.0.0.1:{port}"\ntime.field = "ts"', recipe)
        self.configure(recipe.replace("homeassistant.local:1883", f"127.0.0.1:{broker.port}") + STDOUT)
        daemon, sensor, minute = self.daemon(), self.device(port), int(time.time()) // 60 * 60
        (self.folder / "configuration.yaml").touch()
        command = [PYTHON, HERE / "show.py", self.folder, str(broker.port), str(unused_port())]
        home = self.program("home", command, "is running")

        def send(readings):
            for stamp, temp in readings:
                sensor.publish(f"sensors/{NAME}", json.dumps({"ts": stamp, "temp": temp}))
            sensor.flush()

        def expect(*states):
            names = ["frost", *(f"minute-figures temp {aggregate}" for aggregate in ("min", "max", "mean"))]
            expected = {NAME: dict(zip(names, states, strict=True))}

            def shown():
                return json.loads(["{}", *filter(None, home.out.read_text().split("\n")[:-1])][-1])

            until(lambda: f"{expected} in {shown()}\n{home.log.read_text()}", lambda: shown() == expected)

        send([(minute - 120, 0.5), (minute - 100, 1.5), (time.time(), 1)])
        present = "on", "0.5 °C", "1.5 °C", "1.0 °C"
        expect(*present)
        # An hour ago there was a frost too, which ended.
        send((minute - 3600 + 60 * step, -5 if 2 < step < 6 else 20) for step in range(10))
        until("the late events", lambda: sum("late" in own.get("data", {}) for own in daemon.records()) == 2)
        until("the old windows", lambda: sum(own["type"] == "window" for own in daemon.records()) >= 11)
        until("the sink", lambda: self.ask("status")[0]["sinks"][0]["stale"] >= 12)
        home.kill()
        home.out.write_text("")
        home.start()
        expect(*present)
        daemon.kill()
        expect(*["unavailable", *["unavailable °C"] * 3])


if __name__ == "__main__":
    unittest.main()
