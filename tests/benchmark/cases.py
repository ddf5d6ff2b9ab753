"""A piece of work for each format, rule and query. A hundred devices each send two noisy values every second."""

import json
import struct
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import xor

import cbor2
from gauge import STAMPED

DEVICES = 100
MINUTES = '[[window]]\nname = "w"\ntype = "tumbling"\nsize = "1m"\n'
GROUPED = STAMPED + 'clock = { mode = "device" }\n'
FRAMING = 'framing = { start = "BM", length = 8, checksum = "sum16" }\n'
SCRIPTS = {
    "decoder": "fn decode(bytes) { #{ a: u16be(bytes, 2), b: u16be(bytes, 4) } }",
    "count": 'fn on_reading(r) { let n = value("n"); n.set((n.get() ?? 0) + 1); set_timer("t", "1h"); }'
    "fn on_timer(t) {}",
    "average": """fn on_reading(reading) {
        let recent = list("recent");
        recent.push(reading.fields.temp);
        if recent.len() > 60 { recent.shift(); }
        let items = recent.items();
        let total = 0.0;
        for item in items { total += item; }
        value("mean").set(total / items.len());
    }""",
}


def as_json(device, second, temp, hum, more=""):
    return f'{{"device":"d{device}","ts":{second},"temp":{temp},"hum":{hum}{more}}}\n'.encode()


@dataclass
class Case:
    rules: str = MINUTES
    source: str = STAMPED
    # Makes a reading's payload from its device, second and values.
    encode: Callable = as_json
    # The payloads are MQTT messages, and not a stream.
    topic: str = ""
    # A case with large readings has fewer.
    share: float = 1


def text(pattern):
    return lambda *values: pattern.format(*values).encode()


def frame(_device, _second, temp, hum):
    body = b"BM" + struct.pack(">HH", int(temp * 10), int(hum * 10))
    return body + struct.pack(">H", sum(body))


def ve_direct(_device, _second, temp, hum):
    body = b"\r\nV\t%d\r\nI\t%d\r\nChecksum\t" % (temp * 10, hum * 10)
    return body + bytes([-sum(body) % 256])


def nmea(device, second, temp, hum):
    tick = (second * DEVICES + device) % 8_640_000
    clock = f"{tick // 360_000:02}{tick // 6000 % 60:02}{tick % 6000 / 100:05.2f}"
    date = time.strftime("%d%m%y", time.gmtime(second))
    body = f"GPRMC,{clock},A,48{temp:06.3f},N,011{hum:06.3f},E,0.4,84.4,{date},,".encode()
    return b"$%s*%02X\r\n" % (body, reduce(xor, body))


def senml(device, second, temp, hum):
    return [{"bn": f"d{device}", "bt": second, "n": "temp", "v": temp}, {"n": "hum", "v": hum}]


def senml_cbor(*reading):
    labels = {"bn": -2, "bt": -3, "n": 0, "v": 2}
    return cbor2.dumps([{labels[name]: value for name, value in record.items()} for record in senml(*reading)])


def sparkplug(_device, second, temp, hum):
    def metric(name, value):
        body = bytes([0x0A, len(name)]) + name + b"\x20\x0a\x69" + struct.pack("<d", value)
        return bytes([0x12, len(body)]) + body

    stamp = bytes(second * 1000 >> shift & 0x7F | 0x80 * (shift < 35) for shift in range(0, 42, 7))
    return b"\x08" + stamp + metric(b"temp", temp) + metric(b"hum", hum)


def cbor(device, second, temp, hum):
    return cbor2.dumps({"ts": second, "temp": temp, "hum": hum})


def new_name_each_minute(device, second, temp, _hum):
    """One device, every ten seconds, so that the large input spans weeks."""
    day, since = divmod(second, 86_400)
    stamp = (day - 60) * 86_400 + (since * DEVICES + device) * 10
    return f'{{"device":"d","ts":{stamp},"f{stamp // 60}":{temp}}}\n'.encode()


def wide(fields):
    return lambda device, second, temp, hum: as_json(
        device, second, temp, hum, "".join(f',"f{n}":{(second + n) % 97}' for n in range(fields - 2))
    )


def form(name, encode, settings="", topic=""):
    return Case(source=f'format = "{name}"\n{settings}', encode=encode, topic=topic)


def window(aggregates, more="", **options):
    return Case(f"{MINUTES}aggregates = {json.dumps(aggregates.split())}\n{more}\n", **options)


def function(kind, settings, name="f"):
    return f'[[function]]\nname = "{name}"\ntype = "{kind}"\n{settings}\n'


def thresholds(count):
    rules = (function("threshold", f'field = "temp"\nabove = {50 + number}', f"f{number}") for number in range(count))
    return Case("".join(rules), share=3 / count if count > 1 else 1)


def query(sql):
    table = "TABLE(TUMBLE(TABLE {}, DESCRIPTOR(event_time), INTERVAL '1' MINUTE))"
    return Case(f'[[query]]\nname = "q"\nsql = """{sql.replace("MINUTES", table.format("`in`"))}"""\n', GROUPED)


def sliding(size, every, more=""):
    return Case(f'[[window]]\nname = "w"\ntype = "sliding"\nsize = "{size}"\nevery = "{every}"\n{more}\n')


BY_DEVICE = "GROUP BY device, window_start, window_end"
MEANS = f"SELECT device, window_start, window_end, AVG({{}}) AS mean FROM MINUTES {BY_DEVICE}".format
FIGURES = ", ".join(f"{name}({field})" for field in ("temp", "hum") for name in ("COUNT", "MIN", "MAX", "AVG"))

CASES = {
    "a window": Case(),
    "no rule": Case(""),
    "csv": form("csv", text("d{},{},{},{}\n"), STAMPED + 'columns = ["device", "ts", "temp", "hum"]'),
    "value": form("value", text("{2}\n")),
    "pairs": form("pairs", text("device=d{} ts={} temp={} hum={}\n"), STAMPED),
    "regex": form("regex", text("T {2} H {3}\n"), r"pattern = 'T (?<temp>\S+) H (?<hum>\S+)'"),
    "influx": form("influx", text("air,device=d{0} temp={2},hum={3} {1}\n")),
    "senml_json": form("senml_json", lambda *reading: json.dumps(senml(*reading)).encode() + b"\n"),
    "json rows": form("json", text('[["d{}",{},{},{}]]\n'), STAMPED + 'columns = ["device", "ts", "temp", "hum"]'),
    "json with ids as keys": form(
        "json", text('{{"d{}":{{"ts":{},"temp":{},"hum":{}}}}}\n'), STAMPED + 'each = "{device}"'
    ),
    "nmea": form("nmea", nmea),
    "dsmr": form("dsmr", text("/M\r\n1-0:1.7.0({2}*W)\r\n1-0:2.7.0({3}*W)\r\n!\r\n")),
    "ve_direct": form("ve_direct", ve_direct),
    "bytes": form("bytes", frame, FRAMING + 'compute = { a = "u16be(payload, 2)", b = "u16be(payload, 4)" }'),
    "a script as the decoder": form("script", frame, FRAMING + 'file = "decoder.rhai"'),
    "json over MQTT": Case(topic="d{}"),
    "cbor": form("cbor", cbor, STAMPED, "d{}"),
    "senml_cbor": form("senml_cbor", senml_cbor, topic="pack"),
    "sparkplug_b": form("sparkplug_b", sparkplug, topic="spBv1.0/site/NDATA/d{}"),
    "100 fields": Case(encode=wide(100), share=0.1),
    "1,000 fields": Case(encode=wide(1000), share=0.03),
    "where and compute": Case(source=STAMPED + 'where = "hum > 0"\ncompute = { f = "temp * 1.8 + 32" }'),
    "sequence": Case(source=STAMPED + 'sequence = "n"', encode=lambda *own: as_json(*own, f',"n":{own[1]}')),
    "sequence, half lost": Case(
        source=STAMPED + 'sequence = "n"', encode=lambda *own: as_json(*own, f',"n":{own[1] * 2}')
    ),
    "a group": Case(MINUTES + 'group_by = "all"', GROUPED),
    "a group with changing ids": Case(
        MINUTES + 'group_by = "all"',
        GROUPED,
        lambda device, second, *values: as_json(f"{device}-{(second + device * 9) // 900}", second, *values),
    ),
    "sliding, 60 min every minute": sliding("60m", "1m"),
    "sliding, 100 s every second": sliding("100s", "1s"),
    "session": Case('[[window]]\nname = "w"\ntype = "session"\ngap = "10s"\n'),
    "stddev, first and last": window("stddev first last"),
    "change and circular_mean": window("change circular_mean"),
    "percentiles and histogram": window("p50 p99 histogram"),
    "distinct": window("distinct"),
    "time_weighted_mean and integral": window("time_weighted_mean integral", 'hold = "10m"'),
    "increase": window("increase"),
    "interpolated_increase": window("interpolated_increase"),
    "increase, new names": window("increase", encode=new_name_each_minute),
    "silence": Case(function("silence", 'after = "1h"')),
    "threshold": thresholds(1),
    "30 thresholds": thresholds(30),
    "300 thresholds": thresholds(300),
    "deadband": Case(function("deadband", 'fields = ["temp"]\namount = 14')),
    "batch": Case(function("batch", "count = 100")),
    "snapshot": Case(function("snapshot", 'when = "temp > 29.9 && hum > 55"\nbefore = "10s"\nafter = "5s"')),
    "a script that counts": Case(function("script", 'file = "count.rhai"')),
    "a script that averages 60": Case(function("script", 'file = "average.rhai"'), share=0.3),
    "a query like the window": query(f"SELECT device, window_start, {FIGURES} FROM MINUTES {BY_DEVICE}"),
    "a query of a total": query(
        f"SELECT window_start, SUM(mean) FROM ({MEANS('temp')}) GROUP BY window_start, window_end"
    ),
    "a query with a join": query(
        f"SELECT a.device, a.mean / b.mean FROM ({MEANS('temp')}) a JOIN ({MEANS('hum')}) b"
        " ON a.device = b.device AND a.window_start = b.window_start AND a.window_end = b.window_end"
    ),
    "a query with LAG": query(
        "SELECT device, rise FROM (SELECT device, temp - LAG(temp) OVER (PARTITION BY device ORDER BY event_time)"
        " AS rise FROM `in`) WHERE rise > 14"
    ),
}
