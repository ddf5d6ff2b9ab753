//! The `regex` format: each named group of a pattern is a field.

use super::LineFormat;
use crate::decode::fields::Fields;

pub(super) struct Pattern(pub regex_lite::Regex);

impl LineFormat for Pattern {
    fn line(&self, line: &str, fields: &mut Fields) -> Result<(), String> {
        let mut matches = self.0.captures_iter(line).filter(|found| !found[0].is_empty());
        let found = matches.next().ok_or("the line doesn't match `pattern`")?;
        if matches.next().is_some() {
            return Err(
                "`pattern` matches the line twice: two lines have run together, or the pattern needs ^ and $".into()
            );
        }
        for name in self.0.capture_names().flatten() {
            fields.push(name, found.name(name).map_or("", |group| group.as_str()));
        }
        Ok(())
    }
}
