//! Keyed functions: code that the engine runs at an address, with durable state, timers and messages.
//!
//! A [`Function`] keeps nothing itself. All that it does goes through its [`Call`], is undone if the call fails, and is
//! committed together with the reading that caused it. The built-in types and scripts implement the same trait.
//!
//! ```
//! use serde_json::json;
//! use tidegate::function::{Call, Expiry, Function, Outcome, Registry, Sample, Slot, Wait};
//! use tidegate::time::Span;
//!
//! /// Counts a device's readings, and reports the count when they pause.
//! struct Bursts {
//!     pause: Span,
//! }
//!
//! const COUNT: Slot = Slot::Value("count");
//!
//! impl Function for Bursts {
//!     fn on_reading(&self, call: &mut dyn Call, _: &Sample) -> Outcome {
//!         let count = call.get(COUNT)?.and_then(|count| count.as_u64()).unwrap_or(0);
//!         call.set(COUNT, json!(count + 1), None)?;
//!         call.set_timer("pause", Wait::For(self.pause))
//!     }
//!
//!     fn on_timer(&self, call: &mut dyn Call, _name: &str) -> Outcome {
//!         let count = call.get(COUNT)?;
//!         call.emit(json!({ "readings": count }))?;
//!         call.remove(COUNT)
//!     }
//!
//!     fn on_expire(&self, call: &mut dyn Call, _: Expiry) -> Outcome {
//!         self.on_timer(call, "pause")
//!     }
//! }
//!
//! let registry = Registry::default().with("bursts", |params| {
//!     let pause = params["pause"].as_str().and_then(Span::parse).ok_or("`pause` is a duration")?;
//!     Ok(Bursts { pause })
//! });
//! let plan = tidegate::config::parse_with(
//!     r#"
//!     source = [{ name = "doors", type = "mqtt_listener" }]
//!     function = [{ name = "visits", type = "bursts", params = { pause = "10s" } }]
//!     "#,
//!     registry,
//! )?;
//!
//! let capture = r#"
//!     {"at":1767225600000,"source":"doors","topic":"gate","payload":"{\"open\":true}"}
//!     {"at":1767225604000,"source":"doors","topic":"gate","payload":"{\"open\":false}"}
//!     {"at":1767225660000,"source":"doors","topic":"gate","payload":"{\"open\":true}"}
//! "#;
//! let mut output = Vec::new();
//! tidegate::replay::run(&plan, Default::default(), capture.as_bytes(), &mut output)?;
//!
//! let records = serde_json::Deserializer::from_slice(&output).into_iter();
//! let records: Vec<serde_json::Value> = records.collect::<Result<_, _>>()?;
//! assert_eq!((&records[0]["time"], &records[0]["data"]), (&json!(1767225614000_i64), &json!({ "readings": 2 })));
//! assert_eq!(records[1]["data"], json!({ "readings": 1 }));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod batch;
mod call;
mod deadband;
mod sample;
mod schema;
mod script;
mod snapshot;
pub(crate) mod spec;
mod threshold;

use std::rc::Rc;

use serde_json::Value;

use crate::model::reading::Reading;

pub use call::{Address, Call, Collection, Reception, Slot, Wait};
pub use sample::{Sample, Timing, WindowMark};
pub(crate) use script::compile_decoder;
pub(crate) use spec::{FunctionSpec, Needs};
pub(crate) use threshold::schema::ALARM;

/// Why a call failed. It is reported, and the call changes nothing.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Failure(pub String);

impl From<&str> for Failure {
    fn from(reason: &str) -> Failure {
        Failure(reason.into())
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Failure {
        Failure(error.to_string())
    }
}

/// The result of a call, or of one step in a call.
pub type Outcome<T = ()> = Result<T, Failure>;

/// Why an instance gets its last call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    /// The instance has had no input for its `expire_after`.
    Idle,
    /// The function was removed from the configuration or is keyed differently now, or an alarm's device is left out.
    Removed,
    /// A replay is over.
    EndOfInput,
}

/// The handlers of a keyed function.
///
/// A function must depend on nothing but its arguments and its settings, or a restart would change its results.
pub trait Function {
    /// Whether the function wants this reading. An unwanted reading is counted as filtered.
    fn takes(&self, _reading: &Reading) -> bool {
        true
    }

    /// Handles a reading, or a record of the rule that the function takes its input `from`.
    fn on_reading(&self, _call: &mut dyn Call, _sample: &Sample) -> Outcome {
        Ok(())
    }

    /// Handles new values for a window that [`on_reading`](Self::on_reading) has already seen.
    fn on_revision(&self, _call: &mut dyn Call, _sample: &Sample) -> Outcome {
        Ok(())
    }

    /// True if the function is known to have no handler for revisions. `status` then warns when it misses one.
    fn misses_revisions(&self) -> bool {
        false
    }

    /// Handles a message from an instance, or the reply that an `http` sink got. By default the call fails.
    fn on_message(&self, _call: &mut dyn Call, _from: &Address, _body: &Value) -> Outcome {
        Err("it takes no messages".into())
    }

    /// Called when the timer of this name is due.
    fn on_timer(&self, _call: &mut dyn Call, _name: &str) -> Outcome {
        Ok(())
    }

    /// Tells a built-in alarm about a reading that its `where` has left out.
    #[doc(hidden)]
    fn on_passed_over(&self, _call: &mut dyn Call, _sample: &Sample) -> Outcome {
        Ok(())
    }

    /// Called for each instance with state when the function's settings have changed.
    fn on_reconfigured(&self, _call: &mut dyn Call) -> Outcome {
        Ok(())
    }

    /// The last call of an instance that has state or timers. Both are deleted afterwards.
    fn on_expire(&self, _call: &mut dyn Call, _why: Expiry) -> Outcome {
        Ok(())
    }
}

type Factory = Rc<dyn Fn(&Value) -> Outcome<Rc<dyn Function>>>;

/// A program's own function types.
#[derive(Clone, Default)]
pub struct Registry(Vec<(String, Factory)>);

impl Registry {
    /// Adds a function `type`. `make` gets the `params` of each `[[function]]` of that type. If `make` fails, its error
    /// is reported as a configuration error.
    pub fn with<F: Function + 'static>(mut self, name: &str, make: impl Fn(&Value) -> Outcome<F> + 'static) -> Self {
        self.0.push((name.into(), Rc::new(move |params| Ok(Rc::new(make(params)?)))));
        self
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    pub(crate) fn make(&self, name: &str, params: &Value) -> Outcome<Rc<dyn Function>> {
        let (_, make) =
            self.0.iter().find(|(known, _)| known == name).ok_or("this program has no such function type")?;
        make(params)
    }
}

/// Whether `distance` is at least `min`, allowing for rounding: in floats, 21.5 - 21.4 isn't exactly 0.1, though users
/// mean it to be. `scale` is the magnitude of the numbers whose difference is `distance`.
fn reaches(distance: f64, min: f64, scale: f64) -> bool {
    let rounding_error = 4.0 * f64::EPSILON * scale.abs().max(min);
    let tolerance = rounding_error.min(min / 2.0);
    distance >= min - tolerance
}
