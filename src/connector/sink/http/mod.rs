//! The `http` sink: one POST at a time, with a record or a batch.

mod client;
mod quote;
mod settings;

use std::sync::Arc;

use client::{HttpClient, HttpResponse, Post, ResponseBody};
use quote::Quoter;
use serde_json::{Value, json};
use settings::SecretPath;

use super::compose::{Composer, Format, Packet};
use super::driver::{Answer, Cause, Failure, Terms};
use super::names;
use super::requests::Protocol;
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
        self.packets(records)
    }
}

impl RequestComposer {
    fn packets(&self, records: &[&OutboundRecord]) -> Result<Vec<Packet>, String> {
        let Requests { path, format, is_batch } = &self.requests;
        let (Some(first), Some(payload)) = (records.first(), format.encode(records, *is_batch)?) else {
            return Ok(Vec::new());
        };
        Ok(vec![Packet { address: names::url_path(&path.0, &self.gateway, first)?, payload, retain: false }])
    }
}

struct Poster {
    settings: HttpSink,
    composer: RequestComposer,
    quoter: Quoter,
    uplink: Uplink,
}

impl Poster {
    fn new(settings: HttpSink, gateway: &str) -> Poster {
        Poster {
            composer: RequestComposer { requests: settings.requests.clone(), gateway: gateway.into() },
            quoter: Quoter::new(&settings),
            uplink: Uplink::new(Proxy::for_server(&settings.remote), settings.sending.drops_stale()),

            settings,
        }
    }

    fn unreachable(&self, cause: Cause, error: String) -> Failure {
        Failure::new(cause, format!("can't reach {}: {error}", self.settings.remote))
    }

    /// The error says why the sink must try again later.
    fn answer(&self, record: Option<&Publication>, reply: &HttpResponse) -> Result<Answer, String> {
        let server = &self.settings.remote;
        if reply.status.is_success() {
            return match (record, &reply.body) {
                (Some(_), ResponseBody::Cut) => Err(format!("got only a part of a reply from {server}")),
                (record, _) => Ok(Answer::Taken(record.map(|record| reply_message(record, reply)))),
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

impl Protocol for Poster {
    type Session = HttpClient;
    /// With the record that a `reply_to` script is told of.
    type Request = (Post, Option<Arc<Publication>>);

    async fn connect(&self) -> Result<(HttpClient, Terms), Failure> {
        let HttpSink { remote, timeout, .. } = &self.settings;
        let mut client = HttpClient::new(remote.clone(), self.uplink.clone());
        client.connect().await.map_err(|error| self.unreachable(Cause::Other, error))?;
        Ok((
            client,
            Terms {
                description: format!("delivers to {remote}"),
                window: 1,
                is_greeted: false,
                timeout: Some(*timeout),
            },
        ))
    }

    fn go_together(&self, one: &OutboundRecord, other: &OutboundRecord) -> bool {
        self.composer.go_together(one, other)
    }

    fn compose(&self, records: &[&OutboundRecord]) -> Result<Option<(Self::Request, usize)>, String> {
        let Some(mut packet) = self.composer.packets(records)?.pop() else { return Ok(None) };
        if self.settings.gzip {
            packet.payload.compress()?;
        }
        let bytes = packet.payload.bytes.len() + OVERHEAD;
        let post = client::request(&self.settings, &self.uplink, packet)
            .map_err(|error| format!("no request can be made of it: {error}"))?;
        let record =
            records.first().filter(|_| self.settings.reply_to.is_some()).map(|outbound| outbound.publication.clone());
        Ok(Some(((post, record), bytes)))
    }

    async fn send(
        &self,
        client: &mut HttpClient,
        (post, record): Self::Request,
        extra: Span,
    ) -> Result<Answer, Failure> {
        // Anything on the way may have closed the connection, so that says nothing of the records, but a smaller batch
        // may pass.
        let reply = client
            .post(post, self.settings.timeout + extra)
            .await
            .map_err(|error| self.unreachable(Cause::Silence, error))?;
        let failure = |description| Failure { cause: Cause::Other, description, retry_after: reply.retry_after };
        self.answer(record.as_deref(), &reply).map_err(failure)
    }
}
