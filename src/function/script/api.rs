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

/// Makes `call` the current call while `run` runs.
pub(super) fn enter_call<T>(call: &mut dyn Call, run: impl FnOnce() -> T) -> T {
    CALL.set(call, run)
}

/// Runs `act` on the current call.
fn with_call<T>(act: impl FnOnce(&mut dyn Call) -> Outcome<T>) -> ScriptResult<T> {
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
    register_language(engine, file);
    register_state(engine);
    register_time(engine);
    register_output(engine);
}

pub(super) fn register_language(engine: &mut Engine, file: &str) {
    // Sleeping takes no operations, so the operation limit wouldn't stop it.
    engine.register_fn("sleep", |_: i64| -> ScriptResult { Err(NO_SLEEP.into()) });
    engine.register_fn("sleep", |_: f64| -> ScriptResult { Err(NO_SLEEP.into()) });
    // Rhai uses the operators below only if its fast operators are off.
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

    let file = file.to_owned();
    let throttle = RefCell::new(Throttle::default());
    engine.on_print(move |text| {
        // Only handlers may print, because the script's top level runs at every compilation.
        if CALL.is_set() {
            throttled!(throttle.borrow_mut(), info, "{file}: {:.500}", text.escape_debug().to_string());
        }
    });
}

const NO_SLEEP: &str = "a script can't sleep; use set_timer";

fn to_script_or_unit(value: Option<serde_json::Value>) -> Dynamic {
    value.as_ref().map_or(Dynamic::UNIT, to_script)
}

/// Stores a value. Storing `()` removes the slot's value.
fn store(call: &mut dyn Call, slot: Slot, value: &Dynamic, ttl: Option<&Dynamic>) -> Outcome {
    if value.is_unit() {
        call.remove(slot)
    } else {
        call.set(slot, from_script(value)?, ttl.map(duration).transpose()?)
    }
}

fn register_state(engine: &mut Engine) {
    engine.register_type_with_name::<StoredValue>("value").register_fn("value", StoredValue);
    engine.register_fn("get", |stored: StoredValue| {
        with_call(|call| call.get(Slot::Value(&stored.0)).map(to_script_or_unit))
    });
    engine.register_fn("set", |stored: StoredValue, value: Dynamic| {
        with_call(|call| store(call, Slot::Value(&stored.0), &value, None))
    });
    engine.register_fn("set", |stored: StoredValue, value: Dynamic, ttl: Dynamic| {
        with_call(|call| store(call, Slot::Value(&stored.0), &value, Some(&ttl)))
    });
    engine.register_fn("clear", |stored: StoredValue| with_call(|call| call.remove(Slot::Value(&stored.0))));

    engine.register_type_with_name::<StoredList>("list").register_fn("list", StoredList);
    engine.register_fn("push", |list: StoredList, item: Dynamic| {
        with_call(|call| call.append(&list.0, from_script(&item)?, None))
    });
    engine.register_fn("push", |list: StoredList, item: Dynamic, ttl: Dynamic| {
        with_call(|call| call.append(&list.0, from_script(&item)?, Some(duration(&ttl)?)))
    });
    engine.register_fn("items", |list: StoredList| {
        with_call(|call| Ok(call.items(&list.0)?.iter().map(to_script).collect::<Array>()))
    });
    engine.register_fn("shift", |list: StoredList| with_call(|call| call.pop_first(&list.0).map(to_script_or_unit)));
    engine.register_fn("len", |list: StoredList| with_call(|call| Ok(call.count(Collection::List(&list.0))? as i64)));
    engine.register_fn("clear", |list: StoredList| with_call(|call| call.clear(Collection::List(&list.0))));

    engine.register_type_with_name::<StoredMap>("stored map").register_fn("map", StoredMap);
    engine.register_fn("get", |map: StoredMap, key: Dynamic| {
        with_call(|call| call.get(Slot::Entry(&map.0, &convert::name(&key)?)).map(to_script_or_unit))
    });
    engine.register_fn("set", |map: StoredMap, key: Dynamic, value: Dynamic| {
        with_call(|call| store(call, Slot::Entry(&map.0, &convert::name(&key)?), &value, None))
    });
    engine.register_fn("set", |map: StoredMap, key: Dynamic, value: Dynamic, ttl: Dynamic| {
        with_call(|call| store(call, Slot::Entry(&map.0, &convert::name(&key)?), &value, Some(&ttl)))
    });
    engine.register_fn("remove", |map: StoredMap, key: Dynamic| {
        with_call(|call| call.remove(Slot::Entry(&map.0, &convert::name(&key)?)))
    });
    engine.register_fn("entries", |map: StoredMap| {
        let entries = with_call(|call| call.entries(&map.0, "", usize::MAX))?;
        ScriptResult::Ok(entries.iter().map(|(key, value)| (key.into(), to_script(value))).collect::<Map>())
    });
    engine.register_fn("len", |map: StoredMap| with_call(|call| Ok(call.count(Collection::Map(&map.0))? as i64)));
    engine.register_fn("clear", |map: StoredMap| with_call(|call| call.clear(Collection::Map(&map.0))));
}

fn register_time(engine: &mut Engine) {
    engine.register_fn("now", || with_call(|call| Ok(call.now().0)));
    engine.register_fn("watermark", || {
        with_call(|call| Ok(call.watermark().map_or(Dynamic::UNIT, |time| time.0.into())))
    });
    engine.register_fn("ms", |span: Dynamic| -> ScriptResult<i64> {
        Ok(duration(&span).map_err(|failure| failure.0)?.0)
    });
    engine.register_fn("set_timer", |name: Dynamic, delay: Dynamic| {
        with_call(|call| call.set_timer(&convert::name(&name)?, Wait::For(duration(&delay)?)))
    });
    for (function, wait) in
        [("set_event_timer", Wait::Watermark as fn(_) -> _), ("set_idle_timer", Wait::WatermarkOrIdle)]
    {
        engine.register_fn(function, move |name: Dynamic, time: Dynamic| {
            with_call(|call| {
                let time = convert::integer(&time).ok_or("this takes a time, such as reading.time + ms(\"5m\")")?;
                call.set_timer(&convert::name(&name)?, wait(EventTime(time)))
            })
        });
    }
    engine.register_fn("cancel_timer", |name: Dynamic| {
        with_call(|call| {
            call.cancel_timer(&convert::name(&name)?);
            Ok(())
        })
    });
}

fn register_output(engine: &mut Engine) {
    engine.register_fn("id", || with_call(|call| Ok(call.address().id)));
    engine.register_fn("address", || with_call(|call| Ok(convert::address(&call.address()))));
    engine.register_fn("address", |function: &str, id: Dynamic| -> ScriptResult<Map> {
        let id = convert::name(&id).map_err(|failure| failure.0)?;
        Ok(convert::address(&Address { function: function.into(), id, source: None }))
    });
    engine.register_fn("send", |to: Map, body: Dynamic| {
        with_call(|call| call.send(convert::address_from(&to)?, from_script(&body)?))
    });
    let send_after = |delay: Dynamic, to: Map, body: Dynamic, name: Option<Dynamic>| {
        with_call(|call| {
            let name = name.as_ref().map(convert::name).transpose()?;
            call.send_after(duration(&delay)?, convert::address_from(&to)?, from_script(&body)?, name.as_deref())
        })
    };
    engine.register_fn("send_after", move |delay: Dynamic, to: Map, body: Dynamic| send_after(delay, to, body, None));
    engine.register_fn("send_after", move |delay: Dynamic, to: Map, body: Dynamic, name: Dynamic| {
        send_after(delay, to, body, Some(name))
    });
    engine.register_fn("cancel_send", |name: Dynamic| with_call(|call| call.cancel_send(&convert::name(&name)?)));
    engine.register_fn("emit", |data: Dynamic| with_call(|call| call.emit(from_script(&data)?)));
    engine.register_fn("alarm", |data: Dynamic| with_call(|call| call.alarm(from_script(&data)?)));
}
