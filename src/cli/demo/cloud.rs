//! The demo's upstream: an HTTP server that goes away for a while, and then checks that it has missed nothing.

use std::convert::Infallible;
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use hashbrown::HashMap;
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::time::Instant;

use super::{ROUND, narrate};
use crate::util::clock;

/// The seconds of each round in which the server refuses every request.
const OUTAGE: std::ops::Range<u64> = 50..70;
/// A device that is never silent, so that each of its windows begins where the last one ended.
const STEADY_DEVICE: &str = "boiler";

#[derive(Default)]
struct Received {
    /// The end of each window of the steady device, by the window's start.
    windows: HashMap<i64, i64>,
    is_away: bool,
    is_catching_up: bool,
}

impl Received {
    fn add(&mut self, records: &[Value]) {
        let windows = records.iter().filter(|record| record["type"] == "window" && record["key"] == STEADY_DEVICE);
        self.windows.extend(windows.filter_map(|record| record["start"].as_i64().zip(record["end"].as_i64())));
        let lag = self.windows.values().max().map(|end| clock::wall().0 - end);
        if self.is_catching_up && lag.is_some_and(|lag| lag < 10_000) {
            // No window follows the newest one, and that is not a gap.
            let gaps = self.windows.values().filter(|end| !self.windows.contains_key(*end)).count() - 1;
            narrate(format_args!(
                "The uplink has caught up. The cloud has {} windows of the {STEADY_DEVICE}, with {gaps} gaps.",
                self.windows.len()
            ));
            self.is_catching_up = false;
        }
    }
}

pub(super) async fn serve(listener: std::net::TcpListener) -> std::io::Result<Infallible> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let began = Instant::now();
    let received = Mutex::default();
    loop {
        let service = hyper::service::service_fn(|request| answer(request, began, &received));
        let socket = TokioIo::new(listener.accept().await?.0);
        _ = hyper::server::conn::http1::Builder::new().keep_alive(false).serve_connection(socket, service).await;
    }
}

async fn answer(
    request: Request<Incoming>,
    began: Instant,
    received: &Mutex<Received>,
) -> hyper::Result<Response<Empty<Bytes>>> {
    let body = request.into_body().collect().await?.to_bytes();
    let mut response = Response::default();
    let mut received = received.lock().unwrap_or_else(PoisonError::into_inner);
    let is_away = OUTAGE.contains(&(began.elapsed().as_secs() % ROUND));
    if is_away && !received.is_away {
        narrate("The uplink drops for 20 s. Its records wait in the outbox.");
    }
    received.is_away = is_away;
    if is_away {
        received.is_catching_up = true;
        *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    } else {
        received.add(&serde_json::from_slice::<Vec<Value>>(&body).unwrap_or_default());
    }
    Ok(response)
}
