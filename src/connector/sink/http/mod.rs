//! The `http` sink: one POST at a time, with a batch of records.
//!
//! A refused batch is halved until one record is left. But the server may be refusing everything, as it does when the
//! URL is wrong. So a record becomes a dead letter only if the server has just accepted another record, the *probe*.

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

/// How long to wait for a probe. The gateway doesn't answer if it has no record to offer.
const PROBE_TIMEOUT: Duration = Duration::from_millis(200);
/// Words that are never redacted. Many requests have them, and a server's error would be hard to read without them.
const COMMON_WORDS: [&str; 6] = ["write", "bucket", "precision", "json", "application", "token"];
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

pub(super) struct Poster {
    context: SinkContext,
    settings: HttpSink,
    retry: Retry,
    client: HttpClient,
    batcher: Batcher,
    queue: VecDeque<(OutboundRecord, Instant)>,
    last_accepted: Option<OutboundRecord>,
    is_failing: bool,
    secrets: Vec<String>,
}

enum PostOutcome {
    Accepted(HttpResponse),
    /// The server refused the request because of its content.
    Refused(String),
    /// The request must be sent again, no sooner than the server's `Retry-After`.
    Failed(String, Option<Duration>),
}

impl Poster {
    pub fn new(context: SinkContext, settings: HttpSink) -> Poster {
        Poster {
            secrets: possible_secrets(&settings),
            retry: context.retry(30),
            batcher: Batcher::new(settings.batching),
            context,
            settings,
            client: HttpClient::default(),
            queue: VecDeque::new(),
            last_accepted: None,
            is_failing: true,
        }
    }

    pub async fn run(mut self) {
        self.context.report(Report::Connected(true)).await;
        while let Some(count) = self.next_batch().await {
            let batch: Vec<OutboundRecord> =
                self.queue.iter().take(count).map(|(outbound, _)| outbound.clone()).collect();
            match self.post(&batch).await {
                PostOutcome::Accepted(reply) => self.settle(batch, reply).await,
                PostOutcome::Refused(_) if count > 1 => self.batcher.shrink(count),
                PostOutcome::Refused(reason) => self.handle_refused_record(batch, reason).await,
                PostOutcome::Failed(failure, wait) => self.back_off(failure, wait).await,
            }
        }
    }

    /// Waits until a batch is due, and returns its number of records. Returns `None` when the daemon stops.
    async fn next_batch(&mut self) -> Option<usize> {
        loop {
            while let Ok(records) = self.context.records.try_recv() {
                self.enqueue(records);
            }
            match self.batcher.next(self.queue.iter().map(|(outbound, queued_at)| (outbound, *queued_at)), usize::MAX) {
                Next::Send(count) => return Some(count),
                Next::Wait(due) => tokio::select! {
                    records = self.context.records.recv() => self.enqueue(records?),
                    () = batch::until(due) => {}
                },
            }
        }
    }

    fn enqueue(&mut self, records: Vec<OutboundRecord>) {
        // An event that was sent ahead of its turn comes again in order, and a `reply_to` script must not get two
        // replies.
        let records = records.into_iter().filter(|outbound| !outbound.ahead || self.settings.reply_to.is_none());
        self.queue.extend(records.map(|outbound| (outbound, Instant::now())));
    }

    fn body(&self, batch: &[OutboundRecord]) -> Vec<u8> {
        match (self.settings.body, batch) {
            (BodyFormat::Json, [only]) if self.settings.reply_to.is_some() => only.json.to_vec(),
            (BodyFormat::Json, _) => batch::json_array(batch.iter()),
            (BodyFormat::Influx, _) => {
                let mut lines = String::new();
                for outbound in batch {
                    influx::write(outbound, &self.settings.tags, &mut lines);
                }
                lines.into()
            }
        }
    }

    async fn post(&mut self, batch: &[OutboundRecord]) -> PostOutcome {
        let body = self.body(batch);
        let server = &self.settings.remote;
        let reply = match self.client.post(&self.settings, &body).await {
            Ok(reply) if reply.status.is_success() => return PostOutcome::Accepted(reply),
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

    /// The start of the response body, for the log. A server may echo the request, so possible secrets are redacted.
    fn quote(&self, reply: &HttpResponse) -> String {
        if [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&reply.status) {
            return String::new();
        }
        let mut text = String::from_utf8_lossy(reply.body.as_deref().unwrap_or_default()).into_owned();
        for secret in &self.secrets {
            text = text.replace(secret, "…");
        }
        let start: String = text
            .trim()
            .chars()
            .take(200)
            .map(|character| if character.is_control() { ' ' } else { character })
            .collect();
        if start.is_empty() { start } else { format!(" ({start})") }
    }

    fn mark_working(&mut self) {
        if self.is_failing {
            self.is_failing = false;
            self.retry.connected(format_args!("delivers to {}", self.settings.remote));
        }
        self.retry.made_progress();
    }

    async fn settle(&mut self, mut batch: Vec<OutboundRecord>, reply: HttpResponse) {
        self.mark_working();
        self.batcher.record_success();
        self.queue.drain(..batch.len());
        match (&self.settings.reply_to, &batch[..]) {
            (Some(_), [only]) => {
                self.context.report(Report::Replied { sequence: only.sequence, body: reply_message(only, reply) }).await
            }
            _ => self.context.report_delivered(batch.iter()).await,
        }
        self.last_accepted = batch.pop();
    }

    /// Asks the gateway for a later record to use as a probe. That record is sent ahead of its turn, and again in
    /// order.
    async fn ask_for_probe(&mut self) -> Option<OutboundRecord> {
        self.context.report(Report::WantsProbe).await;
        loop {
            let mut records = tokio::time::timeout(PROBE_TIMEOUT, self.context.records.recv()).await.ok()??;
            let probe = records.extract_if(.., |outbound| outbound.ahead).next();
            self.enqueue(records);
            if probe.is_some() {
                return probe;
            }
        }
    }

    /// Handles the first record in the queue after the server has refused it alone. The record becomes a dead letter if
    /// the server accepts a probe and then refuses the record again.
    async fn handle_refused_record(&mut self, suspect: Vec<OutboundRecord>, reason: String) {
        // Repeating an accepted record is harmless, though a server may refuse it as a duplicate.
        let is_repeat = self.last_accepted.is_some();
        let probe = if is_repeat { self.last_accepted.take() } else { self.ask_for_probe().await };
        let outcome =
            if probe.is_some() { self.post(probe.as_slice()).await } else { PostOutcome::Refused(String::new()) };
        match outcome {
            PostOutcome::Accepted(_) => self.last_accepted = probe,
            PostOutcome::Refused(_) if is_repeat => return,
            PostOutcome::Refused(_) => {
                return self.back_off(format!("is paused, since it gets no record taken: {reason}"), None).await;
            }
            PostOutcome::Failed(failure, wait) => return self.back_off(failure, wait).await,
        }
        // The server may have been refusing everything until just now.
        match self.post(&suspect).await {
            PostOutcome::Accepted(reply) => self.settle(suspect, reply).await,
            PostOutcome::Failed(failure, wait) => self.back_off(failure, wait).await,
            PostOutcome::Refused(reason) => {
                self.mark_working();
                if let Some((OutboundRecord { sequence, ahead: false, .. }, _)) = self.queue.pop_front() {
                    self.context.report(Report::Refused { sequence, reason }).await;
                }
            }
        }
    }

    async fn back_off(&mut self, failure: String, wait: Option<Duration>) {
        let earliest = Instant::now() + wait.unwrap_or_default().min(MAX_RETRY_AFTER);
        self.is_failing = true;
        self.retry.failed(format!("{failure}. Its records wait in the outbox")).await;
        tokio::time::sleep_until(earliest).await;
    }
}

/// Every word of the path, the query and the headers, both as sent and as the server decodes it. The longest come
/// first.
fn possible_secrets(settings: &HttpSink) -> Vec<String> {
    let sent = settings.headers.iter().map(|(_, value)| &value.0).chain([&settings.path.0]);
    let mut secrets = Vec::new();
    for text in sent {
        let login =
            text.strip_prefix("Basic ").and_then(|login| BASE64_STANDARD.decode(login).ok()).unwrap_or_default();
        let decoded = percent_decode_str(text).decode_utf8_lossy();
        for spelling in [text.as_str(), &decoded, &String::from_utf8_lossy(&login)] {
            let parts = spelling.split(['/', '?', '&', '=', ' ', ':', ';']);
            let words = spelling.split(|character: char| !character.is_alphanumeric());
            for word in parts.chain(words) {
                if word.len() > 3 && !COMMON_WORDS.contains(&word) {
                    secrets.push(String::from(word));
                }
            }
        }
    }
    secrets.sort_unstable_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets
}

/// The message that the `reply_to` script gets. A body that isn't JSON is passed as text.
fn reply_message(request: &OutboundRecord, response: HttpResponse) -> Value {
    let reply = response
        .body
        .map(|bytes| serde_json::from_slice(&bytes).unwrap_or_else(|_| Value::from(String::from_utf8_lossy(&bytes))));
    json!({ "status": response.status.as_u16(), "reply": reply, "record": request.publication })
}
