//! Builds and reads the keys of devices, groups and instances.

use crate::engine::schema::{EntryKind, RowPart, RuleId, SourceId};
use crate::storage::{Key, Result, Space, TEXT_END};

/// A device, or a group.
#[derive(Clone, Copy)]
pub(crate) struct Owner<'a> {
    pub source: Option<SourceId>,
    pub name: &'a str,
}

impl<'a> Owner<'a> {
    /// The owner of a keyed row, and the row's rule. The device's own rows have no rule.
    pub fn of(key: &'a Key) -> Result<(Owner<'a>, Option<RuleId>)> {
        let mut parts = key.after(&Key::new(Space::Keyed));
        let source = parts.id()?;
        let name = parts.text()?;
        let rule = parts.id()?;
        let owner = Owner { source: (source != 0).then_some(SourceId(source)), name };
        Ok((owner, (rule != 0).then_some(RuleId(rule))))
    }

    pub fn prefix(self) -> Key {
        Key::new(Space::Keyed).id(SourceId::to_stored(self.source)).text(self.name)
    }

    #[inline(always)]
    pub fn device(self) -> Key {
        self.instance(RuleId::DEVICE)
    }

    #[inline(always)]
    pub fn instance(self, rule: RuleId) -> Key {
        let source = SourceId::to_stored(self.source).to_be_bytes();
        Key::of([&[Space::Keyed as u8], &source, self.name.as_bytes(), &[TEXT_END], &rule.0.to_be_bytes()])
    }

    /// The key of a function's value, or of a collection followed by `rest`.
    pub fn entry(self, rule: RuleId, kind: EntryKind, name: &str, rest: &[u8]) -> Key {
        Key::of([&self.instance(rule), &[RowPart::State as u8, kind as u8], name.as_bytes(), &[TEXT_END], rest])
    }
}

impl Key {
    pub(crate) fn part(&self, part: RowPart) -> Key {
        self.clone().byte(part as u8)
    }
}
