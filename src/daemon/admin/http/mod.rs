//! The read-only status server: a page, its JSON, metrics and a health check.

mod api;
mod metrics;
mod plot;

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::http::uri::Authority;
use hyper::{Method, Request, Response, StatusCode, header};
use hyper_util::rt::{TokioIo, TokioTimer};
use ring::digest::{SHA256, digest};
use serde::Serialize;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::connector::task::{Health, Retry};
use crate::daemon::event_loop::{Answer, DaemonHandle};
use crate::net::{self, Connection};
use crate::plan::StatusPlan;

const MAX_CONNECTIONS: usize = 32;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// The time allowed for a whole connection. It is long enough to scan a great many devices, or for a long download.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(900);

const STYLE: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 9] = [
    ("/", "text/html; charset=utf-8", include_str!("page/page.html")),
    ("/page.css", STYLE, include_str!("page/page.css")),
    ("/page.js", SCRIPT, include_str!("page/page.js")),
    ("/dom.js", SCRIPT, include_str!("page/dom.js")),
    ("/gateway.js", SCRIPT, include_str!("page/gateway.js")),
    ("/plot.js", SCRIPT, include_str!("page/plot.js")),
    ("/words.js", SCRIPT, include_str!("page/words.js")),
    ("/uplot.css", STYLE, include_str!("page/uplot/uPlot.min.css")),
    ("/uplot.js", SCRIPT, include_str!("page/uplot/uPlot.iife.min.js")),
];
const SECURITY_HEADERS: [(header::HeaderName, &str); 3] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
];

type Content = Either<Full<Bytes>, plot::Download>;

struct Document(StatusCode, &'static str, Content);

fn whole(bytes: impl Into<Bytes>) -> Content {
    Either::Left(Full::new(bytes.into()))
}

fn text(status: StatusCode, text: impl std::fmt::Display) -> Document {
    Document(status, "text/plain; charset=utf-8", whole(format!("{text}\n")))
}

fn json(value: impl Serialize) -> Answer<Document> {
    let body = serde_json::to_vec(&value).map_err(|error| error.to_string())?;
    Ok(Document(StatusCode::OK, "application/json", whole(body)))
}

pub(crate) async fn serve(mut settings: StatusPlan, handle: DaemonHandle) {
    let mut retry = Retry::new("the status server".into(), crate::model::time::Span::seconds(30), Health::default());
    let listener = retry.listen(settings.listen).await;
    let scheme = if settings.tls.is_some() { "https" } else { "http" };
    if settings.tls.is_none() && !settings.listen.ip().is_loopback() {
        tracing::warn!("[status] has no `tls`, so its token can be overheard");
    }
    retry.connected(format_args!("is at {scheme}://{}/", listener.local_addr().unwrap_or(settings.listen)));
    let own_name = rustix::system::uname().nodename().to_string_lossy().to_lowercase();
    settings.hosts.extend(["localhost".into(), format!("{own_name}.local"), own_name]);
    let shared = Arc::new((settings, handle));
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let socket = match listener.accept().await {
            Ok((socket, _)) => socket,
            Err(error) => {
                retry.failed(format!("can't accept a connection: {error}")).await;
                continue;
            }
        };
        let shared = shared.clone();
        connections.spawn(async move {
            let (settings, handle) = &*shared;
            let Ok(socket) = secure(socket, settings, handle).await else { return };
            let service = hyper::service::service_fn(|request| respond(request, settings, handle));
            let mut http = hyper::server::conn::http1::Builder::new();
            http.keep_alive(false).max_buf_size(32 << 10).timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
            _ = tokio::time::timeout(CONNECTION_TIMEOUT, http.serve_connection(TokioIo::new(socket), service)).await;
        });
    }
}

/// The certificate is that of the present plan, since a reload may have renewed it.
async fn secure(socket: TcpStream, settings: &StatusPlan, handle: &DaemonHandle) -> Answer<Connection> {
    let tls = match &settings.tls {
        None => None,
        Some(first) => {
            let present =
                handle.ask(|daemon| Ok(daemon.gateway.plan().status.as_ref().and_then(|status| status.tls.clone())));
            Some(present.await?.unwrap_or_else(|| first.clone()))
        }
    };
    let accepted = tokio::time::timeout(HEADER_TIMEOUT, net::accept(socket, tls.as_ref())).await;
    Ok(accepted.map_err(|error| error.to_string())?.map_err(|error| error.to_string())?.0)
}

/// Guards against DNS rebinding. Another site can point its own name at this address, so an unknown name is refused.
/// That site's pages can't send an IP address as their host, so any address is accepted.
fn is_own_host(request: &Request<Incoming>, names: &[String]) -> bool {
    let Some(host) = request.headers().get(header::HOST) else { return false };
    let Ok(host) = Authority::try_from(host.as_bytes()) else { return false };
    let host = host.host().trim_matches(['[', ']']).to_lowercase();
    host.parse::<IpAddr>().is_ok() || names.contains(&host)
}

/// The request's token: a bearer token, or the password of any user in Basic authentication, which a browser asks for.
fn presented_token(request: &Request<Incoming>) -> Option<Vec<u8>> {
    let (scheme, token) = request.headers().get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(token.into());
    }
    let login = base64::prelude::BASE64_STANDARD.decode(token).ok()?;
    login.splitn(2, |byte| *byte == b':').nth(1).map(Into::into)
}

fn is_authorised(request: &Request<Incoming>, settings: &StatusPlan) -> bool {
    let Some(token) = &settings.token else { return true };
    let Some(presented) = presented_token(request) else { return false };
    // Digests are compared, so the time that the comparison takes reveals nothing of the token.
    digest(&SHA256, &presented).as_ref() == digest(&SHA256, token.0.as_bytes()).as_ref()
}

async fn respond(
    request: Request<Incoming>,
    settings: &StatusPlan,
    handle: &DaemonHandle,
) -> Result<Response<Content>, Infallible> {
    let Document(status, kind, body) = if !is_own_host(&request, &settings.hosts) {
        text(StatusCode::FORBIDDEN, "this is no name of the gateway; add it to `hosts` under [status]")
    } else if !is_authorised(&request, settings) {
        text(StatusCode::UNAUTHORIZED, "give the token, as a bearer's or as the password")
    } else if ![Method::GET, Method::HEAD].contains(request.method()) {
        text(StatusCode::METHOD_NOT_ALLOWED, "the status can only be read")
    } else {
        let page = route(request.uri().path(), request.uri().query().unwrap_or_default(), handle).await;
        page.unwrap_or_else(|reason| text(StatusCode::SERVICE_UNAVAILABLE, reason))
    };
    let extra_header = match status {
        StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Basic realm=\"tidegate\"")),
        StatusCode::METHOD_NOT_ALLOWED => Some((header::ALLOW, "GET, HEAD")),
        _ => None,
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = SECURITY_HEADERS.into_iter().chain([(header::CONTENT_TYPE, kind)]).chain(extra_header);
    response.headers_mut().extend(headers.map(|(name, value)| (name, header::HeaderValue::from_static(value))));
    Ok(response)
}

/// The first value of a query parameter that is not empty.
fn parameter(query: &str, name: &str) -> Option<String> {
    form_urlencoded::parse(query.as_bytes())
        .find(|(key, value)| key == name && !value.is_empty())
        .map(|(_, value)| value.into_owned())
}

async fn route(path: &str, query: &str, handle: &DaemonHandle) -> Answer<Document> {
    let status = || handle.ask(|daemon| Ok(daemon.status()));
    match path {
        "/healthz" => Ok(match status().await?.paused {
            None => text(StatusCode::OK, "ok"),
            Some(reason) => text(StatusCode::SERVICE_UNAVAILABLE, reason),
        }),
        "/metrics" => {
            let body = metrics::render(&status().await?);
            Ok(Document(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", whole(body)))
        }
        _ if let Some(name) = path.strip_prefix("/api/") => api::route(name, query, handle).await,
        _ => Ok(match FILES.into_iter().find(|(file_path, ..)| *file_path == path) {
            Some((_, kind, content)) => Document(StatusCode::OK, kind, whole(content)),
            None => text(StatusCode::NOT_FOUND, "there is no such page"),
        }),
    }
}
