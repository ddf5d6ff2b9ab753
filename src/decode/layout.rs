//! Which fields of a payload are values, and under which names. Devices send the same names over and over, so that is
//! worked out once for each list of names.

use std::hash::BuildHasher;
use std::rc::Rc;

use hashbrown::{DefaultHashBuilder, HashTable};

use super::Decoding;
use super::fields::{Fields, Naming};
use super::format::BARE_FIELD;
use crate::model::reading::{FieldName, by_name};

/// Past this, all layouts are forgotten.
const MAX_BYTES: usize = 256 << 10;
/// What a name takes in a layout, beside two copies of its text.
const NAME_OVERHEAD: usize = 112;

pub(super) struct Candidate {
    /// Its index among the reading's own fields.
    pub index: usize,
    pub name: FieldName,
    /// The one before it has the same name.
    pub is_second_choice: bool,
    pub may_be_number: bool,
    pub may_be_text: bool,
}

/// Beside the source's settings, it depends only on the first three of these.
struct Layout {
    names: Vec<String>,
    computed: usize,
    /// The name of a bare value.
    renamed: Option<String>,
    hash: u64,
    candidates: Vec<Candidate>,
}

#[derive(Default)]
pub(super) struct Layouts {
    known: HashTable<Rc<Layout>>,
    hasher: DefaultHashBuilder,
    bytes: usize,
    latest: Option<(Naming, Rc<Layout>)>,
}

impl Layouts {
    /// Sorted by name. Of two with one name, the later comes first. `renamed` is the name of a bare value.
    pub fn candidates(&mut self, decoding: &Decoding, fields: &Fields, renamed: Option<&str>) -> &[Candidate] {
        let fits = |(naming, layout): &(Naming, Rc<Layout>)| {
            *naming == fields.naming() && layout.renamed.as_deref() == renamed
        };
        if !self.latest.as_ref().is_some_and(fits) {
            self.look_up(decoding, fields, renamed);
        }
        self.latest.as_ref().map_or(&[], |(_, layout)| &layout.candidates)
    }

    fn look_up(&mut self, decoding: &Decoding, fields: &Fields, renamed: Option<&str>) {
        if self.bytes > MAX_BYTES {
            (self.known, self.bytes) = (HashTable::new(), 0);
        }
        let shape @ (names, computed, _) = (fields.own_names(), fields.computed_count(), renamed);
        let fits = |layout: &Rc<Layout>| shape == (&layout.names, layout.computed, layout.renamed.as_deref());
        let hash = self.hasher.hash_one(shape);
        let layout = self.known.entry(hash, fits, |layout| layout.hash).or_insert_with(|| {
            let each = names.iter().map(String::as_str).chain(renamed).map(|name| NAME_OVERHEAD + 2 * name.len());
            self.bytes += size_of::<Layout>() + each.sum::<usize>();
            let candidates = candidates(decoding, fields, renamed);
            Rc::new(Layout { names: names.to_vec(), computed, renamed: renamed.map(Into::into), hash, candidates })
        });
        self.latest = Some((fields.naming(), layout.get().clone()));
    }
}

#[cold]
fn candidates(decoding: &Decoding, fields: &Fields, renamed: Option<&str>) -> Vec<Candidate> {
    let names = fields.own_names();
    let (parsed, computed) = names.split_at(names.len().saturating_sub(fields.computed_count()));
    let parsed = parsed.iter().map(String::as_str).map(|path| {
        let name = match &decoding.values {
            Some(object) => path.strip_prefix(object.as_str())?.strip_prefix('.')?,
            None => renamed.unwrap_or(path),
        };
        (!decoding.reserves(path) && !fields.is_computed(name)).then_some(name)
    });
    let computed = computed.iter().map(String::as_str).map(|name| {
        let is_value = !decoding.reserves(name) && !name.starts_with('_');
        is_value.then(|| renamed.filter(|_| name == BARE_FIELD).unwrap_or(name))
    });
    let candidate = |(index, name): (usize, Option<&str>)| {
        name.map(|name| Candidate {
            index,
            name: name.into(),
            is_second_choice: false,
            may_be_number: decoding.not_numbers.iter().all(|own| own != name),
            may_be_text: decoding.texts.include(name),
        })
    };
    let mut candidates = Vec::from_iter(parsed.chain(computed).enumerate().filter_map(candidate));
    candidates.sort_unstable_by(|a, b| by_name(&a.name, &b.name).then(b.index.cmp(&a.index)));
    for at in 1..candidates.len() {
        candidates[at].is_second_choice = candidates[at].name == candidates[at - 1].name;
    }
    candidates
}
