//! Where keyed state lives. All rows of one device, or of one group's name, lie together, so they share disk pages.
//!
//! ```text
//! Keyed · source (0 for groups) · name · rule (0 for the device itself) · part · …
//! ```

use serde::{Deserialize, Serialize};

use crate::storage::{Key, Result, Space};

/// A source's number in the stored plan. It is never given to another name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct SourceId(pub u16);

/// A rule's number in the stored plan. It is free again once the rule's rows are gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct RuleId(pub u16);

impl RuleId {
    /// No rule: the rows are the device's own.
    pub const DEVICE: RuleId = RuleId(0);
}

/// The kinds of row below a device's or an instance's own.
#[derive(Clone, Copy)]
pub(crate) enum RowPart {
    Held = 1,
    Sequence = 2,
    Group = 3,
    Member = 4,
    MemberByWatermark = 5,
    /// What the rule itself keeps.
    State = 6,
}

/// A device, or a group.
#[derive(Clone, Copy)]
pub(crate) struct Owner<'a> {
    pub source: Option<SourceId>,
    pub name: &'a str,
}

impl<'a> Owner<'a> {
    /// The owner of a keyed row, and its rule if it isn't the device's own.
    pub fn of(key: &'a Key) -> Result<(Owner<'a>, Option<RuleId>)> {
        let mut parts = key.after(&Key::new(Space::Keyed));
        let (source, name, rule) = (parts.id()?, parts.text()?, parts.id()?);
        Ok((Owner { source: (source != 0).then_some(SourceId(source)), name }, (rule != 0).then_some(RuleId(rule))))
    }

    pub fn prefix(self) -> Key {
        Key::new(Space::Keyed).id(self.source.map_or(0, |source| source.0)).text(self.name)
    }

    pub fn device(self) -> Key {
        self.instance(RuleId::DEVICE)
    }

    pub fn instance(self, rule: RuleId) -> Key {
        let mut key = Key::default();
        self.write(rule, &mut key);
        key
    }

    #[inline(always)]
    pub fn write(self, rule: RuleId, key: &mut Key) {
        key.append_name(Space::Keyed, self.source.map_or(0, |source| source.0), self.name, rule.0);
    }
}

impl Key {
    #[inline(always)]
    pub(crate) fn part(&self, part: RowPart) -> Key {
        self.clone().byte(part as u8)
    }
}
