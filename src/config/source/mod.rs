//! `[[source]]`: which keys each type takes.

pub(super) mod clock;
pub(super) mod decoding;
pub(super) mod format;
pub(super) mod modbus;
pub(super) mod mqtt;
pub(super) mod stream;

use std::rc::Rc;

use decoding::{DecodingKeys, Intake};
use format::FormatKeys;

use super::device::DeviceTable;
use crate::model::watermark::{Bounded, Punctuated};
use crate::plan::{RuleSpec, SourcePlan};
use crate::settings::{LoadContext, Result, Table};

pub(super) fn compile(
    mut table: Table,
    rules: &[RuleSpec],
    devices: &[&DeviceTable],
    context: &LoadContext,
) -> Result<SourcePlan> {
    let (name, keys) = (table.name.clone(), table.take::<DecodingKeys>()?);
    let rules: Vec<&RuleSpec> = rules.iter().filter(|rule| rule.takes(name.get_ref())).collect();
    let is_polled = table.kind.get_ref() == "modbus";
    let format = if is_polled { FormatKeys::default() } else { table.take()? };
    let mut intake = Intake::default();
    let transport = match table.kind.get_ref().as_str() {
        "mqtt" => mqtt::subscriber(&mut table, &mut intake, context)?,
        "mqtt_listener" => mqtt::listener(&mut table, &mut intake, context)?,
        "serial" => stream::serial(&mut table, &mut intake)?,
        "tcp" => stream::tcp(&mut table, &mut intake, context)?,
        "modbus" => modbus::compile(&mut table, &mut intake, keys.missing(), context)?,
        _ => return table.unknown_type(["mqtt", "mqtt_listener", "serial", "tcp", "modbus"]),
    };
    let mut decoding = keys.compile(&name, &format, intake, &rules)?;
    if is_polled {
        // They are raw values, and are looked for before the scale is applied.
        decoding.missing.clear();
    }
    let clock = keys.clock.compile(&name, &rules, decoding.time.is_some())?;
    decoding.known = Rc::new(super::device::compile(devices, &keys.clock, clock, &rules)?);
    Ok(SourcePlan {
        name: name.get_ref().clone(),
        watermarks: if decoding.marker.is_some() { Rc::new(Punctuated) } else { Rc::new(Bounded(clock.out_of_order)) },
        labels: keys.labels().map(Into::into).collect(),
        transport,
        decoding,
        clock,
    })
}
