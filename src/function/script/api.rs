//! The functions that a script can call. `docs/functions.md` lists them for users.

use std::cell::RefCell;

use rhai::{Array, Dynamic, Engine, EvalAltResult, ImmutableString, Map};
use scoped_tls_hkt::scoped_thread_local;

use super::convert::{self, duration, from_script, to_script};
use crate::function::{Address, Call, Collection, Outcome, Slot, Wait};
use crate::model::time::EventTime;
use crate::util::throttle::{Throttle, throttled};

// Rhai takes only functions that borrow nothing, and a call borrows the engine's state.
scoped_thread_local!(static mut CALL: for<'a> &'a mut (dyn Call + 'a));

type ScriptResult<T = ()> = Result<T, Box<EvalAltResult>>;

pub(super) fn during<T>(call: &mut dyn Call, run: impl FnOnce() -> T) -> T {
    CALL.set(call, run)
}

fn with<T>(act: impl FnOnce(&mut dyn Call) -> Outcome<T>) -> ScriptResult<T> {
    if !CALL.is_set() {
        return Err("this works only inside a handler".into());
    }
    CALL.with(|call| act(call)).map_err(|failure| failure.0.into())
}

#[derive(Clone)]
struct StoredValue(ImmutableString);

#[derive(Clone)]
struct StoredList(ImmutableString);

#[derive(Clone)]
struct StoredMap(ImmutableString);

pub(super) fn register(engine: &mut Engine, file: &str) {
    language(engine, file);
    state(engine);
    time(engine);
    output(engine);
}

fn language(engine: &mut Engine, file: &str) {
    // Sleeping takes no operations, so it would escape their limit.
    engine.register_fn("sleep", |_: i64| -> ScriptResult { Err(NO_SLEEP.into()) });
    engine.register_fn("sleep", |_: f64| -> ScriptResult { Err(NO_SLEEP.into()) });
    // Rhai looks for these only without its fast operators.
    engine.set_fast_operators(false);
    engine.register_fn("/", |a: i64, b: i64| a as f64 / b as f64);
    engine.register_fn("/=", |_: &mut i64, _: i64| -> ScriptResult {
        Err("`/=` would cut off the fraction; write x = x / y".into())
    });
    // A reading's booleans are 0 and 1.
    engine.register_fn("==", |number: f64, truth: bool| number == f64::from(truth));
    engine.register_fn("==", |truth: bool, number: f64| number == f64::from(truth));
    engine.register_fn("!=", |number: f64, truth: bool| number != f64::from(truth));
    engine.register_fn("!=", |truth: bool, number: f64| number != f64::from(truth));

    let (file, throttle) = (file.to_owned(), RefCell::new(Throttle::default()));
    engine.on_print(move |text| {
        // The top of the file is run whenever it is compiled.
        if CALL.is_set() {
            throttled!(throttle.borrow_mut(), info, "{file}: {:.500}", text.escape_debug().to_string());
        }
    });
}

const NO_SLEEP: &str = "a script can't sleep; use set_timer";

fn optional(value: Option<serde_json::Value>) -> Dynamic {
    value.as_ref().map_or(Dynamic::UNIT, to_script)
}

/// Storing `()` removes.
fn store(call: &mut dyn Call, slot: Slot, value: &Dynamic, ttl: Option<&Dynamic>) -> Outcome {
    if value.is_unit() {
        call.remove(slot)
    } else {
        call.set(slot, from_script(value)?, ttl.map(duration).transpose()?)
    }
}

fn state(engine: &mut Engine) {
    engine.register_type_with_name::<StoredValue>("value").register_fn("value", StoredValue);
    engine.register_fn("get", |own: StoredValue| with(|call| call.get(Slot::Value(&own.0)).map(optional)));
    engine.register_fn("set", |own: StoredValue, value: Dynamic| {
        with(|call| store(call, Slot::Value(&own.0), &value, None))
    });
    engine.register_fn("set", |own: StoredValue, value: Dynamic, ttl: Dynamic| {
        with(|call| store(call, Slot::Value(&own.0), &value, Some(&ttl)))
    });
    engine.register_fn("clear", |own: StoredValue| with(|call| call.remove(Slot::Value(&own.0))));

    engine.register_type_with_name::<StoredList>("list").register_fn("list", StoredList);
    engine.register_fn("push", |own: StoredList, item: Dynamic| {
        with(|call| call.append(&own.0, from_script(&item)?, None))
    });
    engine.register_fn("push", |own: StoredList, item: Dynamic, ttl: Dynamic| {
        with(|call| call.append(&own.0, from_script(&item)?, Some(duration(&ttl)?)))
    });
    engine.register_fn("items", |own: StoredList| {
        with(|call| Ok(call.items(&own.0)?.iter().map(to_script).collect::<Array>()))
    });
    engine.register_fn("shift", |own: StoredList| with(|call| call.pop_first(&own.0).map(optional)));
    engine.register_fn("len", |own: StoredList| with(|call| Ok(call.count(Collection::List(&own.0))? as i64)));
    engine.register_fn("clear", |own: StoredList| with(|call| call.clear(Collection::List(&own.0))));

    engine.register_type_with_name::<StoredMap>("stored map").register_fn("map", StoredMap);
    engine.register_fn("get", |own: StoredMap, key: Dynamic| {
        with(|call| call.get(Slot::Entry(&own.0, &convert::name(&key)?)).map(optional))
    });
    engine.register_fn("set", |own: StoredMap, key: Dynamic, value: Dynamic| {
        with(|call| store(call, Slot::Entry(&own.0, &convert::name(&key)?), &value, None))
    });
    engine.register_fn("set", |own: StoredMap, key: Dynamic, value: Dynamic, ttl: Dynamic| {
        with(|call| store(call, Slot::Entry(&own.0, &convert::name(&key)?), &value, Some(&ttl)))
    });
    engine.register_fn("remove", |own: StoredMap, key: Dynamic| {
        with(|call| call.remove(Slot::Entry(&own.0, &convert::name(&key)?)))
    });
    engine.register_fn("entries", |own: StoredMap| {
        let entries = with(|call| call.entries(&own.0, "", usize::MAX))?;
        ScriptResult::Ok(entries.iter().map(|(key, value)| (key.into(), to_script(value))).collect::<Map>())
    });
    engine.register_fn("len", |own: StoredMap| with(|call| Ok(call.count(Collection::Map(&own.0))? as i64)));
    engine.register_fn("clear", |own: StoredMap| with(|call| call.clear(Collection::Map(&own.0))));
}

fn time(engine: &mut Engine) {
    engine.register_fn("now", || with(|call| Ok(call.now().0)));
    engine.register_fn("watermark", || with(|call| Ok(call.watermark().map_or(Dynamic::UNIT, |time| time.0.into()))));
    engine.register_fn("ms", |span: Dynamic| -> ScriptResult<i64> {
        Ok(duration(&span).map_err(|failure| failure.0)?.0)
    });
    engine.register_fn("set_timer", |name: Dynamic, delay: Dynamic| {
        with(|call| call.set_timer(&convert::name(&name)?, Wait::For(duration(&delay)?)))
    });
    for (function, wait) in
        [("set_event_timer", Wait::Watermark as fn(_) -> _), ("set_idle_timer", Wait::WatermarkOrIdle)]
    {
        engine.register_fn(function, move |name: Dynamic, time: Dynamic| {
            with(|call| {
                let time = convert::whole(&time).ok_or("this takes a time, such as reading.time + ms(\"5m\")")?;
                call.set_timer(&convert::name(&name)?, wait(EventTime(time)))
            })
        });
    }
    engine.register_fn("cancel_timer", |name: Dynamic| {
        with(|call| convert::name(&name).map(|name| call.cancel_timer(&name)))
    });
}

fn output(engine: &mut Engine) {
    engine.register_fn("id", || with(|call| Ok(call.address().id)));
    engine.register_fn("address", || with(|call| Ok(convert::address(&call.address()))));
    engine.register_fn("address", |function: &str, id: Dynamic| -> ScriptResult<Map> {
        let id = convert::name(&id).map_err(|failure| failure.0)?;
        Ok(convert::address(&Address { function: function.into(), id, source: None }))
    });
    engine.register_fn("send", |to: Map, body: Dynamic| {
        with(|call| call.send(convert::address_from(&to)?, from_script(&body)?))
    });
    let send_after = |delay: Dynamic, to: Map, body: Dynamic, name: Option<Dynamic>| {
        with(|call| {
            let name = name.as_ref().map(convert::name).transpose()?;
            call.send_after(duration(&delay)?, convert::address_from(&to)?, from_script(&body)?, name.as_deref())
        })
    };
    engine.register_fn("send_after", move |delay: Dynamic, to: Map, body: Dynamic| send_after(delay, to, body, None));
    engine.register_fn("send_after", move |delay: Dynamic, to: Map, body: Dynamic, name: Dynamic| {
        send_after(delay, to, body, Some(name))
    });
    engine.register_fn("cancel_send", |name: Dynamic| with(|call| call.cancel_send(&convert::name(&name)?)));
    engine.register_fn("emit", |data: Dynamic| with(|call| call.emit(from_script(&data)?)));
    engine.register_fn("alarm", |data: Dynamic| with(|call| call.alarm(from_script(&data)?)));
}
