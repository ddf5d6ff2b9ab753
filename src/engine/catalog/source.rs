//! A source as the engine knows it. It is always made from its stored form, so that a recovery has the same source as
//! the run that it repeats.

use std::rc::Rc;

use super::Rule;
use crate::decode::{Calibration, ClockSpec, Derivations, KnownDevice, KnownDevices, Texts};
use crate::engine::schema::{SourceId, StoredKnownDevice, StoredSource, StoredWatermarks, Waiting};
use crate::model::expression::Expression;
use crate::model::reading::{FieldName, Labels, Reading};
use crate::model::watermark::{Bounded, Punctuated, WatermarkGenerator};
use crate::plan::SourcePlan;

#[derive(Clone)]
pub(crate) struct Source {
    pub id: SourceId,
    pub name: String,
    pub clock: ClockSpec,
    pub watermarks: Rc<dyn WatermarkGenerator>,
    /// The indexes in `Catalog::rules` of the rules that take this source's readings.
    pub rules: Vec<usize>,
    pub known: Rc<KnownDevices>,
    /// The names of the labels that are taken from the source's readings.
    pub labels: Vec<FieldName>,
    /// The source keeps all text fields, so a reading may have only text that no rule has asked for by name.
    pub takes_any_text: bool,
    /// False if the source is no longer in the plan.
    pub is_planned: bool,
    pub waiting: Waiting,
    /// The source's `where`.
    pub filter: Option<Expression>,
    pub topic_variables: Vec<String>,
    pub derivations: Rc<Derivations>,
    /// A device's id is made of more than the variable `device`.
    has_longer_ids: bool,
}

impl From<&SourcePlan> for StoredSource {
    fn from(source: &SourcePlan) -> StoredSource {
        let decoding = &source.decoding;
        let mut known = Vec::from_iter(decoding.known.all().map(|device| StoredKnownDevice {
            id: device.id.clone(),
            name: device.name.clone(),
            labels: device.labels.clone(),
            calibration:
                device.calibration.iter().map(|(field, line)| (field.clone(), line.scale, line.offset)).collect(),
            clock: device.clock.into(),
        }));
        known.sort_unstable_by(|one, other| one.id.cmp(&other.id));
        StoredSource {
            name: source.name.clone(),
            watermarks: match (source.watermarks.is_built_in(), &decoding.marker) {
                (true, None) => StoredWatermarks::Bounded,
                (true, Some(_)) => StoredWatermarks::Punctuated,
                (false, _) => StoredWatermarks::Custom,
            },
            waiting: match (source.transport.has_back_pressure(), source.transport.is_stream()) {
                (false, _) => Waiting::Nothing,
                (true, false) => Waiting::Acknowledged,
                (true, true) => Waiting::Everything,
            },
            known,
            labels: source.labels.clone(),
            takes_any_text: decoding.texts == Texts::All,
            device: decoding.device.clone().map(Into::into),
            filter: decoding.filter.clone().map(Into::into),
            topic_variables: decoding.topics.iter().flat_map(|filter| filter.variables()).map(Into::into).collect(),
            definitions: decoding.definitions.clone(),
            computed: decoding
                .computed
                .iter()
                .map(|(field, expression)| (field.clone(), expression.clone().into()))
                .collect(),
            names_its_value: decoding.format.bare_name().is_some(),
        }
    }
}

pub(super) fn stored_expression(text: String) -> Expression {
    Expression::try_from(text.clone()).unwrap_or_else(|_| Expression::unknown(text))
}

pub(super) fn known_devices(stored: &[StoredKnownDevice]) -> KnownDevices {
    let mut known = KnownDevices::default();
    for StoredKnownDevice { id, name, labels, calibration, clock } in stored.iter().cloned() {
        let calibration =
            calibration.into_iter().map(|(field, scale, offset)| (field, Calibration { scale, offset })).collect();
        known.insert(KnownDevice { id, name, labels, calibration, clock: clock.into() });
    }
    known
}

pub(super) fn derivations_of(stored: &StoredSource, known: Rc<KnownDevices>) -> Derivations {
    let computed =
        Vec::from_iter(stored.computed.iter().map(|(field, text)| (field.clone(), stored_expression(text.clone()))));
    Derivations::new(&stored.definitions, &computed, known, stored.names_its_value)
}

impl Source {
    /// A source that is no longer in the plan.
    pub(super) fn removed(id: SourceId, name: &str, clock: ClockSpec, rules: &[Rule]) -> Source {
        Source {
            id,
            name: name.into(),
            clock,
            watermarks: Rc::new(Bounded(clock.out_of_order)),
            rules: rules.iter().filter(|rule| !rule.retired && rule.spec.takes(name)).map(|rule| rule.index).collect(),
            known: Rc::default(),
            labels: Vec::new(),
            takes_any_text: false,
            is_planned: false,
            waiting: Waiting::Nothing,
            filter: None,
            topic_variables: Vec::new(),
            derivations: Rc::default(),
            has_longer_ids: false,
        }
    }

    /// `configured` is the source of this name in the configuration. If it `is_current`, its devices are the stored
    /// ones.
    pub(super) fn plan(&mut self, stored: StoredSource, configured: Option<&SourcePlan>, is_current: bool) {
        match (stored.watermarks, configured) {
            (StoredWatermarks::Punctuated, _) if !is_current => self.watermarks = Rc::new(Punctuated),
            (StoredWatermarks::Bounded, _) if !is_current => {}
            (_, Some(configured)) => self.watermarks = configured.watermarks.clone(),
            (_, None) => {}
        }
        self.known = match configured {
            Some(configured) if is_current => configured.decoding.known.clone(),
            _ => Rc::new(known_devices(&stored.known)),
        };
        self.derivations = derivations_of(&stored, self.known.clone()).into();
        self.labels = stored.labels;
        self.takes_any_text = stored.takes_any_text;
        self.is_planned = true;
        self.waiting = stored.waiting;
        self.filter = stored.filter.map(stored_expression);
        self.topic_variables = stored.topic_variables;
        self.has_longer_ids = stored.device.is_some_and(|template| template != "{device}");
    }

    /// The source's index in `Catalog::sources`.
    pub fn index(&self) -> usize {
        usize::from(self.id.0).saturating_sub(1)
    }

    /// The labels that a reading gives its device.
    pub fn labels_of(&self, reading: &Reading) -> Labels {
        let configured = self.known.named(&reading.device).map(|known| &known.labels);
        let is_shown = |(name, _): &&(FieldName, String)| {
            self.labels.contains(name) || configured.is_some_and(|labels| labels.iter().any(|(own, _)| own == name))
        };
        reading.labels.iter().filter(is_shown).cloned().collect()
    }

    pub fn clock_of(&self, device: &str) -> &ClockSpec {
        self.known.named(device).map_or(&self.clock, |known| &known.clock)
    }

    /// Whether `device` in a rule's expression is sure to be this device's name, and not a part of a longer id.
    pub fn device_variable_is_name(&self, device: &str) -> bool {
        self.known.is_renamed(device) || !self.has_longer_ids
    }
}
