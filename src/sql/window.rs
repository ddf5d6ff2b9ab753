//! Compiles `TUMBLE`, `HOP` and `SESSION`: as table functions, and in the older form within `GROUP BY`.

use sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, Ident};

use super::expression::{Translator, place};
use super::functions::Call;
use super::parse::PARTITION;
use super::table::{Body, Column, Readings, Table, Typed, WindowColumns, Windowing, window_time};
use super::time::{NEEDS_ZONE, interval};
use super::{Compiler, Result, refuse, unsupported};
use crate::model::expression::Node;
use crate::model::limits;
use crate::model::time::{EventTime, Span};
use crate::plan::query::{END, EVENT_TIME, Kind, START, output_table, passed_name};
use crate::plan::{Length, Shape};

/// Windows over windows.
const MAX_LEVELS: usize = 4;

pub(super) fn is_window_function(name: &str) -> bool {
    ["TUMBLE", "HOP", "SESSION", "CUMULATE"].iter().any(|known| name.eq_ignore_ascii_case(known))
}

/// One window that holds every time.
pub(super) fn all_time() -> Shape {
    let size = Length::Fixed(EventTime::PLAUSIBLE.end - EventTime::PLAUSIBLE.start);
    Shape::Grid { size, every: size, offset: Span(EventTime::PLAUSIBLE.start.0), zone: None }
}

/// The arguments of a table function.
#[derive(Default)]
struct Arguments<'q> {
    data: Option<&'q Expr>,
    time: Option<&'q Expr>,
    partition: Vec<&'q Expr>,
    /// In the order of the function's parameters.
    lengths: Vec<&'q Expr>,
}

impl<'q> Arguments<'q> {
    fn of(function: &Ident, written: &'q [FunctionArg]) -> Result<Arguments<'q>> {
        let mut arguments = Arguments::default();
        let mut named_lengths = Vec::new();
        for argument in written {
            let (name, expr) = match argument {
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(expr), .. } => (Some(name), expr),
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => (None, expr),
                _ => return refuse(function.span, "a window's arguments are a table, a DESCRIPTOR and INTERVALs"),
            };
            let upper = name.map(|name| name.value.to_uppercase());
            match (upper.as_deref(), expr) {
                (Some("DATA"), _) => arguments.data = Some(expr),
                (None, _) if arguments.data.is_none() => arguments.data = Some(expr),
                (None | Some("TIMECOL"), Expr::Function(function))
                    if let call = Call::of(function)?
                        && call.name == "DESCRIPTOR" =>
                {
                    arguments.time = call.expressions()?.first().copied()
                }
                (Some(PARTITION), Expr::Tuple(keys)) => arguments.partition.extend(keys),
                (Some(PARTITION), _) => arguments.partition.push(expr),
                (None, _) if arguments.time.is_none() && !arguments.partition.is_empty() => {
                    arguments.partition.push(expr)
                }
                (None, _) => arguments.lengths.push(expr),
                (Some(name), _) => match ["SLIDE", "SIZE", "GAP", "OFFSET"].iter().position(|known| *known == name) {
                    Some(rank) => named_lengths.push((rank, expr)),
                    None => return refuse(place(expr), format!("a window has no parameter {name} of this kind")),
                },
            }
        }
        named_lengths.sort_by_key(|(rank, _)| *rank);
        arguments.lengths.extend(named_lengths.into_iter().map(|(_, expr)| expr));
        Ok(arguments)
    }
}

fn positive(expr: &Expr) -> Result<Length> {
    match interval(expr)? {
        Length::Fixed(Span(..=0)) | Length::Months(..=0) => refuse(place(expr), "this must be above zero"),
        length => Ok(length),
    }
}

impl<'q> Compiler<'q> {
    pub(super) fn window_function(&mut self, function: &Ident, written: &'q [FunctionArg]) -> Result<Table> {
        if !is_window_function(&function.value) {
            return refuse(function.span, "expected TUMBLE, HOP or SESSION");
        }
        let Arguments { data, time, partition, lengths } = Arguments::of(function, written)?;
        let table = match data {
            Some(Expr::Identifier(name)) => self.named_table(name)?,
            Some(Expr::Subquery(query)) => self.query(query)?,
            _ => {
                return refuse(
                    data.map_or(function.span, place),
                    "expected TABLE and the name of a source; a name with a `-` goes in backticks",
                );
            }
        };
        let Some(time) = time else {
            return refuse(function.span, "the second argument must be DESCRIPTOR(event_time)");
        };
        let shape = self.shape(function, &lengths)?;
        if let (Some(key), Shape::Grid { .. }) = (partition.first(), &shape) {
            return refuse(place(key), "only SESSION has a PARTITION BY");
        }
        let mut table = self.windowed(table, time, Windowing { shape, partition: Vec::new(), span: function.span })?;
        let mut translator = Translator::new(self, &table);
        let keys = partition.into_iter().map(|key| Ok(translator.value(key)?.node)).collect::<Result<_>>()?;
        if let Body::Readings(Readings { window: Some(window), .. }) = &mut table.body {
            window.partition = keys;
        }
        let WindowColumns { start, end } = WindowColumns::OF_READINGS;
        let added = [
            ("window_start", Node::Column(start)),
            ("window_end", Node::Column(end)),
            ("window_time", window_time(end)),
        ];
        table.columns.retain(|column| added.iter().all(|(name, _)| column.name != *name));
        table.columns.extend(added.map(|(name, node)| Column::new(name, Typed::new(Kind::Time, node))));
        Ok(table)
    }

    pub(super) fn window_in_group_by(&mut self, table: Table, call: &Call<'q>) -> Result<Table> {
        let arguments = call.expressions()?;
        let Some((time, lengths)) = arguments.split_first() else { return call.misused("event_time, INTERVAL …") };
        let shape = self.shape(call.ident, lengths)?;
        self.windowed(table, time, Windowing { shape, partition: Vec::new(), span: call.ident.span })
    }

    fn windowed(&mut self, table: Table, time: &'q Expr, window: Windowing) -> Result<Table> {
        let column = Translator::new(self, &table).value(time)?.node;
        match &table.body {
            Body::Readings(Readings { window: Some(_), .. }) => {
                refuse(window.span, "these readings are in windows already")
            }
            Body::Readings(_) if column != Node::Column(EVENT_TIME) => refuse(
                place(time),
                "windows are cut by `event_time`; the source's `time` setting says which field that comes from",
            ),
            Body::Rows(_) if column != window_time(END) => refuse(
                place(time),
                "a window over windows is cut by their `window_time`, or by TUMBLE_ROWTIME; select that in the inner query",
            ),
            _ => self.put_in_windows(table, window),
        }
    }

    /// A window's rows become the input of the next stage.
    pub(super) fn put_in_windows(&mut self, mut table: Table, window: Windowing) -> Result<Table> {
        let readings = match table.body {
            Body::Readings(readings) => readings,
            Body::Rows(rows) if rows.level + 1 >= MAX_LEVELS => {
                return refuse(window.span, format!("a query has {MAX_LEVELS} levels of windows at most"));
            }
            Body::Rows(rows) if self.windows[rows.level].is_all_time => {
                // Its rows are all in one window already.
                return Ok(Table { body: Body::Rows(rows), ..table });
            }
            Body::Rows(mut rows) => {
                let passed = |index| Node::Name(passed_name(index));
                table.columns.iter_mut().for_each(|column| column.value.node.replace_columns(&passed));
                rows.lineage.replace_columns(&passed);
                let outputs = &mut self.windows[rows.level].outputs;
                let name = output_table(outputs.len());
                outputs.push(rows.relation);
                let lineage = Some(rows.lineage);
                Readings { table: name, level: rows.level + 1, lineage, filter: None, has_lags: false, window: None }
            }
        };
        table.body = Body::Readings(Readings { window: Some(window), ..readings });
        Ok(table)
    }

    fn shape(&self, function: &Ident, lengths: &[&Expr]) -> Result<Shape> {
        let name = function.value.to_uppercase();
        let (every, size, offset) = match (&*name, lengths) {
            ("SESSION", [gap]) if let Length::Fixed(gap) = positive(gap)? => return Ok(Shape::Session { gap }),
            ("TUMBLE", [size, offset @ ..]) if offset.len() < 2 => (size, size, offset.first()),
            ("HOP", [every, size, offset @ ..]) if offset.len() < 2 => (every, size, offset.first()),
            ("SESSION", _) => return refuse(function.span, "SESSION takes one INTERVAL, the gap, of days or less"),
            ("TUMBLE", _) => {
                return refuse(function.span, "TUMBLE takes an INTERVAL for the size, and may take one for an offset");
            }
            ("HOP", _) => {
                return refuse(
                    function.span,
                    "HOP takes INTERVALs for the slide and the size, and may take one for an offset",
                );
            }
            _ => return unsupported(function.span, name),
        };
        let (step, length, is_long, is_hourly) = match (positive(every)?, positive(size)?) {
            (Length::Fixed(step), Length::Fixed(length)) => (step.0, length.0, length >= Span::DAY, step >= Span::HOUR),
            (Length::Months(step), Length::Months(length)) => (step, length, true, true),
            _ => return refuse(place(every), "the slide and the size are both in months, or neither is"),
        };
        if step > length {
            return refuse(place(every), "HOP takes the slide first, and then the size, which must not be shorter");
        }
        if length / step > limits::OVERLAP {
            return refuse(
                place(every),
                format!("a reading would be in over {} windows; make this longer", limits::OVERLAP),
            );
        }
        if is_long && self.zone.is_none() {
            return refuse(place(size), format!("a window of a day or more {NEEDS_ZONE}"));
        }
        let offset = match offset {
            Some(offset) if let Length::Fixed(offset) = interval(offset)? => offset,
            Some(offset) => return refuse(place(offset), "an offset is in days or less"),
            None => Span::ZERO,
        };
        let zone = self.zone.as_ref().filter(|_| is_long || is_hourly);
        let zone = zone.map(|zone| zone.iana_name().unwrap_or("UTC").into());
        Ok(Shape::Grid { size: positive(size)?, every: positive(every)?, offset, zone })
    }
}

impl Translator<'_, '_> {
    /// `TUMBLE_START` and its kin. Absent for any other function.
    pub(super) fn window_edge(&self, call: &Call) -> Result<Option<Typed>> {
        let Some((function, edge)) = call.name.split_once('_').filter(|(function, _)| is_window_function(function))
        else {
            return Ok(None);
        };
        let node = match edge {
            "START" => Node::Column(START),
            "END" => Node::Column(END),
            "ROWTIME" => window_time(END),
            _ => return unsupported(call.ident.span, &call.name),
        };
        let lengths = |call: &Call| call.expressions()?.into_iter().skip(1).map(interval).collect::<Result<Vec<_>>>();
        match self.groups.as_ref().and_then(|groups| groups.window_call.as_ref()) {
            Some(window) if window.name == function && lengths(window)? == lengths(call)? => {
                Ok(Some(Typed::new(Kind::Time, node)))
            }
            _ => refuse(call.ident.span, format!("{} needs {function} with the same arguments in GROUP BY", call.name)),
        }
    }
}
