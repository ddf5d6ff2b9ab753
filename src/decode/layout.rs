//! Which fields of a payload are values, and under which names. Devices send the same names over and over, so that is
//! worked out once for each list of names.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use super::Decoding;
use super::fields::Fields;
use super::format::BARE_FIELD;
use crate::reading::{FieldName, by_name};

/// Past this, all layouts are forgotten.
const MOST_BYTES: usize = 256 << 10;

pub(super) struct Candidate {
    /// Its place among the reading's own fields.
    pub place: usize,
    pub name: FieldName,
    pub may_be_number: bool,
    pub may_be_text: bool,
}

/// All that a layout depends on, beside the source's settings.
#[derive(Clone, Copy, Hash, PartialEq)]
struct Shape<T> {
    names: T,
    computed: usize,
    renamed: Option<T>,
}

struct Layout {
    hash: u64,
    shape: Shape<Box<str>>,
    candidates: Vec<Candidate>,
}

impl Layout {
    fn has(&self, shape: Shape<&str>) -> bool {
        let Shape { names, computed, renamed } = &self.shape;
        shape == Shape { names: &**names, computed: *computed, renamed: renamed.as_deref() }
    }
}

#[derive(Default)]
pub(super) struct Layouts {
    known: HashTable<Layout>,
    hasher: DefaultHashBuilder,
    bytes: usize,
}

impl Layouts {
    /// Sorted by name. Of two with one name, the later comes first. `renamed` is the name of a bare value.
    pub fn candidates(&mut self, decoding: &Decoding, fields: &Fields, renamed: Option<&str>) -> &[Candidate] {
        if self.bytes > MOST_BYTES {
            (self.known, self.bytes) = (HashTable::new(), 0);
        }
        let shape = Shape { names: fields.own_names(), computed: fields.computed_count(), renamed };
        let hash = self.hasher.hash_one((shape.names, renamed));
        let layout = self.known.entry(hash, |layout| layout.has(shape), |layout| layout.hash).or_insert_with(|| {
            let candidates = candidates(decoding, fields, renamed);
            let each = candidates.iter().map(|own| size_of::<Candidate>() + 32 + own.name.len());
            self.bytes += size_of::<Layout>() + shape.names.len() + renamed.map_or(0, str::len) + each.sum::<usize>();
            let shape = Shape { names: shape.names.into(), computed: shape.computed, renamed: renamed.map(Into::into) };
            Layout { hash, shape, candidates }
        });
        &layout.into_mut().candidates
    }
}

#[cold]
fn candidates(decoding: &Decoding, fields: &Fields, renamed: Option<&str>) -> Vec<Candidate> {
    let parsed = fields.iter().map(|(path, _)| {
        let name = match &decoding.values {
            Some(object) => path.strip_prefix(object.as_str())?.strip_prefix('.')?,
            None => renamed.unwrap_or(path),
        };
        (!decoding.reserves(path) && !fields.is_computed(name)).then_some(name)
    });
    let computed = fields.computed().map(|(name, _)| {
        let is_value = !decoding.reserves(name) && !name.starts_with('_');
        is_value.then(|| renamed.filter(|_| name == BARE_FIELD).unwrap_or(name))
    });
    let candidate = |(place, name): (usize, Option<&str>)| {
        name.map(|name| Candidate {
            place,
            name: name.into(),
            may_be_number: decoding.not_numbers.iter().all(|own| own != name),
            may_be_text: decoding.texts.include(name),
        })
    };
    let mut candidates = Vec::from_iter(parsed.chain(computed).enumerate().filter_map(candidate));
    candidates.sort_unstable_by(|a, b| by_name(&a.name, &b.name).then(b.place.cmp(&a.place)));
    candidates
}
