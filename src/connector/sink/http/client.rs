//! POSTs to one server, over a connection that is kept between requests.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::HttpSink;
use crate::connector::sink::compose::Packet;
use crate::model::time::Span;
use crate::net::{self, Remote, Uplink};

/// Reading stops when a reply's body passes this size.
const MAX_REPLY_BYTES: usize = 1 << 20;

pub(super) type Post = Request<Full<Bytes>>;

pub(super) struct HttpResponse {
    pub status: StatusCode,
    pub retry_after: Option<Span>,
    pub body: ResponseBody,
}

pub(super) enum ResponseBody {
    Whole(Vec<u8>),
    TooLarge,
    /// The connection ended, or went silent, before the body did.
    Cut,
}

impl ResponseBody {
    pub fn bytes(&self) -> Option<&[u8]> {
        if let ResponseBody::Whole(bytes) = self { Some(bytes) } else { None }
    }
}

/// The `JoinSet` holds the task that drives the connection, and aborts the task when dropped.
type OpenConnection = (SendRequest<Full<Bytes>>, JoinSet<hyper::Result<()>>);

pub(super) struct HttpClient {
    remote: Remote,
    uplink: Uplink,
    connection: Option<OpenConnection>,
}

fn explain(error: hyper::Error) -> String {
    let cause = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref());
    cause.map_or_else(|| error.to_string(), net::explain)
}

pub(super) fn request(sink: &HttpSink, uplink: &Uplink, packet: Packet) -> Result<Post, hyper::http::Error> {
    let default_port = if sink.remote.tls.is_some() { ":443" } else { ":80" };
    let host = sink.remote.to_string();
    let host = host.strip_suffix(default_port).unwrap_or(&host);
    // Without TLS there is no tunnel, and the proxy reads the request.
    let proxy = uplink.proxy.as_ref().filter(|_| sink.remote.tls.is_none());
    let target = if proxy.is_some() { format!("http://{host}{}", packet.address) } else { packet.address };
    let mut request = Request::post(target)
        .header(header::HOST, host)
        .header(header::USER_AGENT, concat!("tidegate/", env!("CARGO_PKG_VERSION")))
        .header(header::CONTENT_TYPE, &*packet.payload.content_type);
    if let Some(authorization) = proxy.and_then(|proxy| proxy.authorization.as_ref()) {
        request = request.header(header::PROXY_AUTHORIZATION, authorization);
    }
    if sink.gzip {
        request = request.header(header::CONTENT_ENCODING, "gzip");
    }
    let mut request = request.body(Full::from(packet.payload.bytes))?;
    for (name, value) in &sink.headers {
        request.headers_mut().insert(HeaderName::try_from(name)?, HeaderValue::try_from(&value.0)?);
    }
    Ok(request)
}

/// Reads `Retry-After`, which is a number of seconds or a date.
fn retry_after(headers: &hyper::HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok().map(str::trim);
    if let Ok(seconds) = text(header::RETRY_AFTER)?.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    let retry_at = date(header::RETRY_AFTER)?;
    // The server's own date is preferred, since the gateway's clock may be wrong.
    let now = date(header::DATE).unwrap_or_else(SystemTime::now);
    retry_at.duration_since(now).ok()
}

async fn read_body(mut incoming: Incoming) -> ResponseBody {
    let mut body = Vec::new();
    while let Some(frame) = incoming.frame().await {
        let Ok(frame) = frame else { return ResponseBody::Cut };
        body.extend_from_slice(&frame.into_data().unwrap_or_default());
        if body.len() > MAX_REPLY_BYTES {
            return ResponseBody::TooLarge;
        }
    }
    ResponseBody::Whole(body)
}

impl HttpClient {
    pub fn new(remote: Remote, uplink: Uplink) -> HttpClient {
        HttpClient { remote, uplink, connection: None }
    }

    pub async fn connect(&mut self) -> Result<(), String> {
        let connection = self.uplink.connect(&self.remote).await.map_err(|error| net::explain(&error))?;
        let (sender, driver) = http1::handshake(TokioIo::new(connection)).await.map_err(explain)?;
        self.connection = Some((sender, JoinSet::from_iter([driver])));
        Ok(())
    }

    /// Gives up after `patience` without a sign of life. The connection is kept only if the whole reply has been read.
    pub async fn post(&mut self, request: Post, patience: Span) -> Result<HttpResponse, String> {
        let uplink = self.uplink.clone();
        let response = uplink.within(patience, self.send(request)).await.ok_or(net::NO_ANSWER)?;
        let (head, incoming) = response?.into_parts();
        let body = timeout(patience.to_duration(), read_body(incoming)).await.unwrap_or(ResponseBody::Cut);
        if body.bytes().is_none() {
            self.connection = None;
        }
        let retry_after = retry_after(&head.headers).map(|wait| Span(wait.as_millis().try_into().unwrap_or(i64::MAX)));
        Ok(HttpResponse { status: head.status, retry_after, body })
    }

    async fn send(&mut self, request: Post) -> Result<hyper::Response<Incoming>, String> {
        // A server may close a kept connection at any time, so only a failure on a new one counts.
        if let Ok(response) = self.send_once(request.clone()).await {
            return Ok(response);
        }
        self.connect().await?;
        self.send_once(request).await
    }

    async fn send_once(&mut self, request: Post) -> Result<hyper::Response<Incoming>, String> {
        let (sender, _) = self.connection.as_mut().ok_or("there is no connection")?;
        sender.ready().await.map_err(explain)?;
        sender.send_request(request).await.map_err(explain)
    }
}
