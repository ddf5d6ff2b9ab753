//! The stage of a query that takes readings one by one. With `LAG`, each waits until the watermark shows that it is in
//! order.

use elsa::FrozenVec;
use serde_json::{Map, Value};

use super::passes;
use super::scope::{InputScope, push_key, to_json};
use crate::engine::runtime::context::Context;
use crate::engine::runtime::counters::Disposition;
use crate::engine::runtime::operator::{Element, Operator, TableRow};
use crate::engine::schema::{Due, EarlierReading, EarlierReadings, RELEASE, RowKind, Unordered, WaitingReading};
use crate::function::Timing;

use crate::model::reading::{Field, FieldName, Reading, by_name};
use crate::model::record::Urgency;
use crate::model::time::EventTime;
use crate::plan::query::{Lags, Stage, passed_name};
use crate::storage::{Key, Result, Row};

/// A device keeps the earlier readings of this many partitions of a `LAG`.
const MAX_PARTITIONS: usize = 1024;
/// About what a field or a label takes.
const VALUE_BYTES: usize = 96;

impl Row for Unordered {
    fn heap_bytes(&self) -> usize {
        let values = self.0.iter().map(|WaitingReading(_, reading)| 2 + reading.fields.len() + reading.labels.len());
        values.sum::<usize>() * VALUE_BYTES
    }
}

impl Row for EarlierReadings {
    fn heap_bytes(&self) -> usize {
        let readings = self.partitions.last().map_or(&[][..], |(_, readings)| readings);
        self.partitions.len()
            * readings.iter().map(|EarlierReading(_, values)| 2 + values.len()).sum::<usize>()
            * VALUE_BYTES
    }
}

pub(in crate::engine) struct Select {
    stage: Stage,
    /// The name of each `LAG`'s value.
    names: Vec<FieldName>,
}

fn partition_of(lags: &Lags, input: TableRow) -> String {
    let mut key = String::new();
    push_key(&mut key, &lags.partition, &InputScope { input, texts: &FrozenVec::new() });
    key
}

fn earlier_key(context: &Context, device: &str) -> Key {
    RowKind::Earlier.prefix(context).text(device)
}

/// A group outlasts its members. Each new one looks at two others, so that they are forgotten as fast as they come.
fn forget_silent_members(context: &mut Context, new: &Key) -> Result<()> {
    let prefix = RowKind::Earlier.prefix(context);
    let oldest = context.now() - context.rule.forget_after;
    let mut from = new.successor();
    for _ in 0..2 {
        let Some(key) = context.rows().first_from(&prefix, &from)? else { break };
        if context.state().read(&key, |earlier: &EarlierReadings| earlier.changed < oldest)? == Some(true) {
            context.state().delete(&key)?;
        }
        from = key.successor();
    }
    Ok(())
}

impl Select {
    pub fn new(stage: Stage) -> Select {
        let count = stage.query.lags.as_ref().map_or(0, |lags| lags.lags.len());
        Select { names: (0..count).map(|index| passed_name(index).into()).collect(), stage }
    }

    fn emit(&self, context: &mut Context, input: TableRow, timing: Timing) -> Result<()> {
        let query = &self.stage.query;
        let scope = InputScope { input, texts: &FrozenVec::new() };
        let mut data = Map::new();
        if query.has_all_fields {
            let Reading { fields, labels, .. } = input.reading;
            data.extend(labels.iter().map(|(name, text)| (name.to_string(), text.as_str().into())));
            data.extend(
                fields
                    .iter()
                    .filter(|field| !self.names.contains(&field.name))
                    .map(|field| (field.name.to_string(), field.to_json())),
            );
        }
        data.extend(
            query
                .columns
                .iter()
                .map(|column| (column.name.to_string(), to_json(column.value.evaluate(&scope), column.kind))),
        );
        context.emit_data(Urgency::Data, timing, Value::Object(data))
    }

    /// Puts a reading among the last ones of its partition. Returns the values of its `LAG`s, if it is the newest.
    fn remember(&self, context: &mut Context, lags: &Lags, input: TableRow) -> Result<Vec<Field>> {
        let scope = InputScope { input, texts: &FrozenVec::new() };
        let field = |name: &FieldName, value: Option<_>| Some(Field { name: name.clone(), value: value? });
        let own = lags
            .lags
            .iter()
            .zip(&self.names)
            .filter_map(|(lag, name)| field(name, lag.value.evaluate(&scope).to_value()));

        let key = earlier_key(context, &input.reading.device);
        let mut row = context.state().lease_or(&key, EarlierReadings::default)?;
        let partition = partition_of(lags, input);
        let known = row.partitions.iter().rposition(|(other, _)| *other == partition);
        let mut earlier = known.map(|index| row.partitions.remove(index).1).unwrap_or_default();
        let values =
            lags.lags.iter().zip(&self.names).filter_map(|(lag, name)| match earlier.iter().nth_back(lag.offset - 1) {
                Some(EarlierReading(_, values)) => values.iter().find(|value| value.name == *name).cloned(),
                None => field(name, lag.default.evaluate(&scope).to_value()),
            });
        let values = values.collect();
        earlier
            .insert(earlier.partition_point(|other| other.0 <= input.time), EarlierReading(input.time, own.collect()));
        earlier.drain(..earlier.len().saturating_sub(lags.depth()));
        if row.partitions.len() >= MAX_PARTITIONS {
            row.partitions.remove(0);
        }
        row.partitions.push((partition, earlier));
        row.changed = context.now();
        let is_new_member = row.is_new() && context.source().is_none();
        context.state().release(row)?;
        if is_new_member {
            forget_silent_members(context, &key)?;
        }
        Ok(values)
    }

    /// The time of the last reading of an input's partition that has had its turn.
    fn newest(&self, context: &mut Context, lags: &Lags, input: TableRow) -> Result<Option<EventTime>> {
        let (key, partition) = (earlier_key(context, &input.reading.device), partition_of(lags, input));
        let newest = |earlier: &EarlierReadings| {
            Some(earlier.partitions.iter().rfind(|(other, _)| *other == partition)?.1.last()?.0)
        };
        Ok(context.state().read(&key, newest)?.flatten())
    }

    /// Takes a reading after a `newest` one has had its turn. Only the history can give either its `LAG`.
    fn take_late(
        &self,
        context: &mut Context,
        lags: &Lags,
        element: &Element,
        newest: EventTime,
    ) -> Result<Disposition> {
        let time = element.sample.time();
        if !context.can_revise(time) {
            return Ok(context.send_as_late(element));
        }
        self.remember(context, lags, element.row())?;
        if self.stage.is_last() {
            context.mark_for_result(time)?;
            context.notice("missed_backlog", || {
                format!(
                    "{:?} sent readings behind newer ones, whose `data` records keep the `LAG` that they were sent with. To \
                     add such results up, do it in a window of the query, which is revised",
                    element.sample.reading.device
                )
            });
        } else {
            context.pass_revised(newest);
            context.is_revising = true;
            context.pass_revised(time);
        }
        Ok(Disposition::Accepted)
    }

    fn release(
        &self,
        context: &mut Context,
        lags: &Lags,
        WaitingReading(timing, mut reading): WaitingReading,
    ) -> Result<()> {
        let table = self.stage.query.sources.first().map_or("", String::as_str);
        let values = self.remember(context, lags, TableRow { table, reading: &reading, time: timing.time })?;
        reading.fields.retain(|field| !self.names.contains(&field.name));
        reading.fields.extend(values);
        reading.fields.sort_by(|one, other| by_name(&one.name, &other.name));
        let input = TableRow { table, reading: &reading, time: timing.time };
        if !self.stage.is_last() {
            context.pass_reading(timing, reading, table);
        } else if passes(&self.stage.query.filter, input) {
            self.emit(context, input, timing)?;
        }
        Ok(())
    }
}

impl Operator for Select {
    fn on_reading(&self, context: &mut Context, element: &Element) -> Result<Disposition> {
        let (input, timing) = (element.row(), element.sample.timing);
        let Some(lags) = &self.stage.query.lags else {
            return self.emit(context, input, timing).map(|()| Disposition::Accepted);
        };
        if input.time < context.highest()
            && let Some(newest) = self.newest(context, lags, input)?.filter(|newest| input.time < *newest)
        {
            return self.take_late(context, lags, element, newest);
        }
        let key = RowKind::Unordered.prefix(context).number(input.time.0).text(&input.reading.device);
        let mut waiting = context.state().lease_or(&key, Unordered::default)?;
        waiting.0.push(WaitingReading(timing, input.reading.clone()));
        context.state().release(waiting)?;
        if context.timer(RELEASE).and_then(Due::event_time).is_none_or(|first| input.time < first) {
            context.set_timer(RELEASE, Some(Due::Either(input.time)));
        }
        Ok(Disposition::Accepted)
    }

    fn on_timer(&self, context: &mut Context, _: &str, due: Due) -> Result<()> {
        let Some(lags) = &self.stage.query.lags else { return Ok(()) };
        let prefix = RowKind::Unordered.prefix(context);
        while let Some(key) = context.rows().first_from(&prefix, &prefix)? {
            let time = EventTime(key.after(&prefix).number()?);
            if Some(time) > due.event_time() {
                context.set_timer(RELEASE, Some(Due::Either(time)));
                break;
            }
            let waiting = context.state().lease_or(&key, Unordered::default)?;
            for reading in context.state().remove(waiting)?.0 {
                self.release(context, lags, reading)?;
            }
        }
        Ok(())
    }

    /// The next epoch's times can't be put in order with these.
    fn on_epoch_end(&self, context: &mut Context) -> Result<()> {
        let prefix = RowKind::Earlier.prefix(context);
        context.state().delete_range(&prefix, &prefix.end())
    }

    fn series_of(&self, input: TableRow) -> Vec<FieldName> {
        vec![self.stage.query.lags.as_ref().map(|lags| partition_of(lags, input)).unwrap_or_default().into()]
    }
}
