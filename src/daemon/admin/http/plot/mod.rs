//! One series of the history, thinned for a plot or whole as CSV. It is read on a thread of its own, so it holds up no
//! reading.

mod points;
mod thin;

use std::collections::BTreeSet;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Body, Frame};
use points::{Point, Subject};
use serde_json::{Value, json};
use thin::Thinned;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc, oneshot};

use super::parameter;
use crate::daemon::admin::control::history::{IS_OFF, unreadable};
use crate::daemon::event_loop::{Answer, DaemonHandle};
use crate::model::time::EventTime;
use crate::storage::history::{Scan, Selection};
use crate::util::escape;

const MAX_NAMES: usize = 2000;
const CHUNK_BYTES: usize = 32 << 10;
const HUNG_UP: &str = "the browser has hung up";

/// Limits the plots that are read at once, since each takes a core and some memory.
static READERS: Semaphore = Semaphore::const_new(2);

pub(super) struct Plot {
    subject: Subject,
    scan: Scan,
    times: Range<EventTime>,
    /// Without a name, it is the first series that is met.
    series: Option<String>,
    _turn: SemaphorePermit<'static>,
}

/// The stretch that a request names, in milliseconds.
pub(super) fn times(query: &str) -> Option<Range<EventTime>> {
    let time = |name, default| parameter(query, name).map_or(Some(default), |text| text.parse().ok().map(EventTime));
    Some(time("from", EventTime::MIN)?..time("to", EventTime::MAX)?)
}

impl Plot {
    /// Absent unless the request names a device with its source, a group with its rule, or a query.
    pub async fn open(query: &str, handle: &DaemonHandle) -> Answer<Option<Plot>> {
        let [source, key, rule, series] = ["source", "key", "rule", "series"].map(|name| parameter(query, name));
        let Some(times) = times(query) else { return Ok(None) };
        let _turn = READERS.acquire().await.map_err(unreadable)?;
        let opened = handle.ask(move |daemon| {
            let gateway = &daemon.gateway;
            let (subject, selection) = match rule {
                Some(rule) => (
                    Subject::of_rule(gateway.plan(), &rule, &key.unwrap_or_default(), gateway.meter_changes()?),
                    Selection::default(),
                ),
                None => (
                    source.as_ref().and(key.as_ref()).map(|_| Subject::Device),
                    Selection { source, device: key, ..Selection::default() },
                ),
            };
            let Some(subject) = subject else { return Ok(Ok(None)) };
            if gateway.history_reach().is_none() {
                return Ok(Err(IS_OFF.into()));
            }
            let needed = times.start - subject.margin()..times.end + subject.margin();
            let scan = gateway.scan_history(Selection { times: needed, ..selection })?;
            Ok(Ok(Some(Plot { subject, scan, times, series, _turn })))
        });
        opened.await?
    }

    /// Calls `take` with each point of the series. Returns its name, and those of all series.
    fn read(
        self,
        is_wanted: impl Fn() -> bool,
        mut take: impl FnMut(Point) -> Answer<()>,
    ) -> Answer<(Option<String>, BTreeSet<String>)> {
        let Plot { subject, scan, times, mut series, _turn } = self;
        let mut names = BTreeSet::new();
        subject.read(scan, &mut |point| {
            let Some(point) = point else { return if is_wanted() { Ok(()) } else { Err(HUNG_UP.into()) } };
            if !times.contains(&point.time) {
                return Ok(());
            }
            if names.len() < MAX_NAMES && !names.contains(point.series) {
                names.insert(point.series.to_owned());
            }
            if series.get_or_insert_with(|| point.series.into()) == point.series { take(point) } else { Ok(()) }
        })?;
        Ok((series, names))
    }

    pub async fn thinned(self) -> Answer<Value> {
        let (sender, answer) = oneshot::channel();
        tokio::task::spawn_blocking(move || {
            let mut thinned = Thinned::new();
            let add = |point: Point| {
                thinned.add(point.epoch, point.time, point.value);
                Ok(())
            };
            let read = self.read(|| !sender.is_closed(), add);
            _ = sender.send(
                read.map(|(series, names)| json!({ "series": series, "names": names, "lines": thinned.lines() })),
            );
        });
        answer.await.map_err(unreadable)?
    }

    pub fn csv(self) -> Download {
        let (sender, chunks) = mpsc::channel(1);
        tokio::task::spawn_blocking(move || {
            let send = |csv: csv::Writer<Vec<u8>>| {
                sender.blocking_send(Ok(csv.into_inner().map_err(unreadable)?.into())).map_err(|_| HUNG_UP.to_owned())
            };
            let new = || csv::Writer::from_writer(Vec::new());
            let mut csv = new();
            _ = csv.write_record(["time", "series", "value", "epoch"]);
            let write = |Point { series, time, epoch, value }: Point| {
                let time = jiff::Timestamp::from_millisecond(time.0).map_err(unreadable)?;
                let row = [
                    format!("{time:.3}"),
                    escape::for_spreadsheet(series).into(),
                    value.to_string(),
                    epoch.to_string(),
                ];
                csv.write_record(row).map_err(unreadable)?;
                if csv.get_ref().len() < CHUNK_BYTES { Ok(()) } else { send(std::mem::replace(&mut csv, new())) }
            };
            if let Err(error) = self.read(|| !sender.is_closed(), write).and_then(|_| send(csv)) {
                _ = sender.blocking_send(Err(error));
            }
        });
        Download(chunks)
    }
}

/// An error breaks the connection, so that no one takes a part for the whole.
pub(super) struct Download(mpsc::Receiver<Answer<Bytes>>);

impl Body for Download {
    type Data = Bytes;
    type Error = String;

    fn poll_frame(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<Option<Answer<Frame<Bytes>>>> {
        self.0.poll_recv(task).map(|chunk| chunk.map(|chunk| chunk.map(Frame::data)))
    }
}
