//! The sums and CRCs that devices put into their frames.

use crc::Crc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checksum {
    Sum8,
    Sum16,
    Xor8,
    /// The two's complement of the sum, so that all bytes add up to zero.
    Lrc8,
    Crc8,
    Crc8Maxim,
    Crc8Sensirion,
    Crc16Arc,
    Crc16Ccitt,
    Crc16Kermit,
    Crc16Modbus,
    Crc16X25,
    Crc16Xmodem,
    Crc32,
}

pub const NAMES: [(&str, Checksum); 14] = [
    ("sum8", Checksum::Sum8),
    ("sum16", Checksum::Sum16),
    ("xor8", Checksum::Xor8),
    ("lrc8", Checksum::Lrc8),
    ("crc8", Checksum::Crc8),
    ("crc8_maxim", Checksum::Crc8Maxim),
    ("crc8_sensirion", Checksum::Crc8Sensirion),
    ("crc16_arc", Checksum::Crc16Arc),
    ("crc16_ccitt", Checksum::Crc16Ccitt),
    ("crc16_kermit", Checksum::Crc16Kermit),
    ("crc16_modbus", Checksum::Crc16Modbus),
    ("crc16_x25", Checksum::Crc16X25),
    ("crc16_xmodem", Checksum::Crc16Xmodem),
    ("crc32", Checksum::Crc32),
];

impl Checksum {
    pub fn named(name: &str) -> Option<Checksum> {
        NAMES.iter().find(|(known, _)| *known == name).map(|(_, checksum)| *checksum)
    }

    pub fn of(self, bytes: &[u8]) -> u32 {
        macro_rules! crc {
            ($width:ty, $algorithm:ident) => {{
                static CRC: Crc<$width> = Crc::<$width>::new(&crc::$algorithm);
                CRC.checksum(bytes).into()
            }};
        }
        let sum = || bytes.iter().fold(0u32, |sum, byte| sum.wrapping_add((*byte).into()));
        match self {
            Checksum::Sum8 => sum() & 0xFF,
            Checksum::Sum16 => sum() & 0xFFFF,
            Checksum::Xor8 => bytes.iter().fold(0, |sum, byte| sum ^ byte).into(),
            Checksum::Lrc8 => sum().wrapping_neg() & 0xFF,
            Checksum::Crc8 => crc!(u8, CRC_8_SMBUS),
            Checksum::Crc8Maxim => crc!(u8, CRC_8_MAXIM_DOW),
            Checksum::Crc8Sensirion => crc!(u8, CRC_8_NRSC_5),
            Checksum::Crc16Arc => crc!(u16, CRC_16_ARC),
            Checksum::Crc16Ccitt => crc!(u16, CRC_16_IBM_3740),
            Checksum::Crc16Kermit => crc!(u16, CRC_16_KERMIT),
            Checksum::Crc16Modbus => crc!(u16, CRC_16_MODBUS),
            Checksum::Crc16X25 => crc!(u16, CRC_16_IBM_SDLC),
            Checksum::Crc16Xmodem => crc!(u16, CRC_16_XMODEM),
            Checksum::Crc32 => crc!(u32, CRC_32_ISO_HDLC),
        }
    }

    /// How many bytes it takes in a frame.
    pub fn bytes(self) -> usize {
        use Checksum::*;
        match self {
            Sum8 | Xor8 | Lrc8 | Crc8 | Crc8Maxim | Crc8Sensirion => 1,
            Sum16 | Crc16Arc | Crc16Ccitt | Crc16Kermit | Crc16Modbus | Crc16X25 | Crc16Xmodem => 2,
            Crc32 => 4,
        }
    }

    /// The reflected CRCs are sent with their low byte first.
    pub fn is_little_endian(self) -> bool {
        use Checksum::*;
        matches!(self, Crc16Arc | Crc16Kermit | Crc16Modbus | Crc16X25 | Crc32)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_has_its_published_check_value() {
        let expected =
            [0xDD, 0x01DD, 0x31, 0x23, 0xF4, 0xA1, 0xF7, 0xBB3D, 0x29B1, 0x2189, 0x4B37, 0x906E, 0x31C3, 0xCBF4_3926];
        assert_eq!(super::NAMES.map(|(_, checksum)| checksum.of(b"123456789")), expected);
    }
}
