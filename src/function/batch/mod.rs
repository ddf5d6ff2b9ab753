//! The `batch` function: gathers readings into one record.

pub(super) mod schema;
mod settings;

use schema::{AGE, GATHERED, Gathered, READINGS};
use serde_json::json;

use super::{Call, Collection, Expiry, Function, Outcome, Sample, Timing, Wait};
use crate::model::reading::Reading;

pub(super) use schema::Batch;

fn flush(call: &mut dyn Call, reason: &str) -> Outcome {
    let Some(Gathered(count, _, timing)) = call.load(GATHERED)? else { return Ok(()) };
    let mut data = json!({ "reason": reason, "count": count });
    data["readings"] = call.items(READINGS)?.into();
    call.clear(Collection::List(READINGS))?;
    call.remove(GATHERED)?;
    call.cancel_timer(AGE);
    call.emit_at(timing, data)
}

/// The timing of a batch after a sample is added. `batch` is the timing before that.
fn combined_timing(batch: Option<Timing>, sample: Timing) -> Timing {
    let Some(batch) = batch else { return sample };
    let corrected = batch.corrected || sample.corrected;
    // A batch with any unsynchronised time must stay marked as such.
    if batch.unsynced_period.is_some() && sample.unsynced_period.is_none() {
        Timing { corrected, ..batch }
    } else {
        Timing { corrected, ..sample }
    }
}

impl Batch {
    /// Why the waiting readings must be sent before a new item is added, if they must.
    fn reason_to_flush_first(&self, gathered: &Gathered, item_bytes: usize, timing: Timing) -> Option<&'static str> {
        let Gathered(_, bytes, batch_timing) = gathered;
        if bytes + item_bytes > self.bytes {
            return Some("size");
        }
        // When the gateway's clock is set, all unsynchronised times in a record move by one step. So a record can't
        // span two unsynchronised periods.
        match (batch_timing.unsynced_period, timing.unsynced_period) {
            (Some(batch_period), Some(item_period)) if batch_period != item_period => Some("clock"),
            _ => None,
        }
    }
}

impl Function for Batch {
    fn takes(&self, reading: &Reading) -> bool {
        self.fields.as_ref().is_none_or(|names| reading.has_any(names))
    }

    fn on_reading(&self, call: &mut dyn Call, sample: &Sample) -> Outcome {
        let Some(item) = sample.to_item(self.fields.as_deref()) else { return Ok(()) };
        let item_bytes = item.to_string().len() + ",".len();
        let mut gathered = call.load::<Gathered>(GATHERED)?;
        if let Some(waiting) = &gathered
            && let Some(reason) = self.reason_to_flush_first(waiting, item_bytes, sample.timing)
        {
            flush(call, reason)?;
            gathered = None;
        }
        let (mut count, mut bytes, batch_timing) = match gathered {
            Some(Gathered(count, bytes, timing)) => (count, bytes, Some(timing)),
            None => (0, "[".len(), None),
        };
        if count == 0
            && let Some(age) = self.age
        {
            call.set_timer(AGE, Wait::For(age))?;
        }
        call.append(READINGS, item, None)?;
        count += 1;
        bytes += item_bytes;
        call.save(GATHERED, &Gathered(count, bytes, combined_timing(batch_timing, sample.timing)))?;
        if count >= self.count {
            flush(call, "count")
        } else if bytes >= self.bytes {
            flush(call, "size")
        } else {
            Ok(())
        }
    }

    /// A revision is a new item, with the same bounds and a higher `revision`, as a window's record does.
    fn on_revision(&self, call: &mut dyn Call, sample: &Sample) -> Outcome {
        self.on_reading(call, sample)
    }

    fn on_timer(&self, call: &mut dyn Call, _: &str) -> Outcome {
        flush(call, "age")
    }

    fn on_expire(&self, call: &mut dyn Call, _: Expiry) -> Outcome {
        flush(call, "expiry")
    }
}
