//! Bounds the memory and the time of a script's call by counting, so that a replay stops a script at the same place.
//!
//! Rhai counts operations, but one operation on a large value can take milliseconds, and make a copy of it. So each use
//! of a variable is charged the size of its value, and the variables are added up whenever enough has been charged that
//! they could have grown.

use std::cell::RefCell;

use rhai::{Dynamic, Engine, EvalAltResult, EvalContext, FnPtr};

use crate::model::limits;

/// What an item of an array takes. A property of a map takes about four times as much.
const ITEM_BYTES: u64 = 16;
/// A function's variables are added up again after this much has been charged to it.
const MEASURE_EVERY: u64 = 256 << 10;
/// A deeper value counts as too large. It may be a closure that holds itself.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    /// Bytes of text and of blobs.
    pub text: u64,
    pub items: u64,
}

impl Size {
    pub fn of(value: &Dynamic) -> Size {
        let mut size = Size::default();
        size.add(value, 0);
        size
    }

    fn add(&mut self, value: &Dynamic, depth: usize) {
        if value.is_float() || value.is_int() || self.bytes() > limits::SCRIPT_BYTES {
        } else if depth > MAX_DEPTH {
            self.text += limits::SCRIPT_BYTES;
        } else if let Ok(text) = value.as_immutable_string_ref() {
            self.text += text.len() as u64;
        } else if let Ok(items) = value.as_array_ref() {
            self.items += items.len() as u64;
            items.iter().for_each(|item| self.add(item, depth + 1));
        } else if let Ok(map) = value.as_map_ref() {
            for (name, item) in map.iter() {
                self.items += 4;
                self.text += name.len() as u64;
                self.add(item, depth + 1);
            }
        } else if let Ok(blob) = value.as_blob_ref() {
            self.text += blob.len() as u64;
        } else if let Some(function) = value.read_lock::<FnPtr>() {
            self.items += 8 + function.curry().len() as u64;
            function.iter_curry().for_each(|item| self.add(item, depth + 1));
        }
    }

    pub fn bytes(self) -> u64 {
        self.text.saturating_add(self.items.saturating_mul(ITEM_BYTES))
    }

    fn work(self) -> u64 {
        self.text.saturating_add(self.items)
    }
}

/// The memory of one function that is being called.
#[derive(Clone, Copy, Default)]
struct Frame {
    measured: u64,
    /// What has been charged since, and so may have been copied.
    charged: u64,
}

#[derive(Default)]
struct Meter {
    work: u64,
    frames: Vec<Frame>,
    /// The results that `map` and `zip` have gathered so far.
    gathered: u64,
    /// What each operation is charged: the largest value that it could use without naming a variable.
    surcharge: Size,
    /// The script can use any value as `this`.
    has_this: bool,
}

thread_local! {
static METER: RefCell<Meter> = RefCell::default();
}

type Charged = Result<(), Box<EvalAltResult>>;

/// An error that `try` can't catch.
fn stop(why: String) -> Box<EvalAltResult> {
    EvalAltResult::ErrorTerminated(why.into(), rhai::Position::NONE).into()
}

fn too_much_work() -> String {
    format!(
        "the call handles over {} million bytes and items; each use of a variable counts its size",
        limits::SCRIPT_WORK / 1_000_000
    )
}

impl Meter {
    fn charge(&mut self, size: Size) -> Charged {
        self.work = self.work.saturating_add(size.work());
        if let Some(frame) = self.frames.last_mut() {
            frame.charged = frame.charged.saturating_add(size.bytes());
        }
        if self.has_this && size.work() > self.surcharge.work() {
            self.surcharge = size;
        }
        if self.work > limits::SCRIPT_WORK { Err(stop(too_much_work())) } else { Ok(()) }
    }

    /// Adds up the variables of the present function, if that is due.
    fn measure(&mut self, context: &EvalContext) -> Charged {
        self.frames.resize(context.call_level() + 1, Frame::default());
        let Some(frame) = self.frames.last_mut().filter(|frame| frame.charged >= MEASURE_EVERY) else { return Ok(()) };
        let mut size = Size::default();
        context.scope().iter_raw().for_each(|(_, _, value)| size.add(value, 0));
        *frame = Frame { measured: size.bytes(), charged: 0 };
        self.work += size.items;
        self.check_memory()
    }

    fn check_memory(&self) -> Charged {
        // A caller's last arguments are among the callee's variables too, so they count only up to the size of a value.
        let of_frames = self.frames.iter().map(|frame| frame.measured + frame.charged.min(limits::STATE_BYTES as u64));
        if of_frames.sum::<u64>() + self.gathered > limits::SCRIPT_BYTES {
            return Err(stop(format!("the call's values take over {} MiB", limits::SCRIPT_BYTES >> 20)));
        }
        Ok(())
    }
}

/// Starts the count of a call. `constants` is the size of the script's largest constant.
pub(super) fn reset(constants: Size, has_this: bool) {
    METER.with_borrow_mut(|meter| {
        meter.frames.clear();
        *meter =
            Meter { frames: std::mem::take(&mut meter.frames), surcharge: constants, has_this, ..Meter::default() };
    });
}

pub(super) fn largest<'a>(values: impl Iterator<Item = &'a Dynamic>) -> Size {
    values.map(Size::of).max_by_key(|size| size.work()).unwrap_or_default()
}

/// Charges for a value that a function is about to make.
pub(super) fn charge(size: Size) -> Charged {
    METER.with_borrow_mut(|meter| meter.charge(size))
}

/// Counts the results that a function gathers, for as long as they are in no variable.
#[derive(Default)]
pub(super) struct Gathering(u64);

impl Gathering {
    pub fn add(&mut self, result: Dynamic) -> Result<Dynamic, Box<EvalAltResult>> {
        let bytes = Size::of(&result).bytes();
        self.0 += bytes;
        METER.with_borrow_mut(|meter| {
            meter.gathered += bytes;
            meter.check_memory().map(|()| result)
        })
    }
}

impl Drop for Gathering {
    fn drop(&mut self) {
        METER.with_borrow_mut(|meter| meter.gathered -= self.0);
    }
}

// Rhai marks these hooks as deprecated only to say that they may change.
#[allow(deprecated)]
pub(super) fn register(engine: &mut Engine) {
    engine.on_var(|name, _, context| {
        METER.with_borrow_mut(|meter| {
            meter.measure(&context)?;
            context.scope().get(name).map_or(Ok(()), |value| meter.charge(Size::of(value))).map(|()| None)
        })
    });
    engine.on_def_var(|is_running, _, context| {
        if is_running { METER.with_borrow_mut(|meter| meter.measure(&context)).map(|()| true) } else { Ok(true) }
    });
    engine.on_progress(|_| {
        METER.with_borrow_mut(|meter| meter.charge(meter.surcharge).err().map(|_| too_much_work().into()))
    });
}
