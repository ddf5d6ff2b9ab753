//! The topics that an MQTT source takes.

use serde::Deserialize;

use super::Intake;
use crate::decode::TopicFilter;
use crate::settings::{Result, Setting, Spanned, distinct};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct TopicKeys {
    /// [Topic filters](sources.md#mqtt). A listener rejects other topics. Default: a listener takes all.
    pub topics: Setting<Vec<Spanned<TopicFilter>>>,
    /// Filters to ignore.
    exclude: Option<Vec<TopicFilter>>,
}

impl TopicKeys {
    pub fn compile(&self, intake: &mut Intake) -> Result<()> {
        intake.topics = distinct(&self.topics)?.unwrap_or_else(|| vec![TopicFilter::everything()]);
        intake.exclude = self.exclude.clone().unwrap_or_default();
        Ok(())
    }
}
