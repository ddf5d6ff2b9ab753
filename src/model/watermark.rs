//! Watermark strategies: how far a device's readings are taken to be complete.
//!
//! A source's `clock.watermark` picks one of the strategies here. A program that uses the library can bring its own
//! strategy, and its own way to find a reading's time:
//!
//! ```
//! use std::rc::Rc;
//!
//! use tidegate::decode::{Arrival, Fields, TimestampAssigner};
//! use tidegate::reading::{Reading, Stamp};
//! use tidegate::time::{EventTime, Span};
//! use tidegate::watermark::{DeviceTime, WatermarkGenerator};
//!
//! /// This device counts minutes since 1970.
//! struct Minutes;
//!
//! impl TimestampAssigner for Minutes {
//!     fn stamp(&self, fields: &Fields, _: Arrival) -> Result<Stamp, String> {
//!         let minutes = fields.get("minute").and_then(|text| text.parse::<u32>().ok()).ok_or("no minute")?;
//!         Ok(Stamp::Clock(EventTime(i64::from(minutes) * 60_000)))
//!     }
//!
//!     fn uses(&self, field: &str) -> bool {
//!         field == "minute"
//!     }
//! }
//!
//! /// Everything that a device sent is complete once the device has been quiet for two seconds.
//! struct AfterAPause;
//!
//! impl WatermarkGenerator for AfterAPause {
//!     fn on_reading(&self, _: &mut DeviceTime, _: &Reading, _: EventTime) {}
//!
//!     fn period(&self) -> Option<Span> {
//!         Some(Span::SECOND)
//!     }
//!
//!     fn on_periodic(&self, device: &mut DeviceTime) {
//!         if device.quiet_for() >= Span::seconds(2) {
//!             device.advance_to(device.highest() + Span::MINUTE - Span::MILLI);
//!         }
//!     }
//! }
//!
//! let mut plan = tidegate::config::parse(
//!     r#"
//!     source = [{ name = "meter", type = "mqtt_listener" }]
//!     window = [{ name = "minute", type = "tumbling", size = "1m", aggregates = ["sum"] }]
//!     "#,
//! )?;
//! plan.sources[0].decoding.time = Some(Rc::new(Minutes));
//! plan.sources[0].watermarks = Rc::new(AfterAPause);
//!
//! let capture = r#"
//!     {"at":1767225600000,"source":"meter","topic":"m1","payload":"{\"minute\":29453760,\"kwh\":3}"}
//!     {"at":1767225609000,"input":"tick"}
//! "#;
//! let mut records = Vec::new();
//! tidegate::replay::run(&plan, Default::default(), capture.as_bytes(), &mut records)?;
//!
//! let window: serde_json::Value = serde_json::from_slice(&records)?;
//! assert_eq!(window["fields"], serde_json::json!({ "kwh": { "sum": 3.0 } }));
//! assert_eq!(window["at"], 1767225602000_i64);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use super::reading::Reading;
use super::time::{EventTime, Span};

/// Moves the watermarks of one source's devices. A generator has no state: what it must remember goes in the
/// device's [`memo`](DeviceTime::memo), which is stored with the watermark.
pub trait WatermarkGenerator {
    /// Called for each reading once it has its time. The reading is judged by the watermark from before this call.
    fn on_reading(&self, device: &mut DeviceTime, reading: &Reading, time: EventTime);

    /// How often to call [`on_periodic`](Self::on_periodic) for each device, in gateway time.
    fn period(&self) -> Option<Span> {
        None
    }

    /// Called for each device at every [`period`](Self::period).
    fn on_periodic(&self, _device: &mut DeviceTime) {}

    /// Whether a source's settings say all that there is to say about the generator.
    #[doc(hidden)]
    fn is_built_in(&self) -> bool {
        false
    }
}

/// What a generator sees of one device.
pub struct DeviceTime<'a> {
    pub(crate) watermark: &'a mut EventTime,
    pub(crate) memo: &'a mut Vec<u8>,
    pub(crate) highest: EventTime,
    pub(crate) quiet_for: Span,
}

impl DeviceTime<'_> {
    /// Every time up to and including this one is complete.
    pub fn watermark(&self) -> EventTime {
        *self.watermark
    }

    /// The highest time of any reading so far, the current one included.
    pub fn highest(&self) -> EventTime {
        self.highest
    }

    /// The gateway time since the device was last heard.
    pub fn quiet_for(&self) -> Span {
        self.quiet_for
    }

    /// The generator's own bytes for this device. They are emptied when the device starts a new epoch.
    pub fn memo(&mut self) -> &mut Vec<u8> {
        self.memo
    }

    /// Declares every time up to and including this one complete. A watermark never goes back.
    pub fn advance_to(&mut self, watermark: EventTime) {
        *self.watermark = watermark.max(*self.watermark);
    }
}

/// Readings arrive at most this far out of order. A bound of zero means that they arrive in order.
pub struct Bounded(pub Span);

impl WatermarkGenerator for Bounded {
    fn on_reading(&self, device: &mut DeviceTime, _: &Reading, time: EventTime) {
        device.advance_to(time - self.0 - Span::MILLI);
    }

    fn is_built_in(&self) -> bool {
        true
    }
}

/// The device's own markers say up to which time it has sent everything.
pub struct Punctuated;

impl WatermarkGenerator for Punctuated {
    fn on_reading(&self, device: &mut DeviceTime, reading: &Reading, time: EventTime) {
        if let Some(before) = reading.complete {
            device.advance_to(time - before);
        }
    }

    fn is_built_in(&self) -> bool {
        true
    }
}
