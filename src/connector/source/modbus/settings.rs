//! The settings of a `modbus` source.

use serde::Deserialize;

use super::register::{Missing, Order, Register, RegisterTable, RegisterType};
use super::request::MAX_REGISTERS_PER_READ;
use crate::connector::source::endpoint::{Endpoint, PortKeys, RemoteKeys};
use crate::connector::source::{Intake, Source, SourceContext};
use crate::connector::task::Task;
use crate::decode::{Calibration, TopicFilter};
use crate::gateway::Gateway;
use crate::model::time::Span;
use crate::plan::{SourcePlan, Transport};
use crate::settings::{
    Finite, LoadContext, Result, Setting, Spanned, Table, Text, at_least, distinct, error_at, only_for, plain,
    required, unique, value,
};

#[cfg(test)]
use crate::settings::reference::{Section, group, inner_table, section};

#[derive(Clone, Debug, PartialEq)]
pub struct Modbus {
    pub endpoint: Endpoint,
    /// Whether frames have RTU's checksum in place of Modbus TCP's header.
    pub is_rtu: bool,
    pub timeout: Span,
    pub units: Vec<Profile>,
}

/// What is read from one unit, and how.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub unit: u8,
    pub registers: Vec<Register>,
    pub every: Span,
    pub pause: Span,
    pub max_read: u16,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct ModbusKeys {
    /// How long a unit may take to answer. Default: `"1s"`.
    timeout: Setting<Text<Span>>,
    /// With `url`: send RTU frames, for a converter that passes bytes on as they are. Default: `false`.
    rtu: Setting<bool>,
    /// For several models on one bus: a table for each, with its own `units`, `every`, `pause`, `max_read` and
    /// `register`.
    profile: Option<Vec<Spanned<ProfileKeys>>>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a [[source.profile]] table")]
struct ProfileKeys {
    /// The addresses of the units. Each is a device, whose id is its number. Default: `[1]`.
    units: Setting<Vec<Spanned<u8>>>,
    /// How often each is polled. Default: `"10s"`.
    every: Setting<Text<Span>>,
    /// The least time from the last answer on the bus to a request. Default: none, and 100 ms for a unit that needs it.
    pause: Setting<Text<Span>>,
    /// The most registers in one request. Default: `125`, and fewer for a unit that refuses as many.
    max_read: Setting<u16>,
    /// What to read; see [`[[source.register]]`](#sourceregister). Required, unless all units are in profiles.
    register: Setting<Vec<RegisterKeys>>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a [[source.register]] table")]
struct RegisterKeys {
    /// The name of the field. Required.
    name: Spanned<String>,
    /// As it is sent, from 0: what a manual calls 40001 is the holding register 0. Required.
    address: Spanned<u32>,
    /// Or `"input"`, `"coil"`, `"discrete"`. Default: `"holding"`.
    table: Option<RegisterTable>,
    /// Or `"i16"`, `"u32"`, `"i32"`, `"f32"`, `"u64"`, `"i64"`, `"f64"`, `"text"`. Default: `"u16"`.
    #[serde(rename = "type")]
    data_type: Setting<RegisterType>,
    /// How many registers a text has, at two characters each.
    length: Setting<u16>,
    /// Or `"low_first"`. Default: `"high_first"`.
    word_order: Option<Order>,
    /// `"low_first"` swaps the two bytes of each register. Default: `"high_first"`.
    byte_order: Option<Order>,
    /// The address of a signed power of ten, by which the raw value is multiplied, as in SunSpec.
    scale_factor: Setting<u16>,
    /// Raw values that mean "no reading", as numbers or as bits, such as `[0x80000000]`. Default: the source's
    /// `missing`.
    missing: Option<Vec<Finite>>,
    /// The value is the raw one times this, plus `offset`. Default: `1`.
    scale: Option<Finite>,
    /// Default: `0`.
    offset: Option<Finite>,
    /// The units that have it. Default: all.
    units: Option<Vec<Spanned<u8>>>,
}

impl RegisterKeys {
    fn compile(&self, max_read: u16, missing: &[f64]) -> Result<Register> {
        let table = self.table.unwrap_or_default();
        let data_type = plain(&self.data_type).unwrap_or_default();
        let is_text = data_type == RegisterType::Text;
        only_for(&self.data_type, !table.has_bits(), "table = \"holding\" or \"input\"")?;
        only_for(&self.scale_factor, !table.has_bits() && !is_text, "a number in a holding or input register")?;
        only_for(&self.length, is_text, "type = \"text\"")?;
        let Some(words) = data_type.words().or(plain(&self.length)).filter(|words| *words > 0) else {
            return error_at(&self.name, "a text needs its number of registers, such as length = 8");
        };
        let Some(address) =
            u16::try_from(*self.address.get_ref()).ok().filter(|address| address.checked_add(words - 1).is_some())
        else {
            return error_at(
                &self.address,
                "the value would reach beyond the last register, 65535; what a manual calls 400001 is the holding register 0",
            );
        };
        let register = Register {
            name: self.name.get_ref().clone(),
            address,
            word_order: self.word_order.unwrap_or_default(),
            byte_order: self.byte_order.unwrap_or_default(),
            scale_factor: plain(&self.scale_factor),
            missing: match &self.missing {
                Some(own) => Missing { values: own.iter().map(|value| value.0).collect(), is_own: true },
                None => Missing { values: missing.into(), is_own: false },
            },
            calibration: Calibration {
                scale: self.scale.map_or(1.0, |scale| scale.0),
                offset: self.offset.map_or(0.0, |offset| offset.0),
            },
            table,
            data_type,
            words,
        };
        let count = register.read().count;
        if count > max_read {
            let what = if self.scale_factor.is_some() { "the value and its scale factor" } else { "the value" };
            return error_at(
                &self.name,
                format!("{what} must come in one read, of {count} registers, and `max_read` is {max_read}"),
            );
        }
        Ok(register)
    }

    fn is_on(&self, unit: u8) -> bool {
        self.units.as_ref().is_none_or(|units| units.iter().any(|number| *number.get_ref() == unit))
    }
}

impl ProfileKeys {
    /// Adds a profile for each unit. `source` has the defaults, and `place` is where a missing key is reported.
    fn compile<T>(
        &self,
        source: &ProfileKeys,
        place: &Spanned<T>,
        intake: &mut Intake,
        modbus: &mut Modbus,
    ) -> Result<()> {
        let missing = &intake.missing;
        let numbers = distinct(&self.units)?.unwrap_or(vec![1]);
        let listed = required(&self.register, place, "register = [{ name = \"volts\", address = 0 }]")?;
        if let Some(unit) =
            self.units.iter().flat_map(Spanned::get_ref).find(|unit| modbus.is_rtu && *unit.get_ref() == 0)
        {
            return error_at(unit, "0 addresses all units of a bus, and none answers it");
        }
        let mut register_units = listed.get_ref().iter().flat_map(|register| register.units.iter().flatten());
        if let Some(unit) = register_units.find(|unit| !numbers.contains(unit.get_ref())) {
            return error_at(unit, "this is not among the `units` of its source or profile");
        }
        let max_read = match self.max_read.as_ref().or(source.max_read.as_ref()) {
            Some(count) if !(1..=MAX_REGISTERS_PER_READ).contains(count.get_ref()) => {
                return error_at(count, format!("Modbus reads from 1 to {MAX_REGISTERS_PER_READ} registers at a time"));
            }
            count => count.map_or(MAX_REGISTERS_PER_READ, |count| *count.get_ref()),
        };
        let every =
            at_least(&self.every, Span(10))?.or(at_least(&source.every, Span(10))?).unwrap_or(Span::seconds(10));
        let pause = value(&self.pause).or(value(&source.pause)).unwrap_or_default();
        for unit in numbers {
            if modbus.units.iter().any(|profile| profile.unit == unit) {
                return error_at(
                    place,
                    format!("unit {unit} has its registers already; list each unit in one `units`"),
                );
            }
            let registers = || listed.get_ref().iter().filter(|register| register.is_on(unit));
            unique("register of this unit", registers().map(|register| register.name.clone()))?;
            if registers().next().is_none() {
                return error_at(listed, format!("there is no register for unit {unit}"));
            }
            let registers = registers().map(|register| register.compile(max_read, missing)).collect::<Result<_>>()?;
            modbus.units.push(Profile { unit, registers, every, pause, max_read });
        }
        for keys in listed.get_ref() {
            let register = keys.compile(max_read, missing)?;
            intake.texts.extend((register.data_type == RegisterType::Text).then(|| register.name.clone()));
            intake.definitions.push((register.name.clone(), register.definition()));
        }
        Ok(())
    }
}

impl Source for Modbus {
    const TYPE: &'static str = "modbus";
    const HAS_PAYLOADS: bool = false;

    fn compile(table: &mut Table, intake: &mut Intake, context: &LoadContext) -> Result<Self> {
        let keys = table.take::<ModbusKeys>()?;
        let own = table.take::<ProfileKeys>()?;
        only_for(&keys.rtu, table.has("url"), "a `url`")?;
        let endpoint = if table.has("url") {
            let remote = table.take_last::<RemoteKeys>()?;
            Endpoint::Tcp(remote.compile(&table.kind, Some((502, 802)), context)?)
        } else {
            let port = table.take_last::<PortKeys>()?;
            Endpoint::Serial(port.compile(&table.kind, "path = \"/dev/ttyUSB0\" or url = \"tcp://192.168.1.7\"")?)
        };
        let is_rtu = plain(&keys.rtu).unwrap_or(matches!(endpoint, Endpoint::Serial(_)));
        let timeout = at_least(&keys.timeout, Span(10))?.unwrap_or(Span::SECOND);
        let mut modbus = Modbus { endpoint, is_rtu, timeout, units: Vec::new() };
        let profiles = keys.profile.unwrap_or_default();
        if profiles.is_empty() || own.units.is_some() || own.register.is_some() {
            own.compile(&own, &table.kind, intake, &mut modbus)?;
        }
        for profile in &profiles {
            profile.get_ref().compile(&own, profile, intake, &mut modbus)?;
        }
        if modbus.units.is_empty() {
            return error_at(&table.kind, "there is no unit to poll; list their addresses, as in units = [1]");
        }
        intake.topics = Vec::from_iter(TopicFilter::try_from("{unit}".to_owned()));
        // `missing` lists raw values, so the registers filter them, before the scale is applied.
        intake.missing.clear();
        Ok(modbus)
    }

    fn start(&self, context: SourceContext, _: &SourcePlan, _: &Gateway) -> Task {
        Box::pin(super::run(context, self.clone()))
    }

    #[cfg(test)]
    fn reference() -> Vec<Section> {
        vec![
            section("A serial port", &["modbus path"], [group::<PortKeys>()]),
            section("A TCP connection", &["modbus url"], [group::<RemoteKeys>()]),
            section("Polling", &["modbus path", "modbus url"], [group::<ProfileKeys>(), group::<ModbusKeys>()]),
            inner_table::<RegisterKeys>("`[[source.register]]`"),
        ]
    }
}

impl Transport for Modbus {
    fn has_back_pressure(&self) -> bool {
        false
    }

    fn claim(&self) -> Option<String> {
        self.endpoint.claim()
    }
}
