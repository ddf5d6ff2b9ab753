//! Lists devices from disk. A sorted list keeps only its top entries, so memory doesn't grow with the number of
//! devices.

use serde::{Deserialize, Serialize};

use crate::daemon::event_loop::{Answer, DaemonHandle};
use crate::engine::{DeviceView, TimeFrom};
use crate::storage::Key;

/// The longest sorted list.
pub(crate) const MAX_SORTED: u16 = 10_000;

/// Each but the first puts the worst devices first.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Order {
    #[default]
    Name,
    Skew,
    Drift,
    Heard,
    Held,
    Late,
    Outliers,
    Rejected,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Query {
    /// A part of the name, in either case.
    pub search: String,
    pub source: Option<String>,
    pub order: Order,
    /// The most devices to list. Without a limit, `order` is ignored and all devices are listed by source and name.
    pub limit: Option<u16>,
}

#[derive(Serialize)]
pub(crate) struct List {
    pub devices: Vec<DeviceView>,
    pub has_more: bool,
}

impl Order {
    fn badness(self, device: &DeviceView) -> i64 {
        match self {
            Order::Name => 0,
            Order::Skew if device.time_from == Some(TimeFrom::NeverSet) => i64::MAX,
            Order::Skew => device.skew_ms.map_or(-1, |skew| skew.abs().0),
            Order::Drift => device.drift_ppm.map_or(-1, |drift| drift.abs() as i64),
            Order::Heard => device.heard.0.saturating_neg(),
            Order::Held => device.held.cast_signed(),
            Order::Late => device.counters.late.into(),
            Order::Outliers => device.counters.outliers.into(),
            Order::Rejected => device.counters.rejected.into(),
        }
    }
}

pub(super) struct Scan<'a> {
    handle: &'a DaemonHandle,
    query: &'a Query,
    from: Option<Key>,
    is_done: bool,
}

impl<'a> Scan<'a> {
    pub fn new(handle: &'a DaemonHandle, query: &'a Query) -> Scan<'a> {
        Scan { handle, query, from: None, is_done: false }
    }

    pub async fn next(&mut self) -> Answer<Option<Vec<DeviceView>>> {
        if self.is_done {
            return Ok(None);
        }
        self.handle.yield_to_intake().await;
        let from = self.from.take();
        let search = self.query.search.trim().to_lowercase();
        let wanted_source = self.query.source.clone();
        let is_wanted = move |source: &str, name: &str| {
            wanted_source.as_ref().is_none_or(|wanted| wanted == source) && name.to_lowercase().contains(&search)
        };
        let page = self.handle.ask(|daemon| {
            let (engine, rows) = daemon.gateway.engine()?;
            engine.devices(rows, from, is_wanted)
        });
        let page = page.await?;
        self.is_done = page.next.is_none();
        self.from = page.next;
        Ok(Some(page.items))
    }
}

/// The first devices in the query's order, up to its limit.
pub(crate) async fn top(handle: &DaemonHandle, query: &Query) -> Answer<List> {
    let limit = usize::from(query.limit.unwrap_or(MAX_SORTED).min(MAX_SORTED));
    let order = query.order;
    let mut scan = Scan::new(handle, query);
    let mut list = List { devices: Vec::new(), has_more: false };
    while let Some(page) = scan.next().await? {
        for device in page {
            let index = list.devices.partition_point(|other| order.badness(other) >= order.badness(&device));
            list.devices.insert(index, device);
            if list.devices.len() > limit {
                list.has_more = true;
                list.devices.truncate(limit);
            }
        }
        // The scan is already in this order, so no later device could enter a full list.
        if list.has_more && order == Order::Name {
            break;
        }
    }
    Ok(list)
}

pub(crate) async fn named(handle: &DaemonHandle, name: String) -> Answer<Vec<DeviceView>> {
    handle.ask(move |daemon| daemon.gateway.engine().and_then(|(engine, rows)| engine.devices_named(rows, &name))).await
}
