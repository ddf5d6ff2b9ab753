//! Finds the readings on each side of `--from` and `--to`. With those, a counter's rise or a held value is divided at
//! the edges, so the results of consecutive ranges add up.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{ControlFlow, Range};
use std::rc::Rc;

use super::readings::{Input, Readings};
use crate::cli::CliError;
use crate::engine::{HistoryQuery, Margins};
use crate::model::reading::FieldName;
use crate::model::time::{EventTime, Span};

/// The search starts this far from an edge, and goes `GROWTH` times as far in each round.
const FIRST_REACH: Span = Span::MINUTE;
const GROWTH: i64 = 8;
/// Up to this many devices are asked for one by one, which spares reading the others.
const FEW_DEVICES: usize = 16;

/// A source's index, a device, and a field.
type Series = (usize, String, FieldName);

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Before,
    After,
}

/// The readings on each side, in the order of their times.
#[derive(Default)]
pub(super) struct MarginReadings {
    pub before: Vec<Rc<Input>>,
    pub after: Vec<Rc<Input>>,
}

pub(super) fn find(
    readings: &Readings,
    history_query: &HistoryQuery,
    times: &Range<EventTime>,
) -> Result<MarginReadings, CliError> {
    let Margins { before, after, hold } = history_query.margins();
    let before = if times.start > EventTime::PLAUSIBLE.start { before } else { 0 };
    let after = if times.end < EventTime::PLAUSIBLE.end { after } else { 0 };
    if before + after == 0 {
        return Ok(MarginReadings::default());
    }
    let search = Search { readings, history_query };
    let mut series = BTreeSet::new();
    _ = readings.each(None, times.start - hold..times.end, |input| {
        series.extend(search.series_of(input));
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(MarginReadings {
        before: search.nearest(&series, Side::Before, times.start, before)?,
        after: search.nearest(&series, Side::After, times.end, after)?,
    })
}

struct Search<'a> {
    readings: &'a Readings<'a>,
    history_query: &'a HistoryQuery,
}

impl Search<'_> {
    fn series_of(&self, Input { source, reading, time, .. }: &Input) -> impl Iterator<Item = Series> {
        let fields = self.history_query.series_of(*source, reading, *time);
        fields.into_iter().map(|field| (*source, reading.device.clone(), field))
    }

    /// The `count` readings of each series that are nearest to an edge.
    fn nearest(
        &self,
        series: &BTreeSet<Series>,
        side: Side,
        edge: EventTime,
        count: usize,
    ) -> Result<Vec<Rc<Input>>, CliError> {
        let mut lacking =
            BTreeMap::from_iter(series.iter().filter(|_| count > 0).map(|series| (series.clone(), count)));
        let mut found = Vec::new();
        let (mut near, mut far) = (Span::ZERO, FIRST_REACH);
        while !lacking.is_empty() && near < EventTime::PLAUSIBLE.end - EventTime::PLAUSIBLE.start {
            let times = if side == Side::Before { edge - far..edge - near } else { edge + near..edge + far };
            for (series, inputs) in self.round(&lacking, side, times)? {
                lacking.entry(series).and_modify(|lacking| *lacking -= inputs.len());
                found.extend(inputs);
            }
            lacking.retain(|_, lacking| *lacking > 0);
            (near, far) = (far, far * GROWTH);
        }
        // A reading may have been found for several of its fields.
        let mut seen = BTreeSet::new();
        found.retain(|input| seen.insert(Rc::as_ptr(input)));
        found.sort_by_key(|input| input.time);
        Ok(found)
    }

    /// As many of the readings of these times as each series lacks.
    fn round(
        &self,
        lacking: &BTreeMap<Series, usize>,
        side: Side,
        times: Range<EventTime>,
    ) -> Result<BTreeMap<Series, VecDeque<Rc<Input>>>, CliError> {
        let mut devices = BTreeSet::from_iter(lacking.keys().map(|(_, device, _)| Some(device.as_str())));
        if devices.len() > FEW_DEVICES {
            devices = BTreeSet::from([None]);
        }
        let mut found = BTreeMap::<Series, VecDeque<Rc<Input>>>::new();
        for device in devices {
            _ = self.readings.each(device, times.clone(), |input| {
                let mut copy = None;
                for series in self.series_of(input) {
                    let Some(&room) = lacking.get(&series) else { continue };
                    let inputs = found.entry(series).or_default();
                    if side == Side::Before && inputs.len() == room {
                        inputs.pop_front();
                    }
                    if inputs.len() < room {
                        inputs.push_back(copy.get_or_insert_with(|| Rc::new(input.clone())).clone());
                    }
                }
                Ok(ControlFlow::Continue(()))
            })?;
        }
        Ok(found)
    }
}
