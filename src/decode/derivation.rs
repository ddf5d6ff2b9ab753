//! How a source arrives at each field's value. When that changes, a counter's next value can't be compared with its last.
//!
//! The digests are stored, so what goes into them is part of the stored format.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::format::BARE_FIELD;
use super::{Calibration, KnownDevices};
use crate::model::expression::Expression;

/// What a field's value depends on.
#[derive(Clone, Default)]
struct Recipe {
    /// A digest of the expressions and registers.
    digest: u64,
    /// The fields and labels that go into the value.
    inputs: BTreeSet<String>,
}

#[derive(Default)]
pub(crate) struct Derivations {
    recipes: BTreeMap<String, Recipe>,
    known: Rc<KnownDevices>,
    /// A template names the source's one value, which the settings may still call `value`.
    is_renamed: bool,
}

fn mix(digest: &mut u64, bytes: &[u8]) {
    *digest = xxh3_64_with_seed(bytes, *digest);
}

impl Derivations {
    pub fn new(
        definitions: &[(String, String)],
        computed: &[(String, Expression)],
        known: Rc<KnownDevices>,
        is_renamed: bool,
    ) -> Derivations {
        let mut recipes = BTreeMap::<String, Recipe>::new();
        for (field, definition) in definitions {
            mix(&mut recipes.entry(field.clone()).or_default().digest, definition.as_bytes());
        }
        for (field, expression) in computed {
            let mut recipe = Recipe::default();
            mix(&mut recipe.digest, String::from_iter(expression.text().split_whitespace()).as_bytes());
            for name in expression.names() {
                recipe.inputs.insert(name.into());
                if let Some(input) = recipes.get(name) {
                    mix(&mut recipe.digest, &input.digest.to_le_bytes());
                    recipe.inputs.extend(input.inputs.iter().cloned());
                }
            }
            recipes.insert(field.clone(), recipe);
        }
        Derivations { recipes, known, is_renamed }
    }

    /// The digest for one field of the device with this name.
    pub fn of_field(&self, device: &str, field: &str) -> u64 {
        let recipe = self.recipes.get(field).or_else(|| self.recipes.get(BARE_FIELD).filter(|_| self.is_renamed));
        let is_input = |name: &str| recipe.is_some_and(|recipe| recipe.inputs.contains(name));
        let is_calibrated = |name: &str| name == field || is_input(name) || self.is_renamed && name == BARE_FIELD;
        self.with_device(recipe.map_or(0, |recipe| recipe.digest), device, is_calibrated, is_input)
    }

    /// The digest for all fields of the device with this name.
    pub fn of_device(&self, device: &str) -> u64 {
        let digest = self.recipes.values().fold(0, |digest, recipe| digest ^ recipe.digest);
        let is_input = |name: &str| self.recipes.values().any(|recipe| recipe.inputs.contains(name));
        self.with_device(digest, device, |_| true, is_input)
    }

    /// Adds a known device's id, and the calibrations and labels that matter. A table that changes none of them leaves
    /// the digest as it is.
    fn with_device(
        &self,
        mut digest: u64,
        device: &str,
        has_calibration: impl Fn(&str) -> bool,
        has_label: impl Fn(&str) -> bool,
    ) -> u64 {
        let Some(known) = self.known.named(device) else { return digest };
        if known.id != known.name {
            mix(&mut digest, known.id.as_bytes());
        }
        for (name, calibration) in &known.calibration {
            if *calibration != Calibration::NONE && has_calibration(name) {
                mix(&mut digest, &calibration.scale.to_le_bytes());
                mix(&mut digest, &calibration.offset.to_le_bytes());
            }
        }
        for (_, text) in known.labels.iter().filter(|(name, _)| has_label(name)) {
            mix(&mut digest, text.as_bytes());
        }
        digest
    }
}
