//! The `dsmr` format: the telegrams of a smart meter's P1 port. A telegram is one reading, or none if its CRC is wrong.

use super::{Each, Format, FormatSettings, FormatSetup, NoKeys, Parser};
use crate::decode::Framing;
use crate::decode::fields::Fields;
use crate::decode::raw_value::Written;
use crate::model::binary;
use crate::model::checksum::Checksum;
use crate::model::value::{Value, tidy};
use crate::settings;

/// The fields of the usual OBIS codes.
const NAMES: [(&str, &str); 25] = [
    ("1-0:1.8.0", "import_kwh"),
    ("1-0:1.8.1", "import_kwh_1"),
    ("1-0:1.8.2", "import_kwh_2"),
    ("1-0:2.8.0", "export_kwh"),
    ("1-0:2.8.1", "export_kwh_1"),
    ("1-0:2.8.2", "export_kwh_2"),
    ("1-0:1.7.0", "import_kw"),
    ("1-0:21.7.0", "import_kw_l1"),
    ("1-0:41.7.0", "import_kw_l2"),
    ("1-0:61.7.0", "import_kw_l3"),
    ("1-0:2.7.0", "export_kw"),
    ("1-0:22.7.0", "export_kw_l1"),
    ("1-0:42.7.0", "export_kw_l2"),
    ("1-0:62.7.0", "export_kw_l3"),
    ("1-0:32.7.0", "volts_l1"),
    ("1-0:52.7.0", "volts_l2"),
    ("1-0:72.7.0", "volts_l3"),
    ("1-0:31.7.0", "amps_l1"),
    ("1-0:51.7.0", "amps_l2"),
    ("1-0:71.7.0", "amps_l3"),
    ("1-0:1.4.0", "quarter_hour_kw"),
    ("1-0:1.6.0", "month_peak_kw"),
    ("0-0:96.14.0", "tariff"),
    ("0-0:96.7.21", "power_failures"),
    ("0-0:96.7.9", "long_power_failures"),
];
/// The meters that send this also send a CRC.
const TIME: &str = "0-0:1.0.0";
const METER_IDS: [&str; 3] = ["0-0:96.1.1", "0-0:96.1.0", "1-0:0.0.0"];

#[derive(Default, PartialEq)]
pub(super) struct Dsmr {
    /// The stream has had a CRC, so a telegram without one is damaged.
    has_had_crc: bool,
}

impl FormatSettings for Dsmr {
    const NAME: &'static str = "dsmr";
    type Keys = NoKeys;

    fn compile(_: NoKeys, _: &mut FormatSetup) -> settings::Result<Self> {
        Ok(Dsmr::default())
    }
}

impl Format for Dsmr {
    fn parser(&self) -> Box<dyn Parser> {
        Box::new(Dsmr::default())
    }

    fn own_framing(&self) -> Option<Framing> {
        Some(Framing::Dsmr)
    }
}

/// One line: an OBIS code, and the texts in its brackets.
struct Object<'a> {
    code: &'a str,
    groups: Vec<&'a str>,
}

fn read_objects(lines: &str) -> Result<Vec<Object<'_>>, String> {
    let mut objects = Vec::<Object>::new();
    for line in lines.lines().skip(1).map(str::trim_ascii).filter(|line| !line.is_empty()) {
        let parts = line.split_once('(').and_then(|(code, rest)| Some((code, rest.strip_suffix(')')?)));
        let Some((code, groups)) =
            parts.filter(|(code, _)| code.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-:.*".contains(&byte)))
        else {
            return Err(format!("the line {line:.40} is not one of DSMR"));
        };
        match objects.last_mut() {
            // Before version 4, a gas meter's value has a line of its own.
            Some(last) if code.is_empty() => last.groups.extend(groups.split(")(")),
            _ => objects.push(Object { code: code.trim_end_matches("*255"), groups: groups.split(")(").collect() }),
        }
    }
    Ok(objects)
}

/// A number in its unit, which is `kW` or `kWh` for what some meters send in `W` or `Wh`.
fn quantity(group: &str) -> Option<f64> {
    let (digits, unit) = group.split_once('*').unwrap_or((group, ""));
    let is_plain = digits.bytes().all(|byte| byte.is_ascii_digit() || b".-".contains(&byte));
    let number: f64 = digits.parse().ok().filter(|_| is_plain)?;
    Some(if ["W", "Wh"].contains(&unit) { tidy(number / 1000.0) } else { number })
}

/// The name of a value of a gas, water or heat meter on one of the M-Bus channels.
fn channel_name(object: &Object, objects: &[Object], fields: &Fields) -> Option<String> {
    let (channel, rest) = object.code.strip_prefix("0-")?.split_once(':')?;
    if !rest.starts_with("24.2.") && rest != "24.3.0" {
        return None;
    }
    let type_code = format!("0-{channel}:24.1.0");
    let name = match objects.iter().find(|other| other.code == type_code)?.groups.first()?.parse::<u8>().ok()? {
        3 => "gas_m3",
        7 => "water_m3",
        _ => return None,
    };
    Some(if fields.get(name).is_some() { format!("{name}_{channel}") } else { name.into() })
}

fn push_identity(objects: &[Object], fields: &mut Fields) {
    let first = |code: &str| objects.iter().find(|object| object.code == code)?.groups.first().copied();
    if let Some(id) = METER_IDS.into_iter().find_map(first) {
        let decoded =
            binary::from_hex(id).filter(|bytes| bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b' '));
        fields.push_written(
            "meter_id",
            decoded.as_deref().and_then(|bytes| str::from_utf8(bytes).ok()).unwrap_or(id),
            Written::Quoted,
        );
    }
    let time = first(TIME).and_then(|time| jiff::civil::DateTime::strptime("%y%m%d%H%M%S", time.get(..12)?).ok());
    if let Some(time) = time {
        fields.push_written("time", &time.to_string(), Written::Quoted);
    }
    fields.close_envelope();
}

fn push_values(objects: &[Object], fields: &mut Fields) -> Result<(), String> {
    for object in objects {
        let Some(last) = object.groups.last().filter(|last| !last.is_empty()) else { continue };
        let known = NAMES.iter().find(|(code, _)| *code == object.code).map(|(_, name)| name.to_string());
        let name = match known.or_else(|| channel_name(object, objects, fields)) {
            Some(name) => name,
            // Without a unit it is an id or a state, and a longer list is a log.
            None if last.contains('*') && object.groups.len() <= 2 => object.code.into(),
            None => continue,
        };
        let number = quantity(last).ok_or_else(|| format!("the value of {:.40} is no number", object.code))?;
        fields.push_value(&name, Value::from_float(number));
    }
    for total in ["import_kwh", "export_kwh"] {
        let tariff = |number| Some(fields.value(&format!("{total}_{number}"))?.number()?.to_float());
        let has_more_tariffs = objects.iter().any(|object| ["1-0:1.8.3", "1-0:2.8.3"].contains(&object.code));
        if let (None, Some(one), Some(two), false) = (fields.get(total), tariff(1), tariff(2), has_more_tariffs) {
            fields.push_value(total, Value::from_float(tidy(one + two)));
        }
    }
    Ok(())
}

impl Parser for Dsmr {
    fn parse(&mut self, payload: &[u8], fields: &mut Fields, each: &mut Each) -> Result<(), String> {
        /// A telegram has a few dozen lines.
        const MAX_BYTES: usize = 16 << 10;
        let telegram = payload.trim_ascii();
        let is_text = |text: &&str| text.bytes().all(|byte| byte.is_ascii_graphic() || b" \r\n".contains(&byte));
        let text = str::from_utf8(telegram)
            .ok()
            .filter(is_text)
            .ok_or("the telegram has a damaged character; check `baud`, `data_bits` and `parity`")?;
        let parts = text.rsplit_once('!').filter(|_| text.starts_with('/') && text.len() <= MAX_BYTES);
        let (lines, crc) = parts.ok_or("not a whole DSMR telegram, from `/` to `!`")?;
        let is_right = u32::from_str_radix(crc, 16) == Ok(Checksum::Crc16Arc.of(&telegram[..=lines.len()]));
        if !crc.is_empty() && !is_right {
            return Err("the telegram's CRC is wrong".into());
        }
        let objects = read_objects(lines)?;
        if crc.is_empty() && (self.has_had_crc || objects.iter().any(|object| object.code == TIME)) {
            return Err("the telegram lacks its CRC".into());
        }
        self.has_had_crc = is_right;
        fields.clear();
        push_identity(&objects, fields);
        push_values(&objects, fields)?;
        each(Some(text), Ok(fields));
        Ok(())
    }

    fn finish(&mut self, _: &mut Fields, _: &mut Each) {
        self.has_had_crc = false;
    }
}
