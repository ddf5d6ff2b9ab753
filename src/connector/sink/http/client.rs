//! POSTs to one URL, over a connection that is kept between requests.

use std::io::Write;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::HttpSink;
use super::settings::BodyFormat;
use crate::net;

/// Reading stops when a reply's body passes this size.
pub(super) const MAX_REPLY_BYTES: usize = 1 << 20;

pub(super) struct HttpResponse {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    /// `None` if the body is too large.
    pub body: Option<Vec<u8>>,
}

/// The `JoinSet` holds the task that drives the connection, and aborts the task when dropped.
type OpenConnection = (SendRequest<Full<Bytes>>, JoinSet<hyper::Result<()>>);

#[derive(Default)]
pub(super) struct HttpClient {
    connection: Option<OpenConnection>,
}

fn explain(error: hyper::Error) -> String {
    let cause = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref());
    cause.map_or_else(|| error.to_string(), net::explain)
}

fn request(sink: &HttpSink, body: &[u8]) -> Result<Request<Full<Bytes>>, Box<dyn std::error::Error>> {
    let default_port = if sink.remote.tls.is_some() { ":443" } else { ":80" };
    let host = sink.remote.to_string();
    let mut request = Request::post(&sink.path.0)
        .header(header::HOST, host.strip_suffix(default_port).unwrap_or(&host))
        .header(header::USER_AGENT, concat!("tidegate/", env!("CARGO_PKG_VERSION")))
        .header(
            header::CONTENT_TYPE,
            if sink.body == BodyFormat::Json { "application/json" } else { "text/plain; charset=utf-8" },
        );
    let body = if sink.gzip {
        request = request.header(header::CONTENT_ENCODING, "gzip");
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
        encoder.write_all(body)?;
        encoder.finish()?
    } else {
        body.into()
    };
    let mut request = request.body(Full::from(body))?;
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

impl HttpClient {
    pub async fn post(&mut self, sink: &HttpSink, body: &[u8]) -> Result<HttpResponse, String> {
        let request = request(sink, body).map_err(|_| "the request can't be made")?;
        let exchanged = timeout(sink.timeout.to_duration(), self.exchange(sink, request)).await;
        exchanged.unwrap_or_else(|_| Err(format!("there was no answer within {}", sink.timeout)))
    }

    /// The connection is kept only if the whole reply has been read.
    async fn exchange(&mut self, sink: &HttpSink, request: Request<Full<Bytes>>) -> Result<HttpResponse, String> {
        let mut kept = self.connection.take();
        if let Some((sender, _)) = &mut kept
            && sender.ready().await.is_err()
        {
            kept = None;
        }
        let (mut sender, driver) = match kept {
            Some(kept) => kept,
            None => {
                let connection = net::connect(&sink.remote).await.map_err(|error| net::explain(&error))?;
                let (sender, driver) = http1::handshake(TokioIo::new(connection)).await.map_err(explain)?;
                (sender, JoinSet::from_iter([driver]))
            }
        };
        let (head, mut incoming) = sender.send_request(request).await.map_err(explain)?.into_parts();
        let mut reply = HttpResponse { status: head.status, retry_after: retry_after(&head.headers), body: None };
        let mut body = Vec::new();
        while let Some(frame) = incoming.frame().await {
            body.extend_from_slice(&frame.map_err(explain)?.into_data().unwrap_or_default());
            if body.len() > MAX_REPLY_BYTES {
                return Ok(reply);
            }
        }
        reply.body = Some(body);
        self.connection = Some((sender, driver));
        Ok(reply)
    }
}
