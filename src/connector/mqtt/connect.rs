//! A device's CONNECT packet. rumqttc's codecs read neither MQTT 3.1 nor a password that isn't text.

use super::{MqttError, Version};
use crate::model::time::Span;

const CLEAN_START: u8 = 0x02;
const HAS_WILL: u8 = 0x04;
const HAS_PASSWORD: u8 = 0x40;
const HAS_USER: u8 = 0x80;
const SESSION_EXPIRY: u8 = 0x11;

#[derive(Debug)]
pub(crate) struct Connect {
    /// MQTT 3.1 counts as 3.1.1, from which it differs only in how a connection begins.
    pub version: Version,
    /// The CONNACK of MQTT 3.1 has no flag for a session that is present.
    pub has_session_flag: bool,
    pub client_id: String,
    pub starts_clean: bool,
    pub is_persistent: bool,
    pub expiry: Option<Span>,
    pub keep_alive: u16,
    pub login: Option<Login>,
}

pub(crate) struct Login {
    pub name: String,
    pub password: Vec<u8>,
}

impl std::fmt::Debug for Login {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("Login")
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn binary(&mut self) -> Option<&'a [u8]> {
        let length = u16::from_be_bytes(self.array()?);
        self.0.split_off(..usize::from(length))
    }

    fn text(&mut self) -> Option<String> {
        String::from_utf8(self.binary()?.into()).ok()
    }

    fn properties(&mut self) -> Option<Reader<'a>> {
        let mut length = 0;
        for shift in [0, 7, 14, 21] {
            let [byte] = self.array()?;
            length |= usize::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return self.0.split_off(..length).map(Reader);
            }
        }
        None
    }

    /// The seconds that a CONNECT's properties give its session.
    fn session_expiry(mut self) -> Option<u32> {
        while let Some([property]) = self.array() {
            match property {
                SESSION_EXPIRY => return self.array().map(u32::from_be_bytes),
                0x17 | 0x19 => _ = self.array::<1>()?,
                0x21 | 0x22 => _ = self.array::<2>()?,
                0x27 => _ = self.array::<4>()?,
                0x15 | 0x16 => _ = self.binary()?,
                0x26 => _ = (self.binary()?, self.binary()?),
                _ => return None,
            }
        }
        Some(0)
    }

    fn connect(mut self, level: u8) -> Option<Connect> {
        let [flags] = self.array().filter(|[flags]| flags & 1 == 0)?;
        let keep_alive = u16::from_be_bytes(self.array()?);
        let starts_clean = flags & CLEAN_START != 0;
        let (version, is_persistent, expiry) = if level == 5 {
            let seconds = self.properties()?.session_expiry()?;
            (Version::V5, seconds > 0, (1..u32::MAX).contains(&seconds).then(|| Span::seconds(seconds.into())))
        } else {
            (Version::V311, !starts_clean, None)
        };
        let client_id = self.text()?;
        if flags & HAS_WILL != 0 {
            if level == 5 {
                self.properties()?;
            }
            _ = (self.binary()?, self.binary()?);
        }
        // MQTT 3.1 lets a packet end before a field that its flags announce.
        let has = |flag, rest: &Reader| flags & flag != 0 && !(level == 3 && rest.0.is_empty());
        let name = if has(HAS_USER, &self) { Some(self.text()?) } else { None };
        let password = if has(HAS_PASSWORD, &self) { self.binary()? } else { &[] };
        let login = name.map(|name| Login { name, password: password.into() });
        let has_session_flag = level > 3;
        Some(Connect { version, has_session_flag, client_id, starts_clean, is_persistent, expiry, keep_alive, login })
    }
}

impl Connect {
    /// Reads what follows the fixed header.
    pub(super) fn read(body: &[u8]) -> Result<Connect, MqttError> {
        let mut reader = Reader(body);
        match (reader.binary(), reader.array()) {
            (Some(b"MQIsdp"), Some([level @ 3])) | (Some(b"MQTT"), Some([level @ (4 | 5)])) => {
                reader.connect(level).ok_or(MqttError::Protocol("its CONNECT is cut short or garbled".into()))
            }
            _ => Err(MqttError::Version),
        }
    }
}
