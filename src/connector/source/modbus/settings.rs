//! The settings of a `modbus` source.

use serde::Deserialize;

use super::register::{Register, RegisterTable, RegisterType, WordOrder};
use crate::connector::source::endpoint::{Endpoint, PortKeys, RemoteKeys};
use crate::connector::source::{Intake, Source, SourceContext};
use crate::connector::task::Task;
use crate::decode::{Calibration, TopicFilter};
use crate::gateway::Gateway;
use crate::model::time::Span;
use crate::plan::{SourcePlan, Transport};
use crate::settings::{
    Finite, LoadContext, Result, Setting, Spanned, Table, Text, at_least, distinct, error_at, only_for, plain,
    required, unique,
};

#[cfg(test)]
use crate::settings::reference::{Section, group, inner_table, section};

#[derive(Clone, Debug, PartialEq)]
pub struct Modbus {
    pub endpoint: Endpoint,
    /// Whether frames have RTU's checksum in place of Modbus TCP's header.
    pub is_rtu: bool,
    pub every: Span,
    pub timeout: Span,
    pub units: Vec<(u8, Vec<Register>)>,
    /// Raw values that mean "no reading".
    pub missing: Vec<f64>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct ModbusKeys {
    /// The addresses of the units. Each is a device, whose id is its number. Default: `[1]`.
    units: Setting<Vec<Spanned<u8>>>,
    /// How often each is polled. Default: `"10s"`.
    every: Setting<Text<Span>>,
    /// How long a unit may take to answer. Default: `"1s"`.
    timeout: Setting<Text<Span>>,
    /// With `url`: send RTU frames, for a converter that passes bytes on as they are. Default: `false`.
    rtu: Setting<bool>,
    /// What to read; see [`[[source.register]]`](#sourceregister). Required.
    register: Setting<Vec<RegisterKeys>>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a [[source.register]] table")]
struct RegisterKeys {
    /// The name of the field. Required.
    name: Spanned<String>,
    /// As it is sent, from 0: what a manual calls 40001 is the holding register 0. Required.
    address: Spanned<u16>,
    /// Or `"input"`, `"coil"`, `"discrete"`. Default: `"holding"`.
    table: Option<RegisterTable>,
    /// Or `"i16"`, `"u32"`, `"i32"`, `"f32"`, `"u64"`, `"i64"`, `"f64"`. Default: `"u16"`.
    #[serde(rename = "type")]
    data_type: Setting<RegisterType>,
    /// Or `"low_first"`. Default: `"high_first"`.
    word_order: Option<WordOrder>,
    /// The value is the raw one times this, plus `offset`. Default: `1`.
    scale: Option<Finite>,
    /// Default: `0`.
    offset: Option<Finite>,
    /// The units that have it. Default: all.
    units: Option<Vec<Spanned<u8>>>,
}

impl RegisterKeys {
    fn compile(&self) -> Result<Register> {
        let table = self.table.unwrap_or_default();
        let data_type = plain(&self.data_type).unwrap_or_default();
        only_for(&self.data_type, !table.has_bits(), "table = \"holding\" or \"input\"")?;
        if self.address.get_ref().checked_add(data_type.words() - 1).is_none() {
            return error_at(&self.address, "the value would reach beyond the last register, 65535");
        }
        Ok(Register {
            name: self.name.get_ref().clone(),
            address: *self.address.get_ref(),
            word_order: self.word_order.unwrap_or_default(),
            calibration: Calibration {
                scale: self.scale.map_or(1.0, |scale| scale.0),
                offset: self.offset.map_or(0.0, |offset| offset.0),
            },
            table,
            data_type,
        })
    }

    fn is_on(&self, unit: u8) -> bool {
        self.units.as_ref().is_none_or(|units| units.iter().any(|number| *number.get_ref() == unit))
    }
}

impl Source for Modbus {
    const TYPE: &'static str = "modbus";
    const HAS_PAYLOADS: bool = false;

    fn compile(table: &mut Table, intake: &mut Intake, context: &LoadContext) -> Result<Self> {
        let keys = table.take::<ModbusKeys>()?;
        only_for(&keys.rtu, table.has("url"), "a `url`")?;
        let endpoint = if table.has("url") {
            let remote = table.take_last::<RemoteKeys>()?;
            Endpoint::Tcp(remote.compile(&table.kind, Some((502, 802)), context)?)
        } else {
            let port = table.take_last::<PortKeys>()?;
            Endpoint::Serial(port.compile(&table.kind, "path = \"/dev/ttyUSB0\" or url = \"tcp://192.168.1.7\"")?)
        };
        let is_rtu = plain(&keys.rtu).unwrap_or(matches!(endpoint, Endpoint::Serial(_)));
        if let Some(unit) = keys.units.iter().flat_map(Spanned::get_ref).find(|unit| is_rtu && *unit.get_ref() == 0) {
            return error_at(unit, "0 addresses all units of a bus, and none answers it");
        }
        let numbers = distinct(&keys.units)?.unwrap_or(vec![1]);
        let listed = required(&keys.register, &table.kind, "register = [{ name = \"volts\", address = 0 }]")?;
        let mut register_units = listed.get_ref().iter().flat_map(|register| register.units.iter().flatten());
        if let Some(unit) = register_units.find(|unit| !numbers.contains(unit.get_ref())) {
            return error_at(unit, "this is not among the source's `units`");
        }
        let compile_unit = |number: u8| {
            let registers = || listed.get_ref().iter().filter(|register| register.is_on(number));
            unique("register of this unit", registers().map(|register| register.name.clone()))?;
            if registers().next().is_none() {
                return error_at(listed, format!("there is no register for unit {number}"));
            }
            Ok((number, registers().map(RegisterKeys::compile).collect::<Result<_>>()?))
        };
        intake.topics = Vec::from_iter(TopicFilter::try_from("{unit}".to_owned()));
        for keys in listed.get_ref() {
            let register = keys.compile()?;
            intake.definitions.push((register.name.clone(), register.definition()));
        }
        Ok(Modbus {
            every: at_least(&keys.every, Span(10))?.unwrap_or(Span::seconds(10)),
            timeout: at_least(&keys.timeout, Span(10))?.unwrap_or(Span::SECOND),
            units: numbers.into_iter().map(compile_unit).collect::<Result<_>>()?,
            endpoint,
            is_rtu,
            // `missing` lists raw values, so this source filters them itself, before the scale is applied.
            missing: std::mem::take(&mut intake.missing),
        })
    }

    fn start(&self, context: SourceContext, _: &SourcePlan, _: &Gateway) -> Task {
        Box::pin(super::run(context, self.clone()))
    }

    #[cfg(test)]
    fn reference() -> Vec<Section> {
        vec![
            section("A serial port", &["modbus path"], [group::<PortKeys>()]),
            section("A TCP connection", &["modbus url"], [group::<RemoteKeys>()]),
            section("Polling", &["modbus path", "modbus url"], [group::<ModbusKeys>()]),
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
