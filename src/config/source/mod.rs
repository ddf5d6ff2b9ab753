//! `[[source]]`: puts a source together from its type, its format and its clock.

pub(super) mod clock;
pub(super) mod decoding;
pub(super) mod payload;

use std::rc::Rc;

use decoding::DecodingKeys;
use payload::PayloadKeys;

use super::device::DeviceTable;
use crate::connector::source::{self, Intake};
use crate::decode::FormatTable;
use crate::model::watermark::{Bounded, Punctuated};
use crate::plan::{RuleSpec, SourcePlan};
use crate::settings::{LoadContext, Result, Table};

pub(super) fn compile(
    mut table: Table,
    rules: &[RuleSpec],
    devices: &[&DeviceTable],
    context: &LoadContext,
) -> Result<SourcePlan> {
    let name = table.name.clone();
    let keys = table.take::<DecodingKeys>()?;
    let rules: Vec<&RuleSpec> = rules.iter().filter(|rule| rule.takes(name.get_ref())).collect();
    let Some(source_type) = source::TYPES.iter().find(|source_type| source_type.name == table.kind.get_ref()) else {
        return table.unknown_type(source::TYPES.iter().map(|source_type| source_type.name));
    };
    let (payload, format) = if source_type.has_payloads {
        (table.take()?, Some((FormatTable::take(&mut table)?, context)))
    } else {
        (PayloadKeys::default(), None)
    };
    let mut intake = Intake { missing: keys.missing(), ..Intake::default() };
    let transport = (source_type.compile)(&mut table, &mut intake, context)?;
    let clock = |has_stamps| keys.clock.compile(&name, &rules, has_stamps);
    let known = |has_stamps| super::device::compile(devices, &keys.clock, clock(has_stamps)?, &rules);
    let decoding = keys.compile(&name, &payload, format, intake, &rules, known)?;
    let clock = clock(decoding.time.is_some())?;
    Ok(SourcePlan {
        name: name.get_ref().clone(),
        watermarks: if decoding.marker.is_some() { Rc::new(Punctuated) } else { Rc::new(Bounded(clock.out_of_order)) },
        labels: keys.labels().map(Into::into).collect(),
        kind: source_type.name,
        transport,
        decoding,
        clock,
    })
}
