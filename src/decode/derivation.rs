//! How a source arrives at each field's value. When that changes, a counter's next value can't be compared with its
//! last.
//!
//! The digests are stored, so what goes into them is part of the stored format.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::format::BARE_FIELD;
use super::schema::DigestDifferences;
use super::{Calibration, KnownDevices};
use crate::model::expression::Expression;

/// Stands for every device, or for every field that is not listed. No device or field has this name.
const ANY: &str = "";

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
        self.of_recipe(field) ^ self.of_table(device, field)
    }

    fn recipe(&self, field: &str) -> Option<&Recipe> {
        self.recipes.get(field).or_else(|| self.recipes.get(BARE_FIELD).filter(|_| self.is_renamed))
    }

    /// The part of a field's digest that all devices share.
    fn of_recipe(&self, field: &str) -> u64 {
        self.recipe(field).map_or(0, |recipe| recipe.digest)
    }

    /// The part of a field's digest that comes from the device's own table.
    fn of_table(&self, device: &str, field: &str) -> u64 {
        let recipe = self.recipe(field);
        let is_input = |name: &str| recipe.is_some_and(|recipe| recipe.inputs.contains(name));
        let is_calibrated = |name: &str| name == field || is_input(name) || self.is_renamed && name == BARE_FIELD;
        self.with_device(0, device, is_calibrated, is_input)
    }

    /// What has to be XORed onto each field's digest to get the digest that it has in `other`.
    pub fn differences(&self, other: &Derivations) -> DigestDifferences {
        let both = [self, other];
        let fields_of = |device: &str| {
            let tables = both.iter().filter_map(|side| side.known.named(device));
            let calibrated = tables.flat_map(|known| known.calibration.iter().map(|(field, _)| field.clone()));
            let computed = both.iter().flat_map(|side| side.recipes.keys().cloned());
            BTreeSet::from_iter(calibrated.chain(computed).chain([ANY.into()]))
        };
        let mut differences = BTreeMap::new();
        let mut compare = |device: &str, part: &dyn Fn(&Derivations, &str) -> u64| {
            let difference = |field: String| {
                let difference = part(self, &field) ^ part(other, &field);
                (field, difference)
            };
            let fields = BTreeMap::from_iter(fields_of(device).into_iter().map(difference));
            if fields.values().any(|difference| *difference != 0) {
                differences.insert(device.to_owned(), fields);
            }
        };
        compare(ANY, &Derivations::of_recipe);
        for known in both.iter().flat_map(|side| side.known.all()) {
            compare(&known.name, &|side, field| side.of_table(&known.name, field));
        }
        DigestDifferences(differences)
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

impl DigestDifferences {
    fn of(&self, device: &str) -> impl Iterator<Item = &BTreeMap<String, u64>> {
        [self.0.get(ANY), self.0.get(device)].into_iter().flatten()
    }

    pub fn of_field(&self, device: &str, field: &str) -> u64 {
        let differences = self.of(device).filter_map(|fields| fields.get(field).or(fields.get(ANY)));
        differences.fold(0, |all, difference| all ^ difference)
    }

    /// Not zero if any field of the device differs.
    pub fn of_device(&self, device: &str) -> u64 {
        let differing = self.of(device).flatten().filter(|(_, difference)| **difference != 0);
        differing.fold(0, |all, (field, difference)| all ^ xxh3_64_with_seed(field.as_bytes(), *difference))
    }
}
