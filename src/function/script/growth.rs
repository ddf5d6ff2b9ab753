//! Guards the functions of Rhai's library that can make a large value of small ones. Rhai looks at a result only once
//! it is whole.

use std::any::TypeId;
use std::rc::Rc;

use rhai::plugin::RhaiFunc;
use rhai::{
    Array, Blob, Dynamic, Engine, EvalAltResult, FnPtr, FuncRegistration, ImmutableString, Map, Module,
    NativeCallContext,
};

use super::budget::{self, Gathering, Size};
use crate::model::limits;

type ScriptResult<T> = Result<T, Box<EvalAltResult>>;
/// The size of what a function will make of its arguments.
type Forecast = fn(&[&mut Dynamic]) -> Size;

fn count_of(value: &Dynamic) -> u64 {
    value.as_int().map_or(0, |count| count.max(0).unsigned_abs())
}

fn matches_in(text: &Dynamic, pattern: &Dynamic) -> u64 {
    text.as_immutable_string_ref().map_or(0, |text| text.matches(&pattern.to_string()).count() as u64)
}

fn replaced(arguments: &[&mut Dynamic]) -> Size {
    let [text, pattern, new] = arguments else { return Size::default() };
    Size { text: matches_in(text, pattern) * new.to_string().len() as u64, items: 0 }
}

fn pieces(arguments: &[&mut Dynamic]) -> Size {
    let items = match arguments {
        [text] => text.as_immutable_string_ref().map_or(0, |text| text.split_whitespace().count() as u64),
        [text, pattern] => matches_in(text, pattern),
        [text, pattern, most] => matches_in(text, pattern).min(count_of(most)),
        _ => 0,
    };
    Size { text: 0, items }
}

fn characters(arguments: &[&mut Dynamic]) -> Size {
    Size { text: 0, items: arguments[0].as_immutable_string_ref().map_or(0, |text| text.chars().count() as u64) }
}

fn json_values(arguments: &[&mut Dynamic]) -> Size {
    Size { text: 0, items: matches_in(arguments[0], &','.into()) }
}

fn padded_text(arguments: &[&mut Dynamic]) -> Size {
    Size { text: count_of(arguments[1]), items: 0 }
}

fn padded_array(arguments: &[&mut Dynamic]) -> Size {
    let (count, item) = (count_of(arguments[1]), Size::of(arguments[2]));
    Size { text: count.saturating_mul(item.text), items: count.saturating_mul(item.items + 1) }
}

/// A blob may become an array.
fn new_blob(arguments: &[&mut Dynamic]) -> Size {
    Size { text: 0, items: arguments.iter().find(|argument| argument.is_int()).map_or(0, |length| count_of(length)) }
}

/// Registers a function that checks its forecast, and then leaves the work to Rhai's own.
fn guard(module: &mut Module, plain: &Rc<Engine>, name: &'static str, types: &[TypeId], forecast: Forecast) {
    let plain = plain.clone();
    let is_pure = !matches!(name, "replace" | "pad");
    let guarded = move |context: Option<NativeCallContext>, arguments: &mut [&mut Dynamic]| {
        let size = forecast(arguments);
        if size.text > limits::STATE_BYTES as u64
            || size.items > (limits::SCRIPT_ITEMS + 4 * limits::SCRIPT_PROPERTIES) as u64
        {
            return Err(
                EvalAltResult::ErrorDataTooLarge(format!("The result of `{name}`"), rhai::Position::NONE).into()
            );
        }
        budget::charge(size)?;
        let context = context.ok_or("the call has no context")?;
        NativeCallContext::from((&*plain, name, None, context.global_runtime_state(), context.call_position()))
            .call_native_fn_raw(name, true, arguments)
    };
    let function = RhaiFunc::Method { func: Rc::new(guarded), has_context: true, is_pure, is_volatile: true };
    FuncRegistration::new(name).in_global_namespace().set_into_module_raw(module, types, function);
}

fn map_array(context: NativeCallContext, array: &mut Array, function: FnPtr) -> ScriptResult<Array> {
    let mut results = Gathering::default();
    let apply = |(item, index): (&mut Dynamic, i64)| {
        results.add(function.call_raw_with_extra_args("map", &context, Some(item), [], [index.into()], Some(0))?)
    };
    array.iter_mut().zip(0..).map(apply).collect()
}

fn map_values(context: NativeCallContext, map: &mut Map, function: FnPtr) -> ScriptResult<Map> {
    let mut results = Gathering::default();
    let mut mapped = Map::new();
    for (name, item) in map.iter_mut() {
        let result = function.call_raw_with_extra_args("map", &context, Some(item), [name.into()], [], Some(1))?;
        mapped.insert(name.clone(), results.add(result)?);
    }
    Ok(mapped)
}

fn zip(context: NativeCallContext, array: &mut Array, other: Array, function: FnPtr) -> ScriptResult<Array> {
    let mut results = Gathering::default();
    let apply = |((one, other), index): ((&Dynamic, Dynamic), i64)| {
        results.add(function.call_raw_with_extra_args(
            "zip",
            &context,
            None,
            [one.clone(), other],
            [index.into()],
            None,
        )?)
    };
    array.iter().zip(other).zip(0..).map(apply).collect()
}

/// The functions that take the place of Rhai's. `plain` has those, and the limits on the size of a value.
pub(super) fn guards(plain: Engine) -> Module {
    let plain = Rc::new(plain);
    let mut module = Module::new();
    let [text, character, integer] = [TypeId::of::<ImmutableString>(), TypeId::of::<char>(), TypeId::of::<i64>()];
    let mut add = |name, types: &[TypeId], forecast| guard(&mut module, &plain, name, types, forecast);
    for pattern in [text, character] {
        add("replace", &[text, pattern, text], replaced as Forecast);
        add("replace", &[text, pattern, character], replaced);
        add("pad", &[text, integer, pattern], padded_text);
        for name in ["split", "split_rev"] {
            add(name, &[text, pattern], pieces);
            add(name, &[text, pattern, integer], pieces);
        }
    }
    add("split", &[text], pieces);
    add("to_chars", &[text], characters);
    add("parse_json", &[text], json_values);
    add("pad", &[TypeId::of::<Array>(), integer, TypeId::of::<Dynamic>()], padded_array);
    add("pad", &[TypeId::of::<Blob>(), integer, integer], new_blob);
    add("blob", &[integer], new_blob);
    add("blob", &[integer, integer], new_blob);

    let pure = |name| FuncRegistration::new(name).in_global_namespace().with_purity(true);
    pure("map").set_into_module(&mut module, map_array);
    pure("map").set_into_module(&mut module, map_values);
    pure("zip").set_into_module(&mut module, zip);
    pure("map").set_into_module(&mut module, |context: NativeCallContext, array: &mut Array, name: &str| {
        map_array(context, array, FnPtr::new(name)?)
    });
    module
}
