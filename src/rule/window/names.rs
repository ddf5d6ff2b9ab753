//! Holds a sliding window to the limit on fields. Each of its slices could have other names, so a key has a row with
//! those of all its slices. The row changes only when a new name comes.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::panes::RowKind;
use crate::aggregate::{End, Slices, Summary};
use crate::engine::Context;
use crate::limits;
use crate::reading::{Field, FieldName};
use crate::state::{Result, Row};

#[derive(Default, Serialize, Deserialize)]
struct Names {
    /// Those of deleted slices stay until their room is needed.
    all: BTreeSet<FieldName>,
    /// The first slice when they were last weeded out.
    weeded_at: Option<i64>,
}

impl Row for Names {
    fn heap_bytes(&self) -> usize {
        256 + self.all.iter().map(|name| 64 + name.len()).sum::<usize>()
    }
}

impl Names {
    fn missing<'f>(&self, fields: &'f [Field]) -> impl Iterator<Item = &'f FieldName> {
        fields.iter().map(|field| &field.name).filter(|name| !self.all.contains(*name))
    }

    fn has_room_for(&self, fields: &[Field]) -> bool {
        self.all.len() + self.missing(fields).count() <= limits::FIELDS
    }
}

/// Notes the names of a reading, if the key has room for them. None of its slices may be leased.
pub(super) fn admit(context: &mut Context, fields: &[Field]) -> Result<bool> {
    let mut names = context.world.state.lease_or(&RowKind::Names.prefix(context), Names::default)?;
    if !names.has_room_for(fields) {
        let first = context.find(End::First, i64::MIN..i64::MAX)?;
        if first.is_none() || first != names.weeded_at {
            *names = Names { all: in_use(context, first)?, weeded_at: first };
        }
    }
    let has_room = names.has_room_for(fields);
    for name in Vec::from_iter(names.missing(fields).filter(|_| has_room)) {
        names.all.insert(name.clone());
    }
    context.world.state.release(names).map(|()| has_room)
}

fn in_use(context: &mut Context, mut next: Option<i64>) -> Result<BTreeSet<FieldName>> {
    let mut names = BTreeSet::new();
    while let Some(place) = next {
        let mut slice = Summary::default();
        context.append_to(place, &mut slice)?;
        names.extend(slice.fields().iter().map(|(name, _)| name.clone()));
        next = context.find(End::First, place + 1..i64::MAX)?;
    }
    Ok(names)
}

/// The key has no slice left.
pub(super) fn forget(context: &mut Context) -> Result<()> {
    context.world.state.delete(&RowKind::Names.prefix(context))
}
