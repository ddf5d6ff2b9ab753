//! What the page asks for, below `/api/`.

use std::collections::BTreeMap;

use clap::ValueEnum;
use http_body_util::Either;
use hyper::StatusCode;
use serde_json::json;

use super::plot::{self, Plot};
use super::{Document, json, parameter, text};
use crate::daemon::admin::control::devices::{self, Order, Query};
use crate::daemon::event_loop::tap::{Filter, marks};
use crate::daemon::event_loop::{Answer, DaemonHandle};
use crate::engine::{Engine, Page, Place};
use crate::storage::{self, Key, Rows};

const MAX_DEVICES: u16 = 500;
const MAX_PLACES: usize = 200;
const MAX_MARKS: usize = 1000;

pub(super) async fn route(name: &str, query: &str, handle: &DaemonHandle) -> Answer<Document> {
    match name {
        "status" => json(handle.ask(|daemon| Ok(daemon.status())).await?),
        "devices" => list_devices(query, handle).await,
        "device" => show_device(query, handle).await,
        "recent" => {
            let recent =
                handle.ask(|daemon| Ok(["event", "rejected"].map(|kind| daemon.tap.recent(kind, &Filter::default()))));
            let [events, rejections] = recent.await?;
            json(BTreeMap::from([("events", events), ("rejections", rejections)]))
        }
        "alarms" => list_places(Engine::raised_alarms, handle).await,
        "groups" => list_places(Engine::groups, handle).await,
        "events" => list_marks(query, handle).await,
        "history" | "history.csv" => match Plot::open(query, handle).await? {
            None => Ok(text(
                StatusCode::BAD_REQUEST,
                "name a device by `source` and `key`, a group by `rule` and `key`, or a query by `rule`; `from` and `to` are milliseconds",
            )),
            Some(plot) if name == "history" => json(plot.thinned().await?),
            Some(plot) => Ok(Document(StatusCode::OK, "text/csv; charset=utf-8", Either::Right(plot.csv()))),
        },
        _ => Ok(text(StatusCode::NOT_FOUND, "there is no such page")),
    }
}

async fn list_devices(query: &str, handle: &DaemonHandle) -> Answer<Document> {
    let order = parameter(query, "sort").map_or(Ok(Order::Name), |name| Order::from_str(&name, true));
    let limit = parameter(query, "limit").map_or(Ok(50), |limit| limit.parse::<u16>());
    let (Ok(order), Ok(limit @ ..=MAX_DEVICES)) = (order, limit) else {
        let advice = format!("`sort` is as for `tidegate devices`, and `limit` is {MAX_DEVICES} at most");
        return Ok(text(StatusCode::BAD_REQUEST, advice));
    };
    let search = parameter(query, "search").unwrap_or_default();
    let source = parameter(query, "source");
    json(devices::top(handle, &Query { search, source, order, limit: Some(limit) }).await?)
}

async fn show_device(query: &str, handle: &DaemonHandle) -> Answer<Document> {
    let found = devices::named(handle, parameter(query, "name").unwrap_or_default()).await?;
    let wanted_source = parameter(query, "source");
    match found.into_iter().find(|device| wanted_source.as_ref().is_none_or(|source| *source == device.source)) {
        Some(device) => json(json!({ "device": device })),
        None => Ok(text(StatusCode::NOT_FOUND, "there is no device with this `name`")),
    }
}

type ListPlaces = fn(&Engine, &dyn Rows, Option<Key>) -> storage::Result<Page<Place>>;

async fn list_places(list: ListPlaces, handle: &DaemonHandle) -> Answer<Document> {
    let mut places = Vec::new();
    let mut from = None;
    loop {
        let page =
            handle.ask(move |daemon| daemon.gateway.engine().and_then(|(engine, rows)| list(engine, rows, from)));
        let page = page.await?;
        places.extend(page.items);
        from = page.next;
        let has_more = places.len() > MAX_PLACES;
        if has_more || from.is_none() {
            places.truncate(MAX_PLACES);
            return json(json!({ "items": places, "has_more": has_more }));
        }
        handle.yield_to_intake().await;
    }
}

/// The latest events of a device or a group. For a query, those of the functions that take its rows.
async fn list_marks(query: &str, handle: &DaemonHandle) -> Answer<Document> {
    let Some(times) = plot::times(query) else {
        return Ok(text(StatusCode::BAD_REQUEST, "`from` and `to` are milliseconds"));
    };
    let [source, key, rule] = ["source", "key", "rule"].map(|name| parameter(query, name));
    let asked = handle.ask(move |daemon| {
        let followers = daemon.gateway.plan().rules.iter().filter(|own| own.from.is_some() && own.from == rule);
        Ok((daemon.tap.marks_dir(), Vec::from_iter(followers.map(|own| own.name.clone()))))
    });
    let (dir, followers) = asked.await?;
    let all = tokio::task::spawn_blocking(move || dir.map(|dir| marks::read(&dir, times)).unwrap_or_default());
    let is_wanted = |mark: &marks::Mark| match &key {
        Some(key) => mark.key == *key && mark.source == source,
        None => followers.contains(&mark.rule),
    };
    let all = all.await.map_err(|error| error.to_string())?;
    json(Vec::from_iter(all.into_iter().rev().filter(is_wanted).take(MAX_MARKS)))
}
