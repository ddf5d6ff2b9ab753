//! The read-only status server: a page, its JSON, metrics and a health check.

mod metrics;

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use bytes::Bytes;
use clap::ValueEnum;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::http::uri::Authority;
use hyper::{Method, Request, Response, StatusCode, header};
use hyper_util::rt::{TokioIo, TokioTimer};
use ring::digest::{SHA256, digest};
use serde::Serialize;
use serde_json::json;
use tokio::task::JoinSet;

use super::control::devices::{self, Order, Query};
use crate::connector::task::{Health, Retry};
use crate::daemon::event_loop::tap::Filter;
use crate::daemon::event_loop::{Answer, DaemonHandle};
use crate::plan::StatusPlan;

const MAX_CONNECTIONS: usize = 32;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// The time allowed for a whole connection. It is long enough to scan a great many devices.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_DEVICES: u16 = 500;

const FILES: [(&str, &str, &str); 3] = [
    ("/", "text/html; charset=utf-8", include_str!("page.html")),
    ("/page.css", "text/css; charset=utf-8", include_str!("page.css")),
    ("/page.js", "text/javascript; charset=utf-8", include_str!("page.js")),
];
const SECURITY_HEADERS: [(header::HeaderName, &str); 3] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
];

struct Document(StatusCode, &'static str, Bytes);

fn text(status: StatusCode, text: impl std::fmt::Display) -> Document {
    Document(status, "text/plain; charset=utf-8", format!("{text}\n").into())
}

fn json(value: impl Serialize) -> Answer<Document> {
    let body = serde_json::to_vec(&value).map_err(|error| error.to_string())?;
    Ok(Document(StatusCode::OK, "application/json", body.into()))
}

pub(crate) async fn serve(mut settings: StatusPlan, handle: DaemonHandle) {
    let mut retry = Retry::new("the status server".into(), crate::model::time::Span::seconds(30), Health::default());
    let listener = retry.listen(settings.listen).await;
    retry.connected(format_args!("is at http://{}/", listener.local_addr().unwrap_or(settings.listen)));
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
            let service = hyper::service::service_fn(|request| respond(request, settings, handle));
            let mut http = hyper::server::conn::http1::Builder::new();
            http.keep_alive(false).max_buf_size(32 << 10).timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
            _ = tokio::time::timeout(CONNECTION_TIMEOUT, http.serve_connection(TokioIo::new(socket), service)).await;
        });
    }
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
) -> Result<Response<Full<Bytes>>, Infallible> {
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
    let mut response = Response::new(Full::new(body));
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
            Ok(Document(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", body.into()))
        }
        "/api/status" => json(status().await?),
        "/api/devices" => list_devices(query, handle).await,
        "/api/device" => show_device(query, handle).await,
        "/api/recent" => {
            let recent =
                handle.ask(|daemon| Ok(["event", "rejected"].map(|kind| daemon.tap.recent(kind, &Filter::default()))));
            let [events, rejections] = recent.await?;
            json(std::collections::BTreeMap::from([("events", events), ("rejections", rejections)]))
        }
        _ => Ok(match FILES.into_iter().find(|(file_path, ..)| *file_path == path) {
            Some((_, kind, content)) => Document(StatusCode::OK, kind, content.into()),
            None => text(StatusCode::NOT_FOUND, "there is no such page"),
        }),
    }
}

async fn list_devices(query: &str, handle: &DaemonHandle) -> Answer<Document> {
    let order = parameter(query, "sort").map_or(Ok(Order::Name), |name| Order::from_str(&name, true));
    let limit = parameter(query, "limit").map_or(Ok(50), |limit| limit.parse::<u16>());
    let (Ok(order), Ok(limit @ ..=MAX_DEVICES)) = (order, limit) else {
        let advice = format!("`sort` is as for `tidegate devices`, and `limit` is {MAX_DEVICES} at most");
        return Ok(text(StatusCode::BAD_REQUEST, advice));
    };
    let search = parameter(query, "search").unwrap_or_default();
    let source = parameter(query, "source");
    json(devices::top(handle, &Query { search, source, order, limit: Some(limit) }).await?)
}

async fn show_device(query: &str, handle: &DaemonHandle) -> Answer<Document> {
    let found = devices::named(handle, parameter(query, "name").unwrap_or_default()).await?;
    let wanted_source = parameter(query, "source");
    let device = found.into_iter().find(|device| wanted_source.as_ref().is_none_or(|source| *source == device.source));
    let Some(device) = device else {
        return Ok(text(StatusCode::NOT_FOUND, "there is no device with this `name`"));
    };
    let source = device.source.clone();
    let name = device.device.clone();
    let windows = handle.ask(move |daemon| Ok(daemon.tap.with_history(|history| json!(history.view(&source, &name)))));
    json(json!({ "device": device, "windows": windows.await? }))
}
