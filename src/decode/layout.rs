//! Which fields of a payload are values, and under which names. Devices send the same names over and over, so the
//! answer is cached for each list of names.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::rc::Rc;

use hashbrown::{DefaultHashBuilder, HashTable};

use super::Decoding;
use super::fields::{Fields, Naming};
use crate::model::reading::{FieldName, by_name};

/// The cache is cleared when it grows beyond this size.
const MAX_BYTES: usize = 256 << 10;
/// The bytes that a name takes in a layout, besides two copies of its text.
const NAME_OVERHEAD: usize = 112;

/// A field that may become a value of the reading.
pub(super) struct Candidate {
    /// The field's index among the reading's own fields.
    pub index: usize,
    pub name: FieldName,
    /// The previous candidate has the same name, so this one is used only if that one gives no value.
    pub is_second_choice: bool,
    pub may_be_number: bool,
    pub may_be_text: bool,
    /// Some rule wants the field as a number, and would miss a text.
    pub is_wanted_as_number: bool,
}

/// The candidates for one list of names. They depend only on the source's settings and on the cache key: `names`,
/// `computed` and `renamed`.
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
    cache: HashTable<Rc<Layout>>,
    hasher: DefaultHashBuilder,
    bytes: usize,
    latest: Option<(Naming, Rc<Layout>)>,
}

impl Layouts {
    /// The candidates, sorted by name. Of two fields with one name, the later comes first. `renamed` is the name of a
    /// bare value.
    #[inline(always)]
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
            self.cache = HashTable::new();
            self.bytes = 0;
        }
        let names = fields.own_names();
        let computed = fields.computed_count();
        let key = (names, computed, renamed);
        let fits = |layout: &Rc<Layout>| key == (&layout.names, layout.computed, layout.renamed.as_deref());
        let hash = self.hasher.hash_one(key);
        let layout = self.cache.entry(hash, fits, |layout| layout.hash).or_insert_with(|| {
            let sizes = names.iter().map(String::as_str).chain(renamed).map(|name| NAME_OVERHEAD + 2 * name.len());
            self.bytes += size_of::<Layout>() + sizes.sum::<usize>();
            let candidates = candidates(decoding, fields, renamed);
            Rc::new(Layout { names: names.to_vec(), computed, renamed: renamed.map(Into::into), hash, candidates })
        });
        self.latest = Some((fields.naming(), layout.get().clone()));
    }
}

#[cold]
fn candidates(decoding: &Decoding, fields: &Fields, renamed: Option<&str>) -> Vec<Candidate> {
    let paths = fields.own_names();
    let first_computed = paths.len().saturating_sub(fields.computed_count());
    let mut candidates = Vec::new();
    for (index, path) in paths.iter().enumerate() {
        let name = if index < first_computed {
            parsed_value_name(decoding, fields, path, renamed)
        } else {
            computed_value_name(decoding, path, renamed).map(Cow::Borrowed)
        };
        let Some(name) = name.as_deref() else { continue };
        let is_encoded =
            index < first_computed && decoding.encoded.iter().any(|encoded| encoded == name || encoded == path);
        let may_be_number = !is_encoded && decoding.not_numbers.iter().all(|text_field| text_field != name);
        candidates.push(Candidate {
            index,
            name: name.into(),
            is_second_choice: false,
            may_be_number,
            may_be_text: decoding.texts.include(name),
            is_wanted_as_number: may_be_number && decoding.wants_number(name),
        });
    }
    candidates.sort_unstable_by(|a, b| by_name(&a.name, &b.name).then(b.index.cmp(&a.index)));
    for index in 1..candidates.len() {
        candidates[index].is_second_choice = candidates[index].name == candidates[index - 1].name;
    }
    candidates
}

/// The name that a parsed field has in the reading. Absent if the field is not a value.
fn parsed_value_name<'a>(
    decoding: &Decoding,
    fields: &Fields,
    path: &'a str,
    renamed: Option<&'a str>,
) -> Option<Cow<'a, str>> {
    let name = match (&decoding.values, renamed) {
        (None, None) => Cow::Borrowed(path),
        (Some(object), None) => path.strip_prefix(object.as_str())?.strip_prefix('.')?.into(),
        (_, Some(renamed)) => match path.strip_prefix(decoding.bare_path())? {
            "" if !fields.is_computed(path) => renamed.into(),
            member if member.starts_with('.') => format!("{renamed}{member}").into(),
            _ => return None,
        },
    };
    if decoding.reserves(path) || fields.is_computed(&name) {
        return None;
    }
    Some(name)
}

/// The name that a computed field has in the reading. Absent if the field is not a value.
fn computed_value_name<'a>(decoding: &Decoding, name: &'a str, renamed: Option<&'a str>) -> Option<&'a str> {
    if decoding.reserves(name) || name.starts_with('_') {
        return None;
    }
    match renamed {
        Some(renamed) if name == decoding.bare_path() => Some(renamed),
        _ => Some(name),
    }
}
