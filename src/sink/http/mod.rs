//! The `http` sink: one POST at a time, with a batch of records.
//!
//! A refused batch is halved until one record is left. The server may be refusing everything, though, as it does when
//! the URL is wrong. So a record is set aside only if the server has lately taken another, the *witness*.

mod client;
mod influx;

use std::collections::VecDeque;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use client::{Client, Reply};
use hyper::StatusCode;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Common;
use super::batch::{self, Batcher, Next};
use crate::gateway::{Parcel, Report};
use crate::plan::{BodyFormat, HttpSink};
use crate::task::Retry;

/// The gateway says nothing if it has no witness.
const WITNESS_WITHIN: Duration = Duration::from_millis(200);
/// They are in many requests, and a server's complaint would be hard to read without them.
const COMMON_WORDS: [&str; 6] = ["write", "bucket", "precision", "json", "application", "token"];
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

pub(super) struct Poster {
    common: Common,
    settings: HttpSink,
    retry: Retry,
    client: Client,
    batcher: Batcher,
    queue: VecDeque<(Parcel, Instant)>,
    last_taken: Option<Parcel>,
    is_failing: bool,
    secrets: Vec<String>,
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
        Poster {
            secrets: possible_secrets(&settings),
            common,
            settings,
            retry,
            client,
            batcher,
            queue,
            last_taken: None,
            is_failing: true,
        }
    }

    pub async fn run(mut self) {
        self.common.report(Report::Connected(true)).await;
        while let Some(count) = self.next_batch().await {
            let batch: Vec<Parcel> = self.queue.iter().take(count).map(|(parcel, _)| parcel.clone()).collect();
            match self.post(&batch).await {
                Outcome::Taken(reply) => self.settle(batch, reply).await,
                Outcome::Refused(_) if count > 1 => self.batcher.shrink(count),
                Outcome::Refused(reason) => self.judge(batch, reason).await,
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
        let text = self.secrets.iter().fold(text, |text, secret| text.replace(secret, "…"));
        let start: String = text.trim().chars().take(200).map(|own| if own.is_control() { ' ' } else { own }).collect();
        if start.is_empty() { start } else { format!(" ({start})") }
    }

    fn note_working(&mut self) {
        if std::mem::take(&mut self.is_failing) {
            self.retry.connected(format_args!("delivers to {}", self.settings.remote));
        }
        self.retry.made_progress();
    }

    async fn settle(&mut self, mut batch: Vec<Parcel>, reply: Reply) {
        self.note_working();
        self.batcher.note_taken();
        self.queue.drain(..batch.len());
        match (&self.settings.reply_to, &batch[..]) {
            (Some(_), [only]) => {
                self.common.report(Report::Replied { sequence: only.sequence, body: message(only, reply) }).await
            }
            _ => self.common.report_delivered(batch.iter()).await,
        }
        self.last_taken = batch.pop();
    }

    /// A later record, which goes out of its turn and again in order.
    async fn ask_for_witness(&mut self) -> Option<Parcel> {
        self.common.report(Report::WantsWitness).await;
        loop {
            let mut parcels = tokio::time::timeout(WITNESS_WITHIN, self.common.parcels.recv()).await.ok()??;
            let witness = parcels.extract_if(.., |parcel| parcel.ahead).next();
            self.enqueue(parcels);
            if witness.is_some() {
                return witness;
            }
        }
    }

    /// The record at the front has been refused by itself.
    async fn judge(&mut self, suspect: Vec<Parcel>, reason: String) {
        // A repeat is harmless, though a server may refuse it for being one.
        let is_repeat = self.last_taken.is_some();
        let witness = if is_repeat { self.last_taken.take() } else { self.ask_for_witness().await };
        let outcome =
            if witness.is_some() { self.post(witness.as_slice()).await } else { Outcome::Refused(String::new()) };
        match outcome {
            Outcome::Taken(_) => self.last_taken = witness,
            Outcome::Refused(_) if is_repeat => return,
            Outcome::Refused(_) => {
                return self.wait_out(format!("is paused, since it gets no record taken: {reason}"), None).await;
            }
            Outcome::Failed(failure, wait) => return self.wait_out(failure, wait).await,
        }
        // The server may have been refusing everything until just now.
        match self.post(&suspect).await {
            Outcome::Taken(reply) => self.settle(suspect, reply).await,
            Outcome::Failed(failure, wait) => self.wait_out(failure, wait).await,
            Outcome::Refused(reason) => {
                self.note_working();
                if let Some((Parcel { sequence, ahead: false, .. }, _)) = self.queue.pop_front() {
                    self.common.report(Report::Refused { sequence, reason }).await;
                }
            }
        }
    }

    async fn wait_out(&mut self, failure: String, wait: Option<Duration>) {
        let earliest = Instant::now() + wait.unwrap_or_default().min(LONGEST_RETRY_AFTER);
        self.is_failing = true;
        self.retry.failed(format!("{failure}. Its records wait in the outbox")).await;
        tokio::time::sleep_until(earliest).await;
    }
}

/// Every word of the path, the query and the headers, also as the server decodes them. The longest come first.
fn possible_secrets(settings: &HttpSink) -> Vec<String> {
    let sent = settings.headers.iter().map(|(_, value)| &value.0).chain([&settings.path.0]);
    let spellings = sent.flat_map(|text| {
        let login =
            text.strip_prefix("Basic ").and_then(|login| BASE64_STANDARD.decode(login).ok()).unwrap_or_default();
        [text.clone(), percent_decode_str(text).decode_utf8_lossy().into(), String::from_utf8_lossy(&login).into()]
    });
    let spellings = Vec::from_iter(spellings);
    let parts = spellings.iter().flat_map(|text| {
        text.split(['/', '?', '&', '=', ' ', ':', ';']).chain(text.split(|own: char| !own.is_alphanumeric()))
    });
    let mut secrets =
        Vec::from_iter(parts.filter(|word| word.len() > 3 && !COMMON_WORDS.contains(word)).map(String::from));
    secrets.sort_unstable_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets
}

/// What a script gets for a reply.
fn message(request: &Parcel, reply: Reply) -> Value {
    let parsed =
        |bytes: &[u8]| serde_json::from_slice(bytes).unwrap_or_else(|_| Value::from(String::from_utf8_lossy(bytes)));
    let mut message = json!({ "status": reply.status.as_u16() });
    (message["reply"], message["record"]) = (reply.body.as_deref().map_or(Value::Null, parsed), parsed(&request.json));
    message
}
