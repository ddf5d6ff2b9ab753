//! What may explain a surprising result.

use std::collections::{BTreeMap, BTreeSet};

use super::readings::Input;
use crate::model::reading::Value;
use crate::plan::query::Query;
use crate::plan::skips;

pub(super) struct Notes {
    has_readings: bool,
    /// An outer window follows a counter or a held value, and the range has an edge.
    is_cut: bool,
    unseen: Vec<String>,
    /// For each name by which the query skips readings: the first value of each device, until some device has had two.
    skipped_by: BTreeMap<String, BTreeMap<String, Value>>,
    varying: BTreeSet<String>,
}

impl Notes {
    pub fn new(query: &Query, has_edge: bool) -> Notes {
        let mut outer = query.windows.iter().skip(1).flat_map(|window| window.aggregates());
        let is_cut = has_edge && outer.any(|aggregate| aggregate.needs_order());
        let mut skipped_by =
            BTreeMap::from_iter(query.skips_by().into_iter().map(|name| (name.into(), BTreeMap::new())));
        let varying = skipped_by.remove_entry(skips::TIME).into_iter().map(|(name, _)| name).collect();
        let unseen = query.names.iter().map(|used| used.name.clone()).collect();
        Notes { has_readings: false, is_cut, unseen, skipped_by, varying }
    }

    pub fn see(&mut self, Input { reading, .. }: &Input) {
        self.has_readings = true;
        self.unseen.retain(|name| reading.field(name).is_none());
        self.skipped_by.retain(|name, firsts| {
            let Some(field) = reading.field(name) else { return true };
            let is_steady = *firsts.entry(reading.device.clone()).or_insert_with(|| field.value.clone()) == field.value;
            self.varying.extend((!is_steady).then(|| name.clone()));
            is_steady
        });
    }

    pub fn into_texts(self) -> Vec<String> {
        if !self.has_readings {
            return vec!["no reading matches; `tidegate status` says what the history holds".into()];
        }
        let unseen = self.unseen.iter().map(|name| {
            format!(
                "no reading has `{name}`. The history has a field's text only if a rule uses it, or `labels` lists it"
            )
        });
        let cut =
            "a counter or a held value over inner windows starts at the range's first one, so ranges don't add up";
        unseen
            .chain(self.varying.iter().map(|name| skips::warning(name)))
            .chain(self.is_cut.then(|| cut.into()))
            .collect()
    }
}
