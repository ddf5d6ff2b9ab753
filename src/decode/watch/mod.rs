//! Looks for signs that a source's settings don't fit its payloads, though every reading is accepted.
//!
//! Nothing here changes a reading. All of it is bounded, and most checks see only a sample of the readings.

mod dropped;
mod senders;
mod stamps;

pub(super) use dropped::flaw_of;

use std::collections::BTreeSet;

use dropped::{DroppedValues, Flaw};
use senders::Senders;

use super::scope::Scope;
use super::{Decoding, Texts, TimeField};
use crate::model::expression::Expression;
use crate::model::notice::Notice;
use crate::model::reading::{FieldName, Reading};
use crate::model::time::{EventTime, Span, Wall};
use crate::model::value::Operand;

const MAX_NAMES: usize = 512;
const MAX_FINDINGS: usize = 32;
/// All of the first readings are sampled, and then one in this many. It is a prime, so as not to fall in step with a
/// fleet.
const FIRST_SAMPLES: u64 = 1000;
const SAMPLE_EVERY: u64 = 251;
/// A mistake that has not shown for this long counts as mended.
const RECENT: Span = Span::DAY;

/// What the rules make of a source's fields.
#[derive(Clone)]
pub(crate) struct Uses {
    /// The fields that some rule wants as numbers.
    pub numbers: Texts,
    /// The fields that some window averages or adds up.
    pub averaged: Texts,
    /// The source's `time` setting, unless stamps are ignored.
    pub time: Option<TimeField>,
}

/// A name in the configuration that has yet to be seen.
#[derive(Clone)]
pub(crate) struct AwaitedName {
    /// The setting that has the name, as a message shows it.
    pub setting: &'static str,
    pub name: String,
}

struct Finding {
    kind: &'static str,
    name: String,
    message: String,
    seen: Option<Wall>,
}

fn is_recent(seen: Option<Wall>, now: Option<Wall>) -> bool {
    seen.zip(now).is_none_or(|(seen, now)| now - seen < RECENT)
}

#[derive(Default)]
pub(crate) struct Watch {
    /// How many readings have been parsed.
    pub readings: u64,
    /// How many of them the source's `where` has left out.
    pub filtered: u64,
    pub awaited: Vec<AwaitedName>,
    /// The topic filters that have yet to bring a message, each with its index among the source's.
    pub silent_filters: Vec<(usize, String)>,
    /// The names of some of the fields and variables that readings have had.
    pub names: BTreeSet<String>,
    numeric: BTreeSet<FieldName>,
    dropped: DroppedValues,
    findings: Vec<Finding>,
    senders: Senders,
    last_date: Option<(String, String)>,
    /// A device, its uptime at a time, and whether that had run a thousand times too fast.
    last_uptime: Option<(String, EventTime, Wall, bool)>,
}

impl Decoding {
    /// The names in the source's own settings that some payload ought to have.
    pub(crate) fn required_names(&self, labels: &[FieldName]) -> Vec<AwaitedName> {
        let in_expression = |setting, expression: &'_ Expression| {
            Vec::from_iter(expression.required_names().into_iter().map(|name| (setting, name.to_owned())))
        };
        let mut names = Vec::from_iter(self.sequence.clone().map(|name| ("`sequence`", name)));
        names.extend(self.marker.as_ref().map(|marker| ("`marker`", marker.field.clone())));
        names.extend(self.filter.iter().flat_map(|filter| in_expression("`where`", filter)));
        names.extend(self.computed.iter().flat_map(|(_, expression)| in_expression("`compute`", expression)));
        let calibrated =
            BTreeSet::from_iter(self.known.all().flat_map(|device| &device.calibration).map(|(name, _)| name));
        names.extend(calibrated.into_iter().map(|name| ("a device's `calibration`", name.clone())));
        names.extend(labels.iter().map(|name| ("`labels`", name.to_string())));
        let mut listed = BTreeSet::from_iter(self.known.label_names().chain(["device"]).map(String::from));
        names.retain(|(_, name)| listed.insert(name.clone()));
        names.into_iter().map(|(setting, name)| AwaitedName { setting, name }).collect()
    }

    /// Whether a text in this field is a loss to some rule. An expression that reads the field is watched by itself.
    pub(super) fn wants_number(&self, field: &str) -> bool {
        self.uses.numbers.include(field)
            && !self.computed.iter().any(|(_, expression)| expression.names().contains(&field))
    }
}

impl Watch {
    #[inline]
    pub(super) fn note_message(&mut self, filter: Option<usize>) {
        if !self.silent_filters.is_empty() {
            self.silent_filters.retain(|(index, _)| Some(*index) != filter);
        }
    }

    /// Stops waiting for the names that an item has.
    #[inline]
    pub(super) fn note_names(&mut self, scope: &Scope) {
        if !self.awaited.is_empty() {
            self.awaited.retain(|awaited| !scope.operand(&awaited.name).is_known());
        }
    }

    /// Looks at one parsed item. `reading` is absent if the item was filtered or rejected. `texts` has the index and
    /// the name of each field that is text where a rule wants a number.
    #[inline]
    pub(super) fn observe(
        &mut self,
        scope: &Scope,
        reading: Option<&Reading>,
        texts: &[(usize, FieldName)],
        arrival: Option<Wall>,
    ) {
        self.readings += 1;
        let is_sample = self.readings <= FIRST_SAMPLES || self.readings.is_multiple_of(SAMPLE_EVERY);
        if is_sample {
            self.sample(scope, reading, arrival);
        }
        self.note_names(scope);
        if !texts.is_empty() || !self.dropped.is_empty() {
            self.count_dropped(scope, reading, texts, arrival);
        }
    }

    #[inline(never)]
    fn count_dropped(
        &mut self,
        scope: &Scope,
        reading: Option<&Reading>,
        texts: &[(usize, FieldName)],
        arrival: Option<Wall>,
    ) {
        if let Some(reading) = reading {
            self.dropped.note_numbers(reading);
        }
        for (index, name) in texts {
            let Some(text) = scope.fields.own_value(*index).map(|value| value.text()) else { continue };
            let in_numeric_field = || self.numeric.contains(name).then_some(Flaw::Words);
            if let Some(flaw) = dropped::flaw_of(text).or_else(in_numeric_field) {
                self.dropped.count(name, text, flaw, &scope.device_name().unwrap_or_default(), arrival);
            }
        }
    }

    /// Looks for the text that may have made one of the source's expressions unknown.
    #[cold]
    pub(super) fn note_unknown(&mut self, scope: &Scope, expression: &Expression, arrival: Option<Wall>) {
        let numeric = expression.numeric_names();
        let names = BTreeSet::from_iter(expression.names());
        for name in names {
            let Operand { number: None, text: Some(text) } = scope.operand(name) else { continue };
            // A unit is no obstacle to `number`.
            if let Some(flaw) = dropped::flaw_of(text).filter(|flaw| *flaw != Flaw::Unit || numeric.contains(&name)) {
                self.dropped.count(&name.into(), text, flaw, &scope.device_name().unwrap_or_default(), arrival);
            }
        }
    }

    /// Notes an item that the source's `where` has left out.
    pub(super) fn note_filtered(&mut self, scope: &Scope, arrival: Option<Wall>) {
        self.filtered += 1;
        let Some(filter) = &scope.decoding.filter else { return };
        if filter.evaluate(|name| scope.operand(name)).truth().is_none() {
            self.note_unknown(scope, filter, arrival);
        }
    }

    #[cold]
    fn sample(&mut self, scope: &Scope, reading: Option<&Reading>, arrival: Option<Wall>) {
        let variables = scope.decoding.topics.iter().flat_map(|filter| filter.variables());
        let values = reading.iter().flat_map(|reading| &reading.fields).map(|field| &*field.name);
        for name in values.chain(scope.fields.all_names()).chain(variables) {
            if self.names.len() < MAX_NAMES && !self.names.contains(name) {
                self.names.insert(name.into());
            }
        }
        let Some(reading) = reading else { return };
        for field in reading.fields.iter().filter(|field| field.value.text().is_none()) {
            if self.numeric.len() < MAX_NAMES {
                self.numeric.insert(field.name.clone());
            }
        }
        self.check_averaged_stamps(scope, reading, arrival);
        self.check_time_of_day(scope, reading, arrival);
        self.check_uptime_unit(scope, reading, arrival);
        self.check_shared_id(scope, reading, arrival);
        self.check_senders(scope, reading, arrival);
    }

    fn report(&mut self, kind: &'static str, name: &str, seen: Option<Wall>, message: impl FnOnce() -> String) {
        if let Some(finding) = self.findings.iter_mut().find(|finding| finding.kind == kind && finding.name == name) {
            finding.seen = seen;
        } else if self.findings.len() < MAX_FINDINGS {
            self.findings.push(Finding { kind, name: name.into(), message: message(), seen });
        }
    }

    /// The mistakes that still show at `now`. Without `now`, all that have been found.
    pub fn notices(&self, about: &str, now: Option<Wall>) -> Vec<Notice> {
        let findings = self.findings.iter().filter(|finding| is_recent(finding.seen, now));
        let findings = findings.map(|finding| Notice::new(about, finding.kind, &finding.name, finding.message.clone()));
        self.dropped.notices(about, now).chain(findings).collect()
    }
}
