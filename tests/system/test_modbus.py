"""Modbus against pymodbus, and against units with the habits of real meters."""

import itertools
import os
import select
import struct
import sys
import threading
import time
import unittest
from pathlib import Path

from kit import READINGS, SystemTest, source, until, unused_port
from pymodbus.framer import FramerRTU

SERVER = Path(__file__).with_name("modbus_server.py")
REGISTERS = """
    units = [1, 2, 3]
    every = "200ms"
    timeout = "500ms"
    missing = [65535]
    register = [
        { name = "own", address = 0 },
        { name = "temp", address = 1, type = "i16", scale = 0.1, offset = 1 },
        { name = "net", address = 2, type = "i32" },
        { name = "volts", address = 4, type = "f32", word_order = "low_first" },
        { name = "total", address = 6, type = "u64" },
        { name = "unplugged", address = 10, scale = 0.1 },
        { name = "absent", address = 500, units = [3] },
        { name = "fine", table = "input", address = 0, type = "f64" },
        { name = "debt", table = "input", address = 4, type = "i64" },
        { name = "pump", table = "coil", address = 9 },
        { name = "door", table = "discrete", address = 1 },
    ]
"""
VALUES = {
    "temp": -20.5,
    "net": -70_000,
    "volts": 230.1,
    "total": 2**63 + 1,
    "fine": 0.1,
    "debt": -5,
    "pump": 1,
    "door": 0,
}


def frame(body):
    return body + FramerRTU.compute_CRC(body).to_bytes(2, "big")


def answer(unit, words):
    return frame(struct.pack(f">BBB{len(words)}H", unit, 3, 2 * len(words), *words))


def own_addresses(unit, start, length):
    return answer(unit, range(start, start + length))


def named_by_address(addresses):
    return "register = [" + ", ".join(f'{{ name = "{at}", address = {at} }}' for at in addresses) + "]\n"


class Modbus(SystemTest):
    def assert_polls(self, where, settings):
        server = self.program("pymodbus", [sys.executable, SERVER, str(where)])
        self.configure(source("modbus", settings + REGISTERS) + READINGS)
        daemon = self.daemon()
        for rounds in (20, 50):
            until("readings", lambda rounds=rounds: len(daemon.records()) >= rounds)
            server.kill()
            server.start()
        self.assertEqual({record["device"] for record in daemon.records()}, {"1", "3"})
        whole = [record for record in daemon.records() if len(record["fields"]) > len(VALUES)]
        self.assertGreater(len(whole), 45)  # a kill may cut a poll short
        for record in whole:
            self.assertEqual(record["fields"], VALUES | {"own": int(record["device"])})
        daemon.logged("unit 2 gave no answer")
        daemon.logged("unit 3 refused to read holding 500 to 500: exception 2")

    def test_modbus_tcp(self):
        port = unused_port()
        self.assert_polls(port, f'url = "tcp://127.0.0.1:{port}"')

    def test_modbus_rtu(self):
        ends = [self.folder / name for name in ("units", "master")]
        self.program("socat", ["socat", *(f"pty,raw,echo=0,link={end}" for end in ends)])
        until("the terminals", lambda: all(end.exists() for end in ends))
        self.assert_polls(ends[0], f'path = "{ends[1]}"\nbaud = 115200')

    def bus(self, respond, settings, echoes=False):
        """A daemon on a bus where `respond(unit, start, length)` gives the answer to each request, or none."""
        device, path = self.terminal()
        stop = threading.Event()

        def serve():
            while not stop.is_set():
                if select.select([device], [], [], 0.05)[0]:
                    request = os.read(device, 8)
                    unit, _, start, length, _ = struct.unpack(">BBHHH", request)
                    os.write(device, request + b"\0" if echoes else b"")
                    time.sleep(0.01 if echoes else 0)
                    os.write(device, respond(unit, start, length) or b"")

        thread = threading.Thread(target=serve)
        thread.start()
        self.addCleanup(thread.join)
        self.addCleanup(stop.set)
        self.configure(source("modbus", f'path = "{path}"\nevery = "50ms"\n{settings}') + READINGS)
        return self.daemon()

    def fields(self, daemon, count=4):
        """The different readings of each unit, once there are so many in all."""
        until("readings", lambda: len(daemon.records()) >= count)
        found = {}
        for record in daemon.records():
            known = found.setdefault(record["device"], [])
            known += [] if record["fields"] in known else [record["fields"]]
        return found

    def test_a_late_answer_is_never_taken_for_the_next(self):
        held, releases = [], itertools.chain([0, 1, 0, 1, 2], itertools.cycle([9] * 6 + [0]))

        def lagging(*request):
            """Its first answers lag far, and then every seventh."""
            held.append(own_addresses(*request))
            return b"".join(held.pop(0) for _ in range(min(len(held), next(releases))))

        daemon = self.bus(lagging, 'timeout = "100ms"\n' + named_by_address([10, 20, 30]))
        values = {pair for fields in self.fields(daemon, 15)["1"] for pair in fields.items()}
        self.assertEqual(values, {("10", 10), ("20", 20), ("30", 30)})

    def test_meters_that_miss_a_request_soon_after_an_answer(self):
        answered = [0.0]

        def slow_to_listen(*request):
            if time.monotonic() - answered[0] > 0.06:
                answered[0] = time.monotonic()
                return own_addresses(*request)

        daemon = self.bus(slow_to_listen, "units = [1, 2]\n" + named_by_address([0, 12, 72]))
        self.assertEqual(self.fields(daemon, 6), {unit: [{"0": 0, "12": 12, "72": 72}] for unit in "12"})

    def test_a_unit_that_is_silent_on_any_other_read(self):
        daemon = self.bus(lambda *request: request == (1, 5, 2) and own_addresses(*request), named_by_address([5, 6]))
        self.assertEqual(self.fields(daemon), {"1": [{"5": 5, "6": 6}]})

    def test_a_meter_that_refuses_a_long_read(self):
        def up_to_80(unit, start, length):
            return own_addresses(unit, start, length) if length <= 80 else frame(bytes([unit, 0x83, 2]))

        daemon = self.bus(up_to_80, named_by_address(range(200)))
        self.assertEqual(self.fields(daemon), {"1": [{str(at): at for at in range(200)}]})
        self.assertNotIn("refused", daemon.log.read_text())

    def test_an_echo_gives_no_value(self):
        # At this address, the echo and a zero after it are an answer with a valid checksum.
        daemon = self.bus(own_addresses, named_by_address([0x400, 0x401]), echoes=True)
        self.assertEqual(self.fields(daemon), {"1": [{"1024": 1024, "1025": 1025}]})

    def test_profiles_with_scale_factors_texts_and_their_own_missing_values(self):
        ranges, longest = itertools.cycle([(3270, 1), (327, 2), (32700, 0)]), {1: 0, 2: 0}

        def two_models(unit, start, length):
            longest[unit] = max(longest[unit], length)
            watts, factor = next(ranges)
            inverter = [watts, 0, 0, 0, factor, 0x8000, 0, 0, 0xFFFF, 0xFFFF]
            return answer(unit, (inverter if unit == 1 else [0x3412, 0x3030, 0x3700])[start : start + length])

        settings = """missing = [0xFFFF]
            [[source.profile]]
            units = [1]
            register = [
                { name = "watts", address = 0, type = "i16", scale_factor = 4 },
                { name = "asleep", address = 5, type = "i32", missing = [0x80000000] },
                { name = "count", address = 7, type = "u32", missing = [0xFFFFFFFF] },
                { name = "unplugged", address = 9 },
            ]
            [[source.profile]]
            units = [2]
            max_read = 2
            pause = "5ms"
            register = [
                { name = "swapped", address = 0, byte_order = "low_first" },
                { name = "serial", address = 1, type = "text", length = 2 },
            ]
            [[function]]
            name = "all"
            type = "batch"
            count = 10000
        """
        expected = {"1": [{"watts": 32700, "count": 65535}], "2": [{"swapped": 0x1234, "serial": "007"}]}
        self.assertEqual(self.fields(self.bus(two_models, settings), 20), expected)
        self.assertEqual(longest[1], 10)


if __name__ == "__main__":
    unittest.main()
