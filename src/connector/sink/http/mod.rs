//! The `http` sink: one POST at a time, with a batch of records.
//!
//! A refused batch is halved until one record is left. The server may be refusing everything, though, as it does when
//! the URL is wrong. So a record is set aside only if the server has lately taken another, the *witness*.

mod client;
mod settings;

use std::collections::VecDeque;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use client::{HttpClient, HttpResponse};
use hyper::StatusCode;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use settings::BodyFormat;
use tokio::time::Instant;

use super::SinkContext;
use super::batch::{self, Batcher, Next};
use super::encode::influx;
use crate::connector::task::Retry;
use crate::gateway::{OutboundRecord, Report};

pub(super) use settings::HttpSink;

/// The gateway says nothing if it has no witness.
const PROBE_WITHIN: Duration = Duration::from_millis(200);
/// They are in many requests, and a server's complaint would be hard to read without them.
const COMMON_WORDS: [&str; 6] = ["write", "bucket", "precision", "json", "application", "token"];
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

pub(super) struct Poster {
    context: SinkContext,
    settings: HttpSink,
    retry: Retry,
    client: HttpClient,
    batcher: Batcher,
    queue: VecDeque<(OutboundRecord, Instant)>,
    last_taken: Option<OutboundRecord>,
    is_failing: bool,
    secrets: Vec<String>,
}

enum PostOutcome {
    Taken(HttpResponse),
    /// For what is in it.
    Refused(String),
    /// It is to be sent again, and no sooner than the server says.
    Failed(String, Option<Duration>),
}

impl Poster {
    pub fn new(context: SinkContext, settings: HttpSink) -> Poster {
        let (retry, batcher, (client, queue)) =
            (context.retry(30), Batcher::new(settings.batching), Default::default());
        Poster {
            secrets: possible_secrets(&settings),
            context,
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
        self.context.report(Report::Connected(true)).await;
        while let Some(count) = self.next_batch().await {
            let batch: Vec<OutboundRecord> =
                self.queue.iter().take(count).map(|(outbound, _)| outbound.clone()).collect();
            match self.post(&batch).await {
                PostOutcome::Taken(reply) => self.settle(batch, reply).await,
                PostOutcome::Refused(_) if count > 1 => self.batcher.shrink(count),
                PostOutcome::Refused(reason) => self.judge(batch, reason).await,
                PostOutcome::Failed(failure, wait) => self.wait_out(failure, wait).await,
            }
        }
    }

    /// How many records to send. Absent when the daemon stops.
    async fn next_batch(&mut self) -> Option<usize> {
        loop {
            while let Ok(records) = self.context.records.try_recv() {
                self.enqueue(records);
            }
            match self.batcher.next(self.queue.iter().map(|(outbound, since)| (outbound, *since)), usize::MAX) {
                Next::Send(count) => return Some(count),
                Next::Wait(due) => tokio::select! {
                    records = self.context.records.recv() => self.enqueue(records?),
                    () = batch::until(due) => {}
                },
            }
        }
    }

    fn enqueue(&mut self, records: Vec<OutboundRecord>) {
        // An event that is ahead of its turn comes again, and must not be answered twice.
        let records = records.into_iter().filter(|outbound| !outbound.ahead || self.settings.reply_to.is_none());
        self.queue.extend(records.map(|outbound| (outbound, Instant::now())));
    }

    fn body(&self, batch: &[OutboundRecord]) -> Vec<u8> {
        match (self.settings.body, batch) {
            (BodyFormat::Json, [only]) if self.settings.reply_to.is_some() => only.json.to_vec(),
            (BodyFormat::Json, _) => batch::json_array(batch.iter()),
            (BodyFormat::Influx, _) => {
                let mut lines = String::new();
                batch.iter().for_each(|outbound| influx::write(outbound, &self.settings.tags, &mut lines));
                lines.into()
            }
        }
    }

    async fn post(&mut self, batch: &[OutboundRecord]) -> PostOutcome {
        let (body, server) = (self.body(batch), &self.settings.remote);
        let reply = match self.client.post(&self.settings, &body).await {
            Ok(reply) if reply.status.is_success() => return PostOutcome::Taken(reply),
            Ok(reply) => reply,
            Err(error) => return PostOutcome::Failed(format!("can't reach {server}: {error}"), None),
        };
        let said = format!("{server} said {}{}", reply.status, self.quote(&reply));
        let advice = match reply.status.as_u16() {
            400 | 409 | 413 | 422 => return PostOutcome::Refused(said),
            408 | 429 | 500.. => return PostOutcome::Failed(format!("waits: {said}"), reply.retry_after),
            401 | 403 | 407 => "check its credentials",
            300..400 => "redirects are not followed, so give the final address as `url`",
            _ => "check its `url` and `format`",
        };
        PostOutcome::Failed(format!("is paused: {said}; {advice}"), reply.retry_after)
    }

    /// The start of what the server says. It may repeat what it was sent, so anything like a secret is taken out.
    fn quote(&self, reply: &HttpResponse) -> String {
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

    async fn settle(&mut self, mut batch: Vec<OutboundRecord>, reply: HttpResponse) {
        self.note_working();
        self.batcher.note_taken();
        self.queue.drain(..batch.len());
        match (&self.settings.reply_to, &batch[..]) {
            (Some(_), [only]) => {
                self.context.report(Report::Replied { sequence: only.sequence, body: message(only, reply) }).await
            }
            _ => self.context.report_delivered(batch.iter()).await,
        }
        self.last_taken = batch.pop();
    }

    /// A later record, which goes out of its turn and again in order.
    async fn ask_for_probe(&mut self) -> Option<OutboundRecord> {
        self.context.report(Report::WantsProbe).await;
        loop {
            let mut records = tokio::time::timeout(PROBE_WITHIN, self.context.records.recv()).await.ok()??;
            let probe = records.extract_if(.., |outbound| outbound.ahead).next();
            self.enqueue(records);
            if probe.is_some() {
                return probe;
            }
        }
    }

    /// The record at the front has been refused by itself.
    async fn judge(&mut self, suspect: Vec<OutboundRecord>, reason: String) {
        // A repeat is harmless, though a server may refuse it for being one.
        let is_repeat = self.last_taken.is_some();
        let probe = if is_repeat { self.last_taken.take() } else { self.ask_for_probe().await };
        let outcome =
            if probe.is_some() { self.post(probe.as_slice()).await } else { PostOutcome::Refused(String::new()) };
        match outcome {
            PostOutcome::Taken(_) => self.last_taken = probe,
            PostOutcome::Refused(_) if is_repeat => return,
            PostOutcome::Refused(_) => {
                return self.wait_out(format!("is paused, since it gets no record taken: {reason}"), None).await;
            }
            PostOutcome::Failed(failure, wait) => return self.wait_out(failure, wait).await,
        }
        // The server may have been refusing everything until just now.
        match self.post(&suspect).await {
            PostOutcome::Taken(reply) => self.settle(suspect, reply).await,
            PostOutcome::Failed(failure, wait) => self.wait_out(failure, wait).await,
            PostOutcome::Refused(reason) => {
                self.note_working();
                if let Some((OutboundRecord { sequence, ahead: false, .. }, _)) = self.queue.pop_front() {
                    self.context.report(Report::Refused { sequence, reason }).await;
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

/// What a script gets for a reply. A body that is no JSON is text.
fn message(request: &OutboundRecord, response: HttpResponse) -> Value {
    let reply = response
        .body
        .map(|bytes| serde_json::from_slice(&bytes).unwrap_or_else(|_| Value::from(String::from_utf8_lossy(&bytes))));
    json!({ "status": response.status.as_u16(), "reply": reply, "record": request.publication })
}
