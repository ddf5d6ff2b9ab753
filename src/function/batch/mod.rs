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

impl Function for Batch {
    fn takes(&self, reading: &Reading) -> bool {
        self.fields.as_ref().is_none_or(|names| reading.has_any(names))
    }

    fn on_reading(&self, call: &mut dyn Call, sample: &Sample) -> Outcome {
        let Some(item) = sample.to_item(self.fields.as_deref()) else { return Ok(()) };
        let own_bytes = item.to_string().len() + ",".len();
        let (empty, own) = ((0, "[".len(), None), sample.timing);
        let (count, bytes, last) = match call.load(GATHERED)? {
            Some(Gathered(_, bytes, _)) if bytes + own_bytes > self.bytes => flush(call, "size").map(|()| empty)?,
            // When the gateway's clock is set, all unsynchronised times in a record move by one step.
            Some(Gathered(.., last))
                if last.unsynced_period.zip(own.unsynced_period).is_some_and(|(last, own)| last != own) =>
            {
                flush(call, "clock").map(|()| empty)?
            }
            Some(Gathered(count, bytes, last)) => (count, bytes, Some(last)),
            None => empty,
        };
        if let Some(age) = self.age.filter(|_| count == 0) {
            call.set_timer(AGE, Wait::For(age))?;
        }
        let corrected = own.corrected || last.is_some_and(|last| last.corrected);
        let timing = Timing {
            corrected,
            ..last.filter(|last| last.unsynced_period.is_some() && own.unsynced_period.is_none()).unwrap_or(own)
        };
        call.append(READINGS, item, None)?;
        call.save(GATHERED, &Gathered(count + 1, bytes + own_bytes, timing))?;
        match () {
            () if count + 1 >= self.count => flush(call, "count"),
            () if bytes + own_bytes >= self.bytes => flush(call, "size"),
            () => Ok(()),
        }
    }

    /// Its item has the same bounds and a higher `revision`, as a window's record does.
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
