//! The keys that every source has for making readings of its fields.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::Deserialize;

use super::clock::ClockTable;
use super::payload::{PayloadKeys, TimeTable};
use crate::config::names::KnownNames;
use crate::connector::source::Intake;
use crate::decode::{
    Decoding, FormatSetup, FormatTable, FormatTime, KnownDevices, PEER, Texts, TimeField, TimestampAssigner,
    TopicFilter, Uses, typed_format,
};
use crate::function::compile_decoder;
use crate::model::expression::Expression;
use crate::model::template::Template;
use crate::plan::RuleSpec;
use crate::settings::{Finite, LoadContext, Result, Setting, Spanned, distinct, error_at, only_for, plain};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct DecodingKeys {
    /// A template for the device's id, such as `"{model}-{id}"`. Default: see [Devices](sources.md#devices).
    device: Setting<Template>,
    /// Topic variables and fields whose text goes out with a device's records.
    labels: Setting<Vec<Spanned<String>>>,
    /// Fields that are text even where they look like numbers.
    text: Setting<Vec<Spanned<String>>>,
    /// Values that mean "no reading", such as `[-127]`.
    missing: Option<Vec<Finite>>,
    /// A table of new fields, each with an [expression](functions.md#expressions).
    compute: Option<BTreeMap<String, Spanned<Expression>>>,
    /// An expression; other readings are counted as filtered.
    #[serde(rename = "where")]
    filter: Setting<Expression>,
    /// See [`clock`](#clock).
    #[serde(default)]
    pub(super) clock: ClockTable,
}

impl DecodingKeys {
    pub(super) fn missing(&self) -> Vec<f64> {
        self.missing.iter().flatten().map(|value| value.0).collect()
    }

    pub(super) fn labels(&self) -> impl Iterator<Item = &str> {
        self.labels.iter().flat_map(Spanned::get_ref).map(|name| name.get_ref().as_str())
    }

    /// The computed fields, in the order of the file.
    fn computed(&self) -> Vec<(&String, &Spanned<Expression>)> {
        let mut computed = Vec::from_iter(self.compute.iter().flatten());
        computed.sort_unstable_by_key(|(_, expression)| expression.span().start);
        computed
    }

    /// `known` compiles the source's devices, and is told whether readings have stamps.
    pub(super) fn compile(
        &self,
        source: &Spanned<String>,
        keys: &PayloadKeys,
        format: Option<(FormatTable, &LoadContext)>,
        intake: Intake,
        rules: &[&RuleSpec],
        known: impl FnOnce(bool) -> Result<KnownDevices>,
    ) -> Result<Decoding> {
        let Intake { topics, exclude, takes_retained, framing, missing, definitions, texts: own_texts, has_parity } =
            intake;
        only_for(&keys.gzip, framing.is_none(), "an MQTT source")?;
        let time = keys.time.as_ref().map(TimeTable::compile).transpose()?;
        let device = plain(&self.device);
        let marker = self.clock.marker(time.as_ref())?;
        let in_topic = |name: &&str| {
            !topics.is_empty() && topics.iter().all(|filter| filter.variables().any(|variable| variable == *name))
        };
        let id_fields: Vec<&str> = device.iter().flat_map(Template::variables).filter(|name| !in_topic(name)).collect();
        let time_field = time.iter().flat_map(TimeField::fields);
        let is_column = |name: &&str| *name != PEER && self.computed().iter().all(|(computed, _)| computed != name);
        let needed = time_field.chain(id_fields.iter().copied()).filter(is_column).map(Into::into).collect();
        let not_numbers = [distinct(&self.text)?.unwrap_or_default(), own_texts].concat();
        let rule_filters = rules.iter().filter(|rule| rule.from.is_none()).flat_map(|rule| &rule.filters);
        let own_expressions = self.compute.iter().flat_map(BTreeMap::values).chain(&self.filter).map(Spanned::get_ref);
        let encoded = Vec::from_iter(
            own_expressions.chain(rule_filters.clone()).flat_map(Expression::encoded_names).map(String::from),
        );
        distinct(&self.labels)?;
        let mut reserved: Vec<String> = id_fields.into_iter().chain(self.labels()).map(Into::into).collect();
        let default_id = Vec::from_iter(device.is_none().then(|| "device".to_owned()));
        let context = format.as_ref().map(|(_, context)| *context);
        let compile_script = context.map(|context| move |file: &_, params| compile_decoder(file, params, context));
        let mut setup = FormatSetup {
            needed,
            verbatim: [&reserved[..], &default_id, &not_numbers, &encoded].concat(),
            decimal_comma: keys.decimal_comma.unwrap_or(false),
            topic_variables: topics.iter().flat_map(TopicFilter::variables).map(Into::into).collect(),
            is_named_by_topic: in_topic(&"device")
                && device.clone().is_none_or(|device| String::from(device) == "{device}"),
            framing,
            compile_script: compile_script.as_ref().map(|compile| compile as _),
            ..FormatSetup::default()
        };
        let format = match format {
            Some((table, _)) => table.compile(&mut setup)?,
            None => typed_format(),
        };
        // Where the format gives the id, a field called `device` is a value like any other.
        if format.own_id().is_none() {
            reserved.extend(default_id);
        }
        reserved.extend(plain(&keys.sequence));
        reserved.extend([&time, &marker].into_iter().flatten().flat_map(TimeField::fields).map(String::from));

        let mut labels: Vec<&str> = rules.iter().flat_map(|rule| rule.variables()).chain(self.labels()).collect();
        // The history keeps the topic's variables for later queries. A reading has its device and its fields' names
        // anyway.
        let has_script = rules.iter().any(|rule| rule.kind.takes_messages());
        let is_kept_anyway = |name: &str| {
            name == "device"
                || format.bare_name().is_some_and(|template| template.variables().any(|other| other == name))
        };
        labels
            .extend(topics.iter().flat_map(TopicFilter::variables).filter(|name| has_script || !is_kept_anyway(name)));
        let is_no_field =
            |name: &&str| *name == PEER || reserved.iter().chain(&setup.topic_variables).any(|other| other == name);
        labels.extend(rules.iter().flat_map(|rule| rule.query_names()).map(|used| &*used.name).filter(is_no_field));
        labels.sort_unstable();
        labels.dedup();
        let compared = Texts::Of(rule_filters.flat_map(Expression::numeric_names).map(Into::into).collect());
        let uses = Uses {
            numbers: if rules.is_empty() {
                Texts::All
            } else {
                Texts::union(rules.iter().map(|rule| rule.number_fields()).chain([compared]))
            },
            averaged: Texts::union(rules.iter().filter(|rule| rule.averages()).map(|rule| rule.number_fields())),
            time: time.clone().filter(|_| !self.clock.ignores_stamps()),
        };
        let assigner: Option<Rc<dyn TimestampAssigner>> = match time {
            _ if self.clock.ignores_stamps() => None,
            Some(time) => Some(Rc::new(time)),
            None => format.has_own_time().then(|| Rc::new(FormatTime) as _),
        };
        let has_stamps = assigner.is_some();
        let texts = if rules.iter().any(|rule| rule.takes_all_text()) {
            Texts::All
        } else {
            Texts::Of(rules.iter().flat_map(|rule| rule.text_fields()).collect())
        };
        let computed =
            self.computed().into_iter().map(|(name, expression)| (name.clone(), expression.get_ref().clone()));
        let decoding = Decoding {
            source: source.get_ref().clone(),
            framing: setup.framing.unwrap_or_default(),
            has_parity,
            decimal_comma: setup.decimal_comma,
            encoded,
            max_payload: keys.max_payload()?,
            is_gzip: plain(&keys.gzip).unwrap_or(false),
            values: setup.values,
            time: assigner,
            sequence: plain(&keys.sequence),
            labels: labels.into_iter().map(Into::into).collect(),
            texts,
            not_numbers,
            computed: computed.collect(),
            filter: plain(&self.filter),
            offset: keys.time.as_ref().and_then(|time| plain(&time.offset_ms)),
            missing,
            known: Rc::new(known(has_stamps)?),
            format,
            topics,
            exclude,
            takes_retained,
            device,
            marker,
            reserved,
            definitions,
            uses,
        };
        self.check_names(keys, &setup.templates, &KnownNames::of(&decoding))?;
        Ok(decoding)
    }

    /// Reports a name that no reading could have when the configuration is loaded, so that it doesn't fail every
    /// reading.
    fn check_names(&self, keys: &PayloadKeys, templates: &[Spanned<Template>], names: &KnownNames) -> Result<()> {
        let computed = self.computed();
        let offset = keys.time.iter().flat_map(|time| &time.offset_ms);
        let expressions = computed.iter().map(|(_, expression)| *expression).chain(&self.filter).chain(offset);
        for name in expressions.flat_map(Spanned::names) {
            names.check_operand(name.get_ref()).or_else(|message| error_at(&name, message))?;
        }
        for (index, (_, expression)) in computed.iter().enumerate() {
            let used = expression.get_ref().names();
            if let Some((later, _)) = computed[index + 1..].iter().find(|(later, _)| used.contains(&later.as_str())) {
                return error_at(expression, format!("`{later}` is computed further down; move it above this"));
            }
        }
        if let Some(time) = &keys.time {
            time.compile()?
                .fields()
                .try_for_each(|name| names.check_field(name))
                .or_else(|message| error_at(&time.field, message))?;
        }
        if let Some(name) = &self.clock.marker {
            names.check_field(name.get_ref()).or_else(|message| error_at(name, message))?;
        }
        for name in keys.sequence.iter().chain(self.labels.iter().flat_map(Spanned::get_ref)) {
            names.check_variable(name.get_ref()).or_else(|message| error_at(name, message))?;
        }
        for template in self.device.iter().chain(templates) {
            names.check_template(template.get_ref()).or_else(|message| error_at(template, message))?;
        }
        Ok(())
    }
}
