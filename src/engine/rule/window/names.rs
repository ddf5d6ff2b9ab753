//! Holds a sliding window to the limit on fields. Each of its slices could have other names, so a key has a row with
//! those of all its slices. The row changes only when a new name comes. Once they are too many, it has only those of the
//! slices that share a window with the last reading.

use std::collections::BTreeSet;
use std::ops::Range;

use super::sliced::first_slice;
use crate::aggregate::Slices;
use crate::engine::runtime::context::Context;
use crate::engine::schema::{FieldNames, RowKind};
use crate::model::limits;
use crate::model::reading::{Field, FieldName};
use crate::storage::{End, NextUse, Result, Row};

impl Row for FieldNames {
    fn heap_bytes(&self) -> usize {
        256 + self.all.iter().map(|name| 64 + name.len()).sum::<usize>()
    }
}

impl FieldNames {
    fn missing<'f>(&self, fields: &'f [Field]) -> impl Iterator<Item = &'f FieldName> {
        fields.iter().map(|field| &field.name).filter(|name| !self.all.contains(*name))
    }

    fn has_room_for(&self, fields: &[Field]) -> bool {
        self.all.len() + self.missing(fields).count() <= limits::FIELDS
    }
}

/// Notes the names of a reading, if its windows have room for them. They span `reach`, and no slice may be leased.
pub(super) fn admit(context: &mut Context, fields: &[Field], reach: Range<i64>) -> Result<bool> {
    let new = || FieldNames { all: BTreeSet::new(), covers: i64::MIN..i64::MAX };
    let row_key = RowKind::FieldNames.prefix(context);
    let mut names = context.state().lease_or(&row_key, new)?;
    let is_covered = names.covers.start <= reach.start && reach.end <= names.covers.end;
    if !is_covered || !names.has_room_for(fields) {
        let is_newest = first_slice(context, reach.end)?.is_none();
        let covers = reach.start..if is_newest { i64::MAX } else { reach.end };
        if covers != names.covers {
            *names = FieldNames { all: in_use(context, covers.clone())?, covers };
        }
    }
    let has_room = names.has_room_for(fields);
    for name in Vec::from_iter(names.missing(fields).filter(|_| has_room)) {
        names.all.insert(name.clone());
    }
    context.state().release(names).map(|()| has_room)
}

fn in_use(context: &mut Context, places: Range<i64>) -> Result<BTreeSet<FieldName>> {
    let mut names = BTreeSet::new();
    context.each(places, End::First, &mut |_, slice| {
        names.extend(slice.fields().iter().map(|(name, _)| name.clone()));
        NextUse::Unknown
    })?;
    Ok(names)
}

/// The key has no slice left.
pub(super) fn forget(context: &mut Context) -> Result<()> {
    let row_key = RowKind::FieldNames.prefix(context);
    context.state().delete(&row_key)
}
