//! Compiles the aggregate functions, which are those of windows under SQL's names or their own.

use sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr};

use super::expression::{Translator, any_part};
use super::functions::Call;
use super::table::Typed;
use super::{Result, refuse, unsupported};
use crate::aggregate::Aggregate;
use crate::model::expression::{Builtin, Node, Operator, Scalar};
use crate::plan::query::{EVENT_TIME, Kind};

const MAX_INPUTS: usize = 256;

#[derive(Clone, Copy)]
enum Function {
    Plain(Aggregate),
    /// What is worked out from the deviation of a sample.
    Spread {
        is_of_population: bool,
        is_squared: bool,
    },
}

fn function(name: &str) -> Option<Function> {
    let spread = |is_of_population, is_squared| Some(Function::Spread { is_of_population, is_squared });
    let aggregate = match name {
        "AVG" => Aggregate::Mean,
        "FIRST_VALUE" => Aggregate::First,
        "LAST_VALUE" => Aggregate::Last,
        "STDDEV_SAMP" => Aggregate::Stddev,
        "STDDEV_POP" => return spread(true, false),
        "VAR_SAMP" | "VARIANCE" => return spread(false, true),
        "VAR_POP" => return spread(true, true),
        _ if name.starts_with('P') => name.to_lowercase().replace('_', ".").try_into().ok()?,
        _ => name.to_lowercase().try_into().ok()?,
    };
    Some(Function::Plain(aggregate))
}

pub(super) fn has_aggregate(expr: &Expr) -> bool {
    any_part(expr, &|part| match part {
        Expr::Function(call) => call.over.is_none() && Call::of(call).is_ok_and(|call| function(&call.name).is_some()),
        _ => false,
    })
}

/// The index of an item in a list, to which it is added if it is new.
pub(super) fn index_in<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|other| *other == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

impl<'q> Translator<'_, 'q> {
    /// Absent if the function is no aggregate.
    pub(super) fn aggregate(&mut self, call: &Call<'q>) -> Result<Option<Typed>> {
        let Some(function) = function(&call.name) else { return Ok(None) };
        let aggregate = match function {
            Function::Plain(Aggregate::Count) if call.is_distinct => Aggregate::Unique,
            Function::Plain(aggregate @ (Aggregate::Min | Aggregate::Max)) => aggregate,
            _ if call.is_distinct => return unsupported(call.ident.span, format!("DISTINCT in {}", call.name)),
            Function::Plain(aggregate) => aggregate,
            Function::Spread { .. } => Aggregate::Stddev,
        };
        self.check_place(call, aggregate)?;
        let input = self.input(call, aggregate)?;
        let figure = self.figure(call, &input.node, aggregate)?;
        let kind = match aggregate {
            Aggregate::Count | Aggregate::Distinct | Aggregate::Unique => Kind::Integer,
            Aggregate::Min | Aggregate::Max | Aggregate::First | Aggregate::Last => input.kind,
            Aggregate::Sum if input.kind == Kind::Integer => Kind::Integer,
            Aggregate::Histogram => Kind::Histogram,
            _ => Kind::Number,
        };
        let Function::Spread { is_of_population, is_squared } = function else {
            return Ok(Some(Typed::new(kind, figure)));
        };

        let mut variance = Node::binary(Operator::Multiply, figure.clone(), figure);
        if is_of_population {
            let count = self.figure(call, &input.node, Aggregate::Count)?;
            let others = Node::binary(Operator::Subtract, count.clone(), Node::integer(1));
            // One value has no deviation as a sample, and 0 as a population.
            let of_sample = Node::Scalar(Scalar::Coalesce, vec![variance, Node::integer(0)]);
            variance = Node::binary(Operator::Divide, Node::binary(Operator::Multiply, of_sample, others), count);
        }
        Ok(Some(Typed::new(kind, if is_squared { variance } else { Node::Call(Builtin::Sqrt, vec![variance]) })))
    }

    fn check_place(&self, call: &Call, aggregate: Aggregate) -> Result<()> {
        let Call { name, ident, .. } = call;
        let Some(groups) = &self.groups else {
            return refuse(
                ident.span,
                format!(
                    "{name} can't stand here; to filter by an aggregate use HAVING, and to aggregate one use a subquery"
                ),
            );
        };
        let needs_order = aggregate.needs_order() || aggregate == Aggregate::Change;
        let needs_edges = matches!(aggregate, Aggregate::Coverage | Aggregate::InterpolatedIncrease);
        let is_of_time = |key: &Node| key.any(&|node| *node == Node::Column(EVENT_TIME));
        if needs_order && groups.is_of_rows {
            refuse(ident.span, format!("{name} needs values of different times, and the rows of one window have none"))
        } else if needs_order && self.compiler.lags.is_some() && self.compiler.windows.is_empty() {
            unsupported(ident.span, format!("{name} of a table that has LAG"))
        } else if aggregate.needs_order() && groups.aggregation.keys.iter().any(is_of_time) {
            refuse(
                ident.span,
                format!(
                    "{name} would miss the time between two groups; group by a window, such as TUMBLE(event_time, INTERVAL '1' DAY)"
                ),
            )
        } else if needs_edges && groups.window.is_none() {
            refuse(ident.span, format!("{name} needs a window"))
        } else if aggregate == Aggregate::InterpolatedIncrease && self.table.has_sessions() {
            refuse(ident.span, "the rise between two sessions would be in neither; use INCREASE")
        } else {
            Ok(())
        }
    }

    /// The value that is aggregated. It is null where the call's `FILTER` doesn't hold.
    fn input(&mut self, call: &Call<'q>, aggregate: Aggregate) -> Result<Typed> {
        use Aggregate::{Count, Distinct, First, Last, Max, Min, Unique};
        let mut inner = Translator::new(self.compiler, self.table);
        let mut input = match (aggregate, call.arguments) {
            (Count, [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]) => Typed::new(Kind::Integer, Node::integer(1)),
            _ => match (aggregate, &call.expressions()?[..]) {
                (Count | Distinct | Unique | Min | Max | First | Last, [value]) => inner.value(value)?,

                (_, [value]) => inner.number(value)?,
                _ => return call.misused("x"),
            },
        };
        if let Some(filter) = &call.function.filter {
            input.node = Node::Scalar(Scalar::Case, vec![inner.condition(filter)?, input.node]);
        }
        Ok(input)
    }

    /// The column that has an aggregate of an input.
    fn figure(&mut self, call: &Call, input: &Node, aggregate: Aggregate) -> Result<Node> {
        let Some(groups) = &mut self.groups else { return Ok(Node::Unknown) };
        let inputs = &mut groups.aggregation.inputs;
        let index = inputs.iter().position(|(other, _)| other == input).unwrap_or(inputs.len());
        if index >= MAX_INPUTS {
            return refuse(call.ident.span, format!("a SELECT aggregates {MAX_INPUTS} expressions at most"));
        }
        if index == inputs.len() {
            inputs.push((input.clone(), Vec::new()));
        }
        let figure = (index, index_in(&mut inputs[index].1, aggregate));
        let column = index_in(&mut groups.aggregation.figures, figure);
        Ok(groups.figure_column(column))
    }
}
