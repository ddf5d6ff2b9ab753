//! The `script` function: a Rhai file with handlers. A script can reach nothing but its [`Call`].

mod api;
mod budget;
mod convert;
mod decoder;
mod growth;
pub(super) mod schema;
mod settings;

use rhai::packages::{Package, StandardPackage};
use rhai::{AST, CallFnOptions, Dynamic, Engine, EvalAltResult, FuncArgs, Map, Module, Position, Scope, Shared};
use serde_json::Value;

use super::{Address, Call, Expiry, Failure, Function, Outcome, Sample};
use crate::model::limits;

pub(crate) use decoder::compile_decoder;
pub(super) use schema::ScriptSource;

const HANDLERS: [&str; 5] =
    ["on_reading(reading)", "on_revision(reading)", "on_message(message)", "on_timer(timer)", "on_expire()"];

struct Script {
    engine: Engine,
    ast: AST,
    source: ScriptSource,
    /// The size of the largest constant.
    constants: budget::Size,
    has_this: bool,
}

thread_local! {
    /// Rhai's standard library is large, so all scripts share one copy.
    static STANDARD: Shared<Module> = StandardPackage::new().as_shared_module();
static GUARDS: Shared<Module> = growth::guards(limited_engine()).into();
}

fn limited_engine() -> Engine {
    let mut engine = Engine::new_raw();
    engine.register_global_module(STANDARD.with(Shared::clone));
    engine
        .set_max_operations(limits::SCRIPT_OPERATIONS)
        .set_max_call_levels(24)
        .set_max_expr_depths(64, 64)
        .set_max_variables(256)
        .set_max_string_size(limits::STATE_BYTES)
        .set_max_array_size(limits::SCRIPT_ITEMS)
        .set_max_map_size(limits::SCRIPT_PROPERTIES)
        .disable_symbol("eval");
    engine
}

fn sandbox(file: &str, register_api: fn(&mut Engine, &str)) -> Engine {
    let mut engine = limited_engine();
    engine.register_global_module(GUARDS.with(Shared::clone));
    budget::register(&mut engine);
    register_api(&mut engine, file);
    engine
}

fn failure_at(file: &str, position: Position, fault: impl std::fmt::Display) -> Failure {
    match position.line() {
        Some(line) => Failure(format!("{file}:{line}: {fault}")),
        None => Failure(format!("{file}: {fault}")),
    }
}

/// Describes the innermost error, at the innermost known position. `position` is used if the error has none.
fn explain(file: &str, mut position: Position, mut error: EvalAltResult) -> Failure {
    let error_position = error.take_position();
    if !error_position.is_none() {
        position = error_position;
    }
    match error {
        EvalAltResult::ErrorInFunctionCall(.., inner, _) => explain(file, position, *inner),
        EvalAltResult::ErrorRuntime(thrown, _) | EvalAltResult::ErrorTerminated(thrown, _) => {
            failure_at(file, position, thrown)
        }
        EvalAltResult::ErrorTooManyOperations(_) => {
            failure_at(file, position, format_args!("the call takes over {} operations", limits::SCRIPT_OPERATIONS))
        }
        EvalAltResult::ErrorFunctionNotFound(call, _) if call.contains("((), ") || call.contains(" ())") => {
            failure_at(file, position, format_args!("a value is missing in {call}; give it a default with `??`"))
        }
        other => failure_at(file, position, other),
    }
}

impl Script {
    pub fn compile(source: &ScriptSource) -> Outcome<Script> {
        let script = Script::load(source, api::register)?;
        check_handlers(&script.ast).map_err(|message| failure_at(&source.file, Position::NONE, message))?;
        Ok(script)
    }

    fn load(source: &ScriptSource, register_api: fn(&mut Engine, &str)) -> Outcome<Script> {
        let file = source.file.as_str();
        let mut engine = sandbox(file, register_api);
        let parse = |engine: &Engine, constants: &Scope| {
            let parsed = engine.compile_with_scope(constants, source.text.trim_start_matches('\u{feff}'));
            parsed.map_err(|error| failure_at(file, error.position(), error.err_type()))
        };
        // Rhai's functions can't see their file's top level. So it runs once, and its constants become globals.
        let mut constants = Scope::new();
        constants.push_constant_dynamic("params", convert::to_script(&source.params));
        let code = source.text.lines().filter(|line| !line.trim_start().starts_with("//"));
        let has_this =
            code.flat_map(|line| line.split(|next: char| !next.is_alphanumeric())).any(|word| word == "this");
        budget::reset(budget::Size::default(), has_this);
        let top = parse(&engine, &constants)?;
        engine.run_ast_with_scope(&mut constants, &top).map_err(|error| explain(file, Position::NONE, *error))?;
        let mut globals = Module::new();
        for (name, is_constant, value) in constants.iter() {
            if !is_constant {
                let advice = format!("make it a `const`, or keep it in value(\"{name}\")");
                return Err(failure_at(
                    file,
                    Position::NONE,
                    format_args!("`let {name}` would not outlast a call; {advice}"),
                ));
            }
            globals.set_var(name, value);
        }
        engine.register_global_module(globals.into()).set_strict_variables(true);
        let ast = parse(&engine, &constants)?;
        let constants = budget::largest(constants.iter_raw().map(|(_, _, value)| value));
        Ok(Script { engine, ast, source: source.clone(), constants, has_this })
    }

    fn has_handler(&self, handler: &str) -> bool {
        self.ast.iter_functions().any(|function| function.name == handler)
    }

    fn call(&self, handler: &str, arguments: impl FuncArgs) -> Result<Dynamic, Box<EvalAltResult>> {
        budget::reset(self.constants, self.has_this);
        let options = CallFnOptions::new().eval_ast(false);
        self.engine.call_fn_with_options(options, &mut Scope::new(), &self.ast, handler, arguments)
    }

    fn explain(&self, handler: &str, error: EvalAltResult) -> Failure {
        explain(&self.source.file, self.handler_position(handler), error)
    }

    fn run(&self, call: &mut dyn Call, handler: &str, arguments: impl FuncArgs) -> Outcome {
        api::enter_call(call, || self.call(handler, arguments)).map(drop).map_err(|error| self.explain(handler, *error))
    }

    /// The handler's first line. Rhai gives no position when a limit is exceeded, so this is reported instead.
    fn handler_position(&self, handler: &str) -> Position {
        let head = format!("fn {handler}");
        let line = self.source.text.lines().zip(1..=u16::MAX).find(|(line, _)| line.contains(&head));
        line.map_or(Position::NONE, |(_, number)| Position::new(number, 0))
    }
}

fn check_handlers(ast: &AST) -> Result<(), String> {
    let mut handlers = ast.iter_functions().filter(|function| function.name.starts_with("on_")).peekable();
    let advice = || format!("a script has one or more of `fn {}`", HANDLERS.join("`, `fn "));
    if handlers.peek().is_none() {
        return Err(format!("there is no handler; {}", advice()));
    }
    for function in handlers {
        let fits = |signature: &&str| {
            let (name, rest) = signature.split_once('(').unwrap_or_default();
            let param_count = if rest == ")" { 0 } else { 1 };
            name == function.name && param_count == function.params.len()
        };
        if !HANDLERS.iter().any(fits) {
            return Err(format!("`fn {}({})` is no handler; {}", function.name, function.params.join(", "), advice()));
        }
    }
    Ok(())
}

impl Function for Script {
    fn on_reading(&self, call: &mut dyn Call, sample: &Sample) -> Outcome {
        if self.has_handler("on_reading") { self.run(call, "on_reading", [convert::sample(sample)]) } else { Ok(()) }
    }

    fn on_revision(&self, call: &mut dyn Call, sample: &Sample) -> Outcome {
        if self.has_handler("on_revision") { self.run(call, "on_revision", [convert::sample(sample)]) } else { Ok(()) }
    }

    fn misses_revisions(&self) -> bool {
        self.has_handler("on_reading") && !self.has_handler("on_revision")
    }

    fn on_message(&self, call: &mut dyn Call, from: &Address, body: &Value) -> Outcome {
        let message = [("from".into(), convert::address(from).into()), ("body".into(), convert::to_script(body))];
        self.run(call, "on_message", [Map::from(message)])
    }

    fn on_timer(&self, call: &mut dyn Call, name: &str) -> Outcome {
        let timer = [("name".into(), name.into()), ("time".into(), call.timing().time.0.into())];
        self.run(call, "on_timer", [Map::from(timer)])
    }

    fn on_expire(&self, call: &mut dyn Call, _: Expiry) -> Outcome {
        if self.has_handler("on_expire") { self.run(call, "on_expire", ()) } else { Ok(()) }
    }
}
