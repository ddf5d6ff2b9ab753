//! Where keyed state lives. All rows of one device, or of one group's name, lie together, so they share disk pages.
//!
//! ```text
//! Keyed · source (0 for groups) · name · rule (0 for the device itself) · part · …
//! ```

use serde::{Deserialize, Serialize};

use crate::state::{Key, Result, Space};

/// A source's number in the stored plan. It is never given to another name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct SourceId(pub u16);

/// A rule's number in the stored plan. It is free again once the rule's rows are gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct RuleId(pub u16);

/// The kinds of row below a device's or an instance's own.
#[derive(Clone, Copy)]
pub(crate) enum Part {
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

    #[inline(always)]
    pub fn prefix(self) -> Key {
        Key::new(Space::Keyed).id(self.source.map_or(0, |source| source.0)).text(self.name)
    }

    #[inline(always)]
    pub fn device(self) -> Key {
        self.prefix().id(0)
    }

    #[inline(always)]
    pub fn instance(self, rule: RuleId) -> Key {
        self.prefix().id(rule.0)
    }
}

impl Key {
    #[inline(always)]
    pub(crate) fn part(&self, part: Part) -> Key {
        self.clone().byte(part as u8)
    }
}
