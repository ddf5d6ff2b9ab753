//! The `http` sink: one POST at a time, with a batch of records.
//!
//! A refused batch is halved until one record is left. The server may be refusing everything, though, as it does when
//! the URL is wrong. So a record is set aside only if the server has lately taken another, the *witness*.

mod client;
mod influx;

use std::collections::VecDeque;
use std::time::Duration;

use client::{Client, Reply};
use hyper::StatusCode;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Common;
use super::batch::{self, Batcher, Next};
use crate::daemon::Retry;
use crate::gateway::{Parcel, Report};
use crate::plan::{BodyFormat, HttpSink};

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

pub(super) struct Poster {
    common: Common,
    settings: HttpSink,
    retry: Retry,
    client: Client,
    batcher: Batcher,
    queue: VecDeque<(Parcel, Instant)>,
    last_delivered: Option<Parcel>,
    is_failing: bool,
}

enum Outcome {
    Taken(Reply),
    /// For what is in it.
    Refused(String),
    /// It is to be sent again, and no sooner than the server says.
    Failed(String, Option<Duration>),
}

impl Poster {
    pub fn new(common: Common, settings: HttpSink) -> Poster {
        let (retry, batcher, (client, queue)) = (common.retry(30), Batcher::new(settings.batching), Default::default());
        Poster { common, settings, retry, client, batcher, queue, last_delivered: None, is_failing: true }
    }

    pub async fn run(mut self) {
        self.common.report(Report::Connected(true)).await;
        while let Some(count) = self.next_batch().await {
            let batch: Vec<Parcel> = self.queue.iter().take(count).map(|(parcel, _)| parcel.clone()).collect();
            match self.post(&batch).await {
                Outcome::Taken(reply) => self.settle(batch, reply).await,
                Outcome::Refused(_) if count > 1 => self.batcher.shrink(count),
                Outcome::Refused(reason) => self.judge(reason).await,
                Outcome::Failed(failure, wait) => self.wait_out(failure, wait).await,
            }
        }
    }

    /// How many records to send. Absent when the daemon stops.
    async fn next_batch(&mut self) -> Option<usize> {
        loop {
            while let Ok(parcels) = self.common.parcels.try_recv() {
                self.enqueue(parcels);
            }
            match self.batcher.next(self.queue.iter().map(|(parcel, since)| (parcel, *since)), usize::MAX) {
                Next::Send(count) => return Some(count),
                Next::Wait(due) => tokio::select! {
                    parcels = self.common.parcels.recv() => self.enqueue(parcels?),
                    () = batch::until(due) => {}
                },
            }
        }
    }

    fn enqueue(&mut self, parcels: Vec<Parcel>) {
        // An event that is ahead of its turn comes again, and must not be answered twice.
        let parcels = parcels.into_iter().filter(|parcel| !parcel.ahead || self.settings.reply_to.is_none());
        self.queue.extend(parcels.map(|parcel| (parcel, Instant::now())));
    }

    fn body(&self, batch: &[Parcel]) -> Vec<u8> {
        match (self.settings.body, batch) {
            (BodyFormat::Json, [only]) if self.settings.reply_to.is_some() => only.json.to_vec(),
            (BodyFormat::Json, _) => batch::json_array(batch.iter()),
            (BodyFormat::Influx, _) => {
                let mut lines = String::new();
                batch.iter().for_each(|parcel| influx::write(parcel, &self.settings.tags, &mut lines));
                lines.into()
            }
        }
    }

    async fn post(&mut self, batch: &[Parcel]) -> Outcome {
        let (body, server) = (self.body(batch), &self.settings.remote);
        let reply = match self.client.post(&self.settings, &body).await {
            Ok(reply) if reply.status.is_success() => return Outcome::Taken(reply),
            Ok(reply) => reply,
            Err(error) => return Outcome::Failed(format!("can't reach {server}: {error}"), None),
        };
        let said = format!("{server} said {}{}", reply.status, self.quote(&reply));
        let advice = match reply.status.as_u16() {
            400 | 409 | 413 | 422 => return Outcome::Refused(said),
            408 | 429 | 500.. => return Outcome::Failed(format!("waits: {said}"), reply.retry_after),
            401 | 403 | 407 => "check its credentials",
            300..400 => "redirects are not followed, so give the final address as `url`",
            _ => "check its `url` and `format`",
        };
        Outcome::Failed(format!("is paused: {said}; {advice}"), reply.retry_after)
    }

    /// The start of what the server says. It may repeat what it was sent, so anything like a secret is taken out.
    fn quote(&self, reply: &Reply) -> String {
        if [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&reply.status) {
            return String::new();
        }
        let text = String::from_utf8_lossy(reply.body.as_deref().unwrap_or_default()).into_owned();
        let (path, query) = self.settings.path.0.split_once('?').unwrap_or((&self.settings.path.0, ""));
        let in_url = path
            .split('/')
            .filter(|part| part.len() > 7)
            .chain(query.split('&').filter_map(|pair| Some(pair.split_once('=')?.1)));
        let in_headers = self.settings.headers.iter().filter_map(|(_, value)| value.0.split(' ').next_back());
        let text = in_url
            .chain(in_headers)
            .filter(|secret| secret.len() > 3)
            .fold(text, |text, secret| text.replace(secret, "…"));
        let start: String = text.trim().chars().take(200).map(|own| if own.is_control() { ' ' } else { own }).collect();
        if start.is_empty() { start } else { format!(" ({start})") }
    }

    async fn settle(&mut self, mut batch: Vec<Parcel>, reply: Reply) {
        if std::mem::take(&mut self.is_failing) {
            self.retry.connected(format_args!("delivers to {}", self.settings.remote));
        }
        self.retry.made_progress();
        self.batcher.note_taken();
        self.queue.drain(..batch.len());
        match (&self.settings.reply_to, &batch[..]) {
            (Some(_), [only]) => {
                self.common.report(Report::Replied { sequence: only.sequence, body: message(only, reply) }).await
            }
            _ => self.common.report_delivered(batch.iter()).await,
        }
        self.last_delivered = batch.pop();
    }

    /// The record at the front has been refused by itself.
    async fn judge(&mut self, reason: String) {
        // A repeat is harmless. Without one, a record goes out of its turn: the newest, and again in order.
        let witness =
            self.last_delivered.as_ref().or(self.queue.iter().skip(1).next_back().map(|(parcel, _)| parcel)).cloned();
        let outcome = match &witness {
            Some(witness) => self.post(std::slice::from_ref(witness)).await,
            None => Outcome::Refused(String::new()),
        };
        match outcome {
            Outcome::Taken(_) => {
                if let Some((Parcel { sequence, ahead: false, .. }, _)) = self.queue.pop_front() {
                    self.common.report(Report::Refused { sequence, reason }).await;
                }
            }
            Outcome::Refused(_) => {
                // A server may refuse a repeat for being one.
                if self.last_delivered.take().is_none() {
                    self.wait_out(format!("is paused, since it gets no record taken: {reason}"), None).await;
                }
            }
            Outcome::Failed(failure, wait) => self.wait_out(failure, wait).await,
        }
    }

    async fn wait_out(&mut self, failure: String, wait: Option<Duration>) {
        let earliest = Instant::now() + wait.unwrap_or_default().min(LONGEST_RETRY_AFTER);
        self.is_failing = true;
        self.retry.failed(format!("{failure}. Its records wait in the outbox")).await;
        tokio::time::sleep_until(earliest).await;
    }
}

/// What a script gets for a reply.
fn message(request: &Parcel, reply: Reply) -> Value {
    let parsed =
        |bytes: &[u8]| serde_json::from_slice(bytes).unwrap_or_else(|_| Value::from(String::from_utf8_lossy(bytes)));
    let mut message = json!({ "status": reply.status.as_u16() });
    (message["reply"], message["record"]) = (reply.body.as_deref().map_or(Value::Null, parsed), parsed(&request.json));
    message
}
