//! Says that no reading has had a name, and which name may have been meant.

use crate::decode::AwaitedName;
use crate::model::notice::Notice;
use crate::model::time::Span;

/// How much has come without the name.
#[derive(Clone, Copy)]
pub(super) struct Evidence {
    pub inputs: u64,
    pub waited: Span,
}

impl Evidence {
    /// A field may simply be rare, so a name that resembles no other is given longer.
    fn suffices(self, is_likely_slip: bool) -> bool {
        let Evidence { inputs, waited } = self;
        if is_likely_slip {
            return inputs >= 3 || waited >= Span::seconds(10);
        }
        inputs >= 1000 || inputs >= 100 && waited >= Span::MINUTE || waited >= Span::MINUTE * 15
    }
}

/// The part after the last dot, in lower case.
fn leaf(name: &str) -> String {
    name.rsplit('.').next().unwrap_or(name).to_lowercase()
}

/// From 0 to 1.
fn similarity(wanted: &str, seen: &str) -> f64 {
    let whole = strsim::normalized_damerau_levenshtein(&wanted.to_lowercase(), &seen.to_lowercase());
    let (wanted, seen) = (leaf(wanted), leaf(seen));
    let is_abbreviation = wanted.len().min(seen.len()) >= 3 && (wanted.starts_with(&seen) || seen.starts_with(&wanted));
    // A nested name is often given without its path.
    let of_leaves = if wanted == seen {
        0.9
    } else if is_abbreviation {
        0.75
    } else {
        0.0
    };
    whole.max(of_leaves)
}

/// Whether two names are so alike that one is probably a slip for the other. `temp1` and `temp2` are not.
fn is_slip(wanted: &str, seen: &str) -> bool {
    let letters = |name: &str| name.replace(|next: char| next.is_ascii_digit(), "");
    wanted == seen || similarity(wanted, seen) >= 0.66 && letters(wanted) != letters(seen)
}

/// The notice about an awaited name, once there is enough evidence. `evidence` is absent when no more input can come.
/// `seen` has the names that inputs have had, and `is_named` says whether the configuration uses such a name too.
pub(super) fn notice<'a>(
    about: &str,
    awaited: &AwaitedName,
    evidence: Option<Evidence>,
    seen: impl Iterator<Item = &'a String>,
    is_named: impl Fn(&str) -> bool,
) -> Option<Notice> {
    let AwaitedName { setting, name } = awaited;
    let scored = seen.map(|seen| (similarity(name, seen), seen));
    let (_, nearest) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    // Unlike a field, a sequence number is in every payload.
    let is_likely_slip = *setting == "`sequence`" || is_slip(name, nearest) && (nearest == name || !is_named(nearest));
    if evidence.is_some_and(|evidence| !evidence.suffices(is_likely_slip)) {
        return None;
    }
    let message = if nearest == name {
        format!(
            "{setting} names `{name}`, which readings have had, but never as a value. It is empty or text, lies outside `values`, is left out by the source's `where`, or gives the id, the time or a label"
        )
    } else {
        let quotes = if *setting == "`where`" {
            format!(". For the text itself, write '{name}' in quotes")
        } else {
            String::new()
        };
        format!(
            "{setting} names `{name}`, which no reading has had. The nearest name seen is `{nearest}`; mend the name, unless the field is only rare{quotes}"
        )
    };
    Some(Notice::new(about, "unknown_name", name, message))
}
