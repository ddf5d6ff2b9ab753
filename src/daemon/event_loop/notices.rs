//! Logs each likely mistake once.

use std::collections::BTreeSet;

use crate::model::notice::Notice;
use crate::util::escape;

/// Further notices are only shown by `status`, so that devices which make up names can't fill the memory or the log.
const MAX_LOGGED: usize = 1000;

#[derive(Default)]
pub(super) struct NoticeLog(BTreeSet<[String; 3]>);

impl NoticeLog {
    pub fn log_new(&mut self, notices: &[Notice]) {
        for notice in notices {
            if self.0.len() < MAX_LOGGED
                && self.0.insert([&notice.about, &notice.kind, &notice.name].map(String::clone))
            {
                tracing::warn!("{}", escape::for_terminal(&notice.to_string()));
            }
        }
    }
}
