//! The `http` sink: one POST at a time, with a record or a batch.

mod client;
mod quote;
mod settings;

use std::pin::Pin;
use std::sync::Arc;

use client::{HttpClient, HttpResponse, Post, ResponseBody};
use quote::Quoter;
use serde_json::{Value, json};
use settings::SecretPath;

use super::compose::{Composer, Format, Packet};
use super::driver::{Answer, Cause, Failure, Link, MessageId, Sent, Signal, Terms, Unsent};
use super::names;
use super::transport::Transport;
use crate::gateway::OutboundRecord;
use crate::model::record::Publication;
use crate::model::time::Span;
use crate::net::{Proxy, Uplink};

pub(super) use settings::HttpSink;

/// About the bytes of a request's headers.
const OVERHEAD: usize = 200;

/// Makes one request of a record or a batch.
#[derive(Clone, Debug, PartialEq)]
pub struct Requests {
    path: SecretPath,
    format: Format,
    is_batch: bool,
}

struct RequestComposer {
    requests: Requests,
    gateway: String,
}

impl Composer for RequestComposer {
    fn go_together(&self, one: &OutboundRecord, other: &OutboundRecord) -> bool {
        names::fills_alike(&self.requests.path.0, one, other)
    }

    fn compose(&mut self, records: &[&OutboundRecord]) -> Result<Vec<Packet>, String> {
        let Requests { path, format, is_batch } = &self.requests;
        let (Some(first), Some(payload)) = (records.first(), format.encode(records, *is_batch)?) else {
            return Ok(Vec::new());
        };
        Ok(vec![Packet { address: names::url_path(&path.0, &self.gateway, first)?, payload, retain: false }])
    }
}

/// A request, and the record that a `reply_to` script is told of with the reply.
struct Subject {
    id: MessageId,
    record: Option<Arc<Publication>>,
}

enum Outcome {
    Connected(Result<(), String>),
    Posted(Subject, Result<HttpResponse, String>),
}

type Work = Pin<Box<dyn Future<Output = (HttpClient, Outcome)> + Send>>;

struct Poster {
    settings: HttpSink,
    composer: RequestComposer,
    quoter: Quoter,
    uplink: Uplink,
    /// Absent while `work` has it, and after a failure.
    client: Option<HttpClient>,
    /// The request that starts next, and how long it may take.
    next: Option<(Subject, Post, Span)>,
    work: Option<Work>,
}

impl Poster {
    fn new(settings: HttpSink, gateway: &str) -> Poster {
        Poster {
            composer: RequestComposer { requests: settings.requests.clone(), gateway: gateway.into() },
            quoter: Quoter::new(&settings),
            uplink: Uplink::new(Proxy::for_server(&settings.remote), settings.sending.drops_stale()),
            client: None,
            next: None,
            work: None,
            settings,
        }
    }

    fn take_client(&mut self) -> HttpClient {
        self.client.take().unwrap_or_else(|| HttpClient::new(self.settings.remote.clone(), self.uplink.clone()))
    }

    fn signal(&self, outcome: Outcome) -> Signal {
        let server = &self.settings.remote;
        let unreachable = |cause, error| Signal::Failed(Failure::new(cause, format!("can't reach {server}: {error}")));
        match outcome {
            Outcome::Connected(Ok(())) => Signal::Connected(Terms {
                description: format!("delivers to {server}"),
                window: 1,
                is_greeted: false,
                timeout: Some(self.settings.timeout),
            }),
            Outcome::Connected(Err(error)) => unreachable(Cause::Other, error),
            // Anything on the way may have closed the connection, so that says nothing of the records, but a smaller batch may pass.
            Outcome::Posted(_, Err(error)) => unreachable(Cause::Silence, error),
            Outcome::Posted(subject, Ok(reply)) => match self.answer(&subject, &reply) {
                Ok(answer) => Signal::Answer(subject.id, answer),
                Err(description) => {
                    Signal::Failed(Failure { cause: Cause::Other, description, retry_after: reply.retry_after })
                }
            },
        }
    }

    /// The error says why the sink must try again later.
    fn answer(&self, subject: &Subject, reply: &HttpResponse) -> Result<Answer, String> {
        let server = &self.settings.remote;
        if reply.status.is_success() {
            return match (&subject.record, &reply.body) {
                (Some(_), ResponseBody::Cut) => Err(format!("got only a part of a reply from {server}")),
                (record, _) => Ok(Answer::Taken(record.as_ref().map(|record| reply_message(record, reply)))),
            };
        }
        let said = format!("{server} said {}{}", reply.status, self.quoter.quote(reply));
        let advice = match reply.status.as_u16() {
            400 | 409 | 413 | 422 => return Ok(Answer::Refused(said)),
            // Where the URL names the record's device, the server may lack only that one.
            404 if self.settings.requests.path.0.variables().any(|name| name != "gateway") => {
                return Ok(Answer::Refused(said));
            }
            429 => return Ok(Answer::Busy(said, reply.retry_after)),
            408 | 500.. => return Err(format!("waits: {said}")),
            401 | 403 | 407 => "check its credentials",
            300..400 => "redirects are not followed, so give the final address as `url`",
            _ => "check its `url` and `format`",
        };
        Err(format!("is paused: {said}; {advice}"))
    }
}

/// The message that the `reply_to` script gets. A body that isn't JSON is passed as text.
fn reply_message(request: &Publication, response: &HttpResponse) -> Value {
    let parse = |bytes| serde_json::from_slice(bytes).unwrap_or_else(|_| Value::from(String::from_utf8_lossy(bytes)));
    json!({ "status": response.status.as_u16(), "reply": response.body.bytes().map(parse), "record": request })
}

impl Link for Poster {
    fn connect(&mut self) {
        let mut client = self.take_client();
        self.work = Some(Box::pin(async move {
            let connected = client.connect().await;
            (client, Outcome::Connected(connected))
        }));
    }

    fn hang_up(&mut self) {
        self.client = None;
        self.next = None;
        self.work = None;
    }

    fn go_together(&self, one: &OutboundRecord, other: &OutboundRecord) -> bool {
        self.composer.go_together(one, other)
    }

    fn send(&mut self, id: MessageId, records: &[&OutboundRecord], max_bytes: usize) -> Result<Sent, Unsent> {
        let Some(mut packet) = self.composer.compose(records).map_err(Unsent::Impossible)?.pop() else {
            return Ok(Sent { bytes: 0, packets: 0 });
        };
        if self.settings.gzip {
            packet.payload.compress().map_err(Unsent::Impossible)?;
        }
        let bytes = packet.payload.bytes.len() + OVERHEAD;
        if bytes > max_bytes {
            return Err(Unsent::TooLarge { bytes, max_bytes });
        }
        let request = client::request(&self.settings, &self.uplink, packet)
            .map_err(|error| Unsent::Impossible(format!("no request can be made of it: {error}")))?;
        let record =
            records.first().filter(|_| self.settings.reply_to.is_some()).map(|outbound| outbound.publication.clone());
        self.next = Some((Subject { id, record }, request, self.settings.timeout));
        Ok(Sent { bytes, packets: 1 })
    }

    fn allow(&mut self, extra: Span) {
        if let Some((_, _, patience)) = &mut self.next {
            *patience = *patience + extra;
        }
    }
}

impl Transport for Poster {
    const MAX_WAIT: Span = Span::seconds(30);

    async fn exchange(&mut self, signals: &mut Vec<Signal>) {
        if let Some((subject, request, patience)) = self.next.take() {
            let mut client = self.take_client();
            self.work = Some(Box::pin(async move {
                let reply = client.post(request, patience).await;
                (client, Outcome::Posted(subject, reply))
            }));
        }
        let Some(work) = &mut self.work else { return std::future::pending().await };
        let (client, outcome) = work.await;
        self.work = None;
        self.client = Some(client);
        signals.push(self.signal(outcome));
    }
}
