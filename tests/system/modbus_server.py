"""Two units from pymodbus, on the TCP port or the serial port that the argument names."""

import struct
import sys

from pymodbus.datastore import ModbusSequentialDataBlock, ModbusServerContext, ModbusSlaveContext
from pymodbus.server import StartSerialServer, StartTcpServer


def words(layout, value):
    packed = struct.pack(">" + layout, value)
    return list(struct.unpack(f">{len(packed) // 2}H", packed))


def unit(number):
    holding = [
        number,
        *words("h", -215),
        *words("i", -70_000),
        *words("f", 230.1)[::-1],
        *words("Q", 2**63 + 1),
        0xFFFF,
    ]
    tables = {"hr": holding, "ir": words("d", 0.1) + words("q", -5), "co": [False] * 9 + [True], "di": [True, False]}
    return ModbusSlaveContext(
        zero_mode=True, **{name: ModbusSequentialDataBlock(0, own) for name, own in tables.items()}
    )


context = ModbusServerContext({number: unit(number) for number in (1, 3)}, single=False)
if sys.argv[1].isdigit():
    StartTcpServer(context=context, address=("127.0.0.1", int(sys.argv[1])), ignore_missing_slaves=True)
else:
    StartSerialServer(context=context, port=sys.argv[1], baudrate=115200, ignore_missing_slaves=True)
