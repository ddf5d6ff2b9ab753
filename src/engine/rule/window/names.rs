//! Enforces the limit on fields for a sliding window. Each slice could have different field names, so a key has one row
//! with the names of all its slices. The row changes only when a new name arrives. Once there are too many names, the
//! row keeps only those of the slices that share a window with the last reading.

use std::collections::BTreeSet;
use std::ops::Range;

use super::sliced::first_slice;
use crate::aggregate::Slices;
use crate::engine::runtime::context::Context;
use crate::engine::schema::{FieldNames, RowKind};
use crate::model::reading::{Field, FieldName};
use crate::storage::{End, NextUse, Result, Row};

impl Row for FieldNames {
    fn heap_bytes(&self) -> usize {
        256 + self.all.len() * (64 + self.all.last().map_or(0, |name| name.len()))
    }
}

impl FieldNames {
    fn missing<'f>(&self, fields: &'f [Field]) -> impl Iterator<Item = &'f FieldName> {
        fields.iter().map(|field| &field.name).filter(|name| !self.all.contains(*name))
    }

    fn has_room_for(&self, fields: &[Field], max_fields: usize) -> bool {
        self.all.len() + self.missing(fields).count() <= max_fields
    }
}

/// Notes a reading's field names if its windows have room for them, and returns whether they have. The windows span
/// `reach`. The caller must not hold a lease on any slice.
pub(super) fn admit(context: &mut Context, fields: &[Field], reach: Range<i64>, max_fields: usize) -> Result<bool> {
    let new = || FieldNames { all: BTreeSet::new(), covers: i64::MIN..i64::MAX };
    let row_key = RowKind::FieldNames.prefix(context);
    let mut names = context.state().lease_or(&row_key, new)?;
    let is_covered = names.covers.start <= reach.start && reach.end <= names.covers.end;
    if !is_covered || !names.has_room_for(fields, max_fields) {
        let is_newest = first_slice(context, reach.end)?.is_none();
        let covers = reach.start..if is_newest { i64::MAX } else { reach.end };
        if covers != names.covers {
            *names = FieldNames { all: in_use(context, covers.clone())?, covers };
        }
    }
    let has_room = names.has_room_for(fields, max_fields);
    if has_room {
        let missing: Vec<_> = names.missing(fields).collect();
        for name in missing {
            names.all.insert(name.clone());
        }
    }
    context.state().release(names)?;
    Ok(has_room)
}

fn in_use(context: &mut Context, positions: Range<i64>) -> Result<BTreeSet<FieldName>> {
    let mut names = BTreeSet::new();
    context.each(positions, End::First, &mut |_, slice| {
        names.extend(slice.fields().iter().map(|(name, _)| name.clone()));
        NextUse::Unknown
    })?;
    Ok(names)
}

/// Deletes the row of names, once the key has no slice left.
pub(super) fn forget(context: &mut Context) -> Result<()> {
    let row_key = RowKind::FieldNames.prefix(context);
    context.state().delete(&row_key)
}
