//! Compiles the calls of functions.

use std::f64::consts::{E, PI};

use sqlparser::ast::{
    DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Spanned,
};

use super::expression::{Translator, common_kind};
use super::select::single_name;
use super::table::Typed;
use super::time::date_part;
use super::{Purpose, Result, refuse, unsupported};
use crate::model::expression::{Builtin, Node, Operator, Scalar};
use crate::model::value::Number;
use crate::plan::query::Kind;

pub(super) struct Call<'q> {
    pub function: &'q Function,
    pub ident: &'q Ident,
    /// In capitals.
    pub name: String,
    pub arguments: &'q [FunctionArg],
    pub is_distinct: bool,
}

impl<'q> Call<'q> {
    pub fn of(function: &'q Function) -> Result<Call<'q>> {
        let ident = single_name(&function.name)?;
        let name = ident.value.to_uppercase();
        let (arguments, treatment) = match &function.args {
            FunctionArguments::None => (&[][..], None),
            FunctionArguments::List(list) if list.clauses.is_empty() => (&list.args[..], list.duplicate_treatment),
            _ => return unsupported(function.name.span(), format!("a clause within {name}(…)")),
        };
        if function.null_treatment.is_some() {
            return refuse(ident.span, "IGNORE NULLS and RESPECT NULLS are not supported; use WHERE x IS NOT NULL");
        }
        if !function.within_group.is_empty() {
            return unsupported(ident.span, "WITHIN GROUP");
        }
        Ok(Call { function, ident, name, arguments, is_distinct: treatment == Some(DuplicateTreatment::Distinct) })
    }

    pub fn expressions(&self) -> Result<Vec<&'q Expr>> {
        let expression = |argument: &'q FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(expr),
            _ => refuse(self.ident.span, format!("{} can't take {argument}", self.name)),
        };
        self.arguments.iter().map(expression).collect()
    }

    pub fn misused<T>(&self, parameters: &str) -> Result<T> {
        refuse(self.ident.span, format!("this is called as {}({parameters})", self.name))
    }
}

/// A function that has one of the evaluator's behind it.
struct Simple {
    names: &'static [&'static str],
    /// A parameter is a number unless its name says `text`. `?` marks one that may be left out, and `…` one that
    /// repeats.
    parameters: &'static str,
    /// `None` stands for a whole number if the first argument is one.
    kind: Option<Kind>,
    make: fn(Vec<Node>) -> Node,
}

macro_rules! simple {
    ($names:expr, $parameters:literal, $kind:expr, $variant:ident($function:expr)) => {
        Simple {
            names: &$names,
            parameters: $parameters,
            kind: $kind,
            make: |arguments| Node::$variant($function, arguments),
        }
    };
}

const NUMBER: Option<Kind> = Some(Kind::Number);
const INTEGER: Option<Kind> = Some(Kind::Integer);
const TEXT: Option<Kind> = Some(Kind::Text);

#[rustfmt::skip]
const SIMPLE: [Simple; 35] = [
    simple!(["ABS"], "x", None, Call(Builtin::Abs)),
    simple!(["CEILING"], "x", None, Call(Builtin::Ceil)),
    simple!(["ROUND"], "x, decimals?", None, Scalar(Scalar::Round)),
    simple!(["TRUNCATE"], "x, decimals?", None, Scalar(Scalar::Truncate)),
    simple!(["SIGN"], "x", None, Scalar(Scalar::Sign)),
    simple!(["MOD"], "x, y", None, Scalar(Scalar::Mod)),
    simple!(["SQRT"], "x", NUMBER, Call(Builtin::Sqrt)),
    simple!(["POWER", "POW"], "x, exponent", NUMBER, Call(Builtin::Pow)),
    simple!(["EXP"], "x", NUMBER, Call(Builtin::Exp)),
    simple!(["LN"], "x", NUMBER, Call(Builtin::Ln)),
    simple!(["LOG10"], "x", NUMBER, Call(Builtin::Log10)),
    simple!(["SIN"], "x", NUMBER, Call(Builtin::Sin)),
    simple!(["COS"], "x", NUMBER, Call(Builtin::Cos)),
    simple!(["TAN"], "x", NUMBER, Scalar(Scalar::Tan)),
    simple!(["ASIN"], "x", NUMBER, Scalar(Scalar::Asin)),
    simple!(["ACOS"], "x", NUMBER, Scalar(Scalar::Acos)),
    simple!(["ATAN"], "x", NUMBER, Scalar(Scalar::Atan)),
    simple!(["ATAN2"], "y, x", NUMBER, Call(Builtin::Atan2)),
    simple!(["RADIANS"], "x", NUMBER, Call(Builtin::Radians)),
    simple!(["DEGREES"], "x", NUMBER, Call(Builtin::Degrees)),
    simple!(["BIT"], "x, place", INTEGER, Call(Builtin::Bit)),
    simple!(["NUMBER"], "text", NUMBER, Call(Builtin::Number)),
    simple!(["UPPER"], "text", TEXT, Scalar(Scalar::Upper)),
    simple!(["LOWER"], "text", TEXT, Scalar(Scalar::Lower)),
    simple!(["LTRIM"], "text, text_to_remove?", TEXT, Scalar(Scalar::Trim { leading: true, trailing: false })),
    simple!(["RTRIM"], "text, text_to_remove?", TEXT, Scalar(Scalar::Trim { leading: false, trailing: true })),
    simple!(["BTRIM"], "text, text_to_remove?", TEXT, Scalar(Scalar::Trim { leading: true, trailing: true })),
    simple!(["CHAR_LENGTH", "CHARACTER_LENGTH", "LENGTH"], "text", INTEGER, Scalar(Scalar::Length)),
    simple!(["CONCAT"], "text…", TEXT, Scalar(Scalar::Concat)),
    simple!(["CONCAT_WS"], "text_between, text…", TEXT, Scalar(Scalar::ConcatWithSeparator)),
    simple!(["REPLACE"], "text, old_text, new_text", TEXT, Scalar(Scalar::Replace)),
    simple!(["RIGHT"], "text, length", TEXT, Scalar(Scalar::Right)),
    simple!(["SPLIT_INDEX"], "text, text_between, index", TEXT, Scalar(Scalar::SplitIndex)),
    simple!(["LOCATE"], "text_to_find, text", INTEGER, Scalar(Scalar::Position)),
    simple!(["STARTSWITH"], "text, text_at_start", Some(Kind::Boolean), Call(Builtin::StartsWith)),
];

/// The other names, for the advice about an unknown one.
const OTHERS: &str = "COALESCE IFNULL NULLIF IF GREATEST LEAST LOG LOG2 LEFT INSTR TIMESTAMPDIFF LAG COUNT SUM AVG MIN MAX STDDEV_SAMP \
    STDDEV_POP VAR_SAMP VAR_POP FIRST_VALUE LAST_VALUE INCREASE INTERPOLATED_INCREASE INTEGRAL TIME_WEIGHTED_MEAN CIRCULAR_MEAN";

fn unknown<T>(call: &Call) -> Result<T> {
    let known = SIMPLE.iter().flat_map(|simple| simple.names.iter().copied()).chain(OTHERS.split_whitespace());
    let nearest = known.map(|known| (strsim::damerau_levenshtein(known, &call.name), known)).min();
    let advice = match nearest {
        _ if call.name.contains("PERCENTILE") || call.name == "MEDIAN" => {
            "; for percentiles, write P50(x) or P99_9(x)".into()
        }
        Some((distance, known)) if distance <= 1 + call.name.len() / 6 => format!("; did you mean {known}?"),
        _ => String::new(),
    };
    refuse(call.ident.span, format!("the function {} is not supported{advice}", call.name))
}

fn constant(value: f64) -> Node {
    Number::from_float(value).map_or(Node::Unknown, Node::Number)
}

fn logarithm(base: Node, x: Node) -> Node {
    Node::binary(Operator::Divide, Node::Call(Builtin::Ln, vec![x]), Node::Call(Builtin::Ln, vec![base]))
}

impl<'q> Translator<'_, 'q> {
    pub(super) fn call(&mut self, function: &'q Function) -> Result<Typed> {
        let call = Call::of(function)?;
        if function.over.is_some() || call.name == "LAG" {
            return self.lag(&call);
        }
        if let Some(figure) = self.aggregate(&call)? {
            return Ok(figure);
        }
        if function.filter.is_some() || call.is_distinct {
            return refuse(call.ident.span, "only an aggregate has FILTER or DISTINCT");
        }
        if let Some(edge) = self.window_edge(&call)? {
            return Ok(edge);
        }
        match SIMPLE.iter().find(|simple| simple.names.contains(&&*call.name)) {
            Some(simple) => self.simple_call(&call, simple),
            None => self.other_call(&call),
        }
    }

    fn simple_call(&mut self, call: &Call<'q>, simple: &Simple) -> Result<Typed> {
        let arguments = call.expressions()?;
        let parameters = Vec::from_iter(simple.parameters.split(", "));
        let required = parameters.iter().filter(|parameter| !parameter.ends_with('?')).count();
        if arguments.len() < required || arguments.len() > parameters.len() && !simple.parameters.ends_with('…') {
            return call.misused(&simple.parameters.replace('?', ""));
        }
        let mut values = Vec::new();
        for (index, argument) in arguments.into_iter().enumerate() {
            let is_text = parameters.get(index).is_none_or(|parameter| parameter.contains("text"));
            values.push(if is_text { self.text(argument)? } else { self.number(argument)? });
        }
        let is_whole = values.iter().all(|value| value.kind == Kind::Integer);
        let kind = simple.kind.unwrap_or(if is_whole { Kind::Integer } else { Kind::Number });
        Ok(Typed::new(kind, (simple.make)(values.into_iter().map(|value| value.node).collect())))
    }

    fn other_call(&mut self, call: &Call<'q>) -> Result<Typed> {
        let number = |node| Typed::new(Kind::Number, node);
        let arguments = call.expressions()?;
        Ok(match (&*call.name, &arguments[..]) {
            ("PI", []) => number(constant(PI)),
            ("E", []) => number(constant(E)),
            ("LOG", [x]) => number(Node::Call(Builtin::Ln, vec![self.number(x)?.node])),
            ("LOG", [base, x]) => number(logarithm(self.number(base)?.node, self.number(x)?.node)),
            ("LOG2", [x]) => number(logarithm(Node::integer(2), self.number(x)?.node)),
            ("LEFT", [text, length]) => {
                let length = Node::Call(Builtin::Max, vec![self.number(length)?.node, Node::integer(0)]);
                Typed::new(
                    Kind::Text,
                    Node::Scalar(Scalar::Substring, vec![self.text(text)?.node, Node::integer(1), length]),
                )
            }
            ("INSTR", [text, part]) => self.position(part, text)?,
            ("COALESCE", [_, ..]) | ("IFNULL", [_, _]) => {
                let value = self.one_of(Scalar::Coalesce, &arguments)?;
                value.node.children().iter().rev().skip(1).for_each(|guarded| self.note_optional(guarded));
                value
            }
            ("GREATEST", [_, ..]) => self.one_of(Scalar::Greatest, &arguments)?,
            ("LEAST", [_, ..]) => self.one_of(Scalar::Least, &arguments)?,
            ("NULLIF", [value, other]) => {
                let is_equal = self.comparison(Operator::Equal, value, other)?;
                let Typed { node, kind } = self.value(value)?;
                Typed::new(kind, Node::Scalar(Scalar::Case, vec![is_equal, Node::Unknown, node]))
            }
            ("IF", [condition, then, otherwise]) => {
                let (condition, then, otherwise) =
                    (self.condition(condition)?, self.value(then)?, self.value(otherwise)?);
                let kind = common_kind([&then, &otherwise]);
                Typed::new(kind, Node::Scalar(Scalar::Case, vec![condition, then.node, otherwise.node]))
            }
            ("TIMESTAMPDIFF", _) => self.time_difference(call)?,
            ("NOW" | "CURRENT_TIMESTAMP" | "LOCALTIMESTAMP", []) => match self.compiler.purpose {
                Purpose::History { now } => Typed::new(Kind::Time, Node::integer(now.0)),
                Purpose::Rule => {
                    return refuse(
                        call.ident.span,
                        format!("{} would make a result depend on when it is worked out; use event_time", call.name),
                    );
                }
            },
            (part, [time]) if date_part(part).is_some() => self.part_of(part, time, false)?,
            (name, _) if OTHERS.split_whitespace().any(|known| known == name) => {
                return refuse(call.ident.span, format!("{name} doesn't take {} arguments", arguments.len()));
            }
            _ => return unknown(call),
        })
    }

    /// A function whose value is one of its arguments.
    fn one_of(&mut self, function: Scalar, arguments: &[&'q Expr]) -> Result<Typed> {
        let values = arguments.iter().map(|argument| self.value(argument)).collect::<Result<Vec<_>>>()?;
        let kind = common_kind(&values);
        Ok(Typed::new(kind, Node::Scalar(function, values.into_iter().map(|value| value.node).collect())))
    }

    pub(super) fn position(&mut self, part: &'q Expr, text: &'q Expr) -> Result<Typed> {
        Ok(Typed::new(
            Kind::Integer,
            Node::Scalar(Scalar::Position, vec![self.text(part)?.node, self.text(text)?.node]),
        ))
    }
}
