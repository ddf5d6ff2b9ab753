//! The daemon's side of the socket.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter};
use tokio::net::unix::OwnedWriteHalf;
use tokio::net::{UnixListener, UnixSocket, UnixStream};
use tokio::task::JoinSet;

use super::{ITEM_END, ITEM_START, Request, ResponseLine, SocketPath, devices, history, outbox};
use crate::daemon::event_loop::tap::{Filter, Subscription};
use crate::daemon::event_loop::{Answer, DaemonHandle};
use crate::engine::Bookmark;

const MAX_CONNECTIONS: usize = 16;
const MAX_REQUEST_BYTES: u64 = 64 << 10;

/// Removes the socket when it is dropped.
pub(crate) struct BoundSocket(SocketPath);

impl Drop for BoundSocket {
    fn drop(&mut self) {
        _ = fs::remove_file(self.0.path());
    }
}

/// Listens in the state directory, whose lock the caller must hold, and in systemd's runtime directory. A failure is
/// only logged, since the gateway can work without a socket.
pub(crate) fn serve(state_dir: &Path, handle: &DaemonHandle) -> Vec<BoundSocket> {
    // The variable may have been inherited from another service, whose folder is not ours to use.
    let runtime_dir = std::env::var_os("RUNTIME_DIRECTORY").map(PathBuf::from).filter(|dir| dir.ends_with("tidegate"));
    let mut sockets = Vec::new();
    for folder in [Some(state_dir), runtime_dir.as_deref()].into_iter().flatten() {
        match bind(folder) {
            Ok((bound, listener)) => {
                tokio::spawn(accept(listener, handle.clone()));
                sockets.push(bound);
            }
            Err(error) => tracing::warn!("commands can't reach the daemon in {}: {error}", folder.display()),
        }
    }
    sockets
}

fn bind(folder: &Path) -> io::Result<(BoundSocket, UnixListener)> {
    let bound = BoundSocket(SocketPath::within(folder)?);
    let socket = UnixSocket::new_stream()?;
    _ = fs::remove_file(bound.0.path());
    socket.bind(bound.0.path())?;
    fs::set_permissions(bound.0.path(), Permissions::from_mode(0o660))?;
    Ok((bound, socket.listen(16)?))
}

async fn accept(listener: UnixListener, handle: DaemonHandle) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = listener.accept().await;
        while connections.try_join_next().is_some() {}
        match accepted {
            Ok((stream, _)) => {
                let is_within_limit = connections.len() < MAX_CONNECTIONS;
                connections.spawn(serve_connection(stream, handle.clone(), is_within_limit));
            }
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    }
}

/// Writes the replies to one request.
pub(super) struct Responder {
    socket: BufWriter<OwnedWriteHalf>,
    last_note: Option<String>,
}

impl Responder {
    async fn send(&mut self, reply: ResponseLine) -> Answer<()> {
        let line = serde_json::to_string(&reply).map_err(|error| error.to_string())? + "\n";
        self.socket.write_all(line.as_bytes()).await.map_err(|error| error.to_string())
    }

    pub async fn item(&mut self, item: impl Serialize) -> Answer<()> {
        self.json(&serde_json::to_string(&item).map_err(|error| error.to_string())?).await
    }

    /// Sends an item that is already JSON.
    pub async fn json(&mut self, json: &str) -> Answer<()> {
        let line = [ITEM_START, json, ITEM_END].concat();
        self.socket.write_all(line.as_bytes()).await.map_err(|error| error.to_string())
    }

    async fn flush(&mut self) -> Answer<()> {
        self.socket.flush().await.map_err(|error| error.to_string())
    }

    pub async fn items<T: Serialize>(&mut self, items: Vec<T>) -> Answer<()> {
        for item in items {
            self.item(item).await?;
        }
        self.flush().await
    }

    pub async fn note(&mut self, note: String) -> Answer<()> {
        self.send(ResponseLine::Note(note)).await?;
        self.flush().await
    }
}

/// Reads one request and answers it. Beyond the limit on connections, only `reload` and `status` are served.
async fn serve_connection(stream: UnixStream, handle: DaemonHandle, is_within_limit: bool) {
    let (reader, writer) = stream.into_split();
    let mut reader = BufReader::new(reader.take(MAX_REQUEST_BYTES));
    let mut replies = Responder { socket: BufWriter::new(writer), last_note: None };
    let mut line = String::new();
    _ = tokio::time::timeout(Duration::from_secs(10), reader.read_line(&mut line)).await;
    let outcome = match serde_json::from_str(&line) {
        Ok(request) if is_within_limit || matches!(request, Request::Reload | Request::Status) => tokio::select! {
            biased;
            outcome = answer(request, &handle, &mut replies) => outcome,
            // The client has disconnected.
            _ = reader.read_u8() => return,
        },
        Ok(_) => Err(format!("the daemon is busy with {MAX_CONNECTIONS} other commands")),
        Err(_) => Err("the daemon doesn't know this request; if it is another version, restart it".into()),
    };
    let last = match outcome {
        Ok(()) => ResponseLine::Done(replies.last_note.take()),
        Err(reason) => ResponseLine::Failed(reason),
    };
    _ = replies.send(last).await;
    _ = replies.socket.flush().await;
}

async fn answer(request: Request, handle: &DaemonHandle, replies: &mut Responder) -> Answer<()> {
    match request {
        Request::Reload => replies.item(handle.reload().await?).await,
        Request::Status => replies.item(handle.ask(|daemon| Ok(daemon.status())).await?).await,
        Request::Devices(query) => list_devices(query, handle, replies).await,
        Request::Device(name) => replies.items(devices::named(handle, name).await?).await,
        Request::State { rule, key } => show_state(rule, key, handle, replies).await,
        Request::Tail { filter, follows } => tail(filter, follows, handle, replies).await,
        Request::Capture => {
            let subscription = handle.ask(|daemon| Ok(daemon.tap.capture(daemon.gateway.now()))).await?;
            replies.note("capturing; Ctrl-C ends it".into()).await?;
            forward_lines(&subscription, replies).await.map_err(|why| format!("the capture has ended, since {why}"))
        }
        Request::History(request) => history::send(request, handle, replies).await,
        Request::MeterChanges => replies.items(handle.ask(|daemon| daemon.gateway.meter_changes()).await?).await,
        Request::Columns(request) => {
            for source in &request.sources {
                check_source(handle, Some(source.clone())).await?;
            }
            super::columns::send(request, handle, replies).await
        }
        Request::Backfill { rule, from, to } => {
            let times = handle.change(move |daemon| daemon.gateway.backfill(&rule, (from, to))).await?;
            replies.item(times.map_err(|why| format!("can't backfill: {why}"))?).await
        }
        Request::Backup => super::backup::send(handle, replies).await,
        Request::Outbox => outbox::summarise(handle, replies).await,
        Request::Export(selector) => outbox::export(selector, handle, replies).await,
        Request::Retry(selector) => replies.item(outbox::retry(selector, handle).await?).await,
        Request::Drop(selector) => replies.item(outbox::drop_records(selector, handle).await?).await,
    }
}

async fn list_devices(query: devices::Query, handle: &DaemonHandle, replies: &mut Responder) -> Answer<()> {
    check_source(handle, query.source.clone()).await?;
    if query.limit.is_some() {
        let devices::List { devices, has_more } = devices::top(handle, &query).await?;
        replies.last_note = has_more.then(|| "there are more; see --search, --limit and --all".into());
        return replies.items(devices).await;
    }
    let mut scan = devices::Scan::new(handle, &query);
    while let Some(page) = scan.next().await? {
        replies.items(page).await?;
    }
    Ok(())
}

pub(super) fn unknown(what: &str, name: &str, known: &[String]) -> String {
    format!("there is no {what} {name:?}; the daemon has `{}`", known.join("`, `"))
}

async fn check_source(handle: &DaemonHandle, name: Option<String>) -> Answer<()> {
    let known = handle
        .ask(|daemon| Ok(Vec::from_iter(daemon.gateway.plan().sources.iter().map(|source| source.name.clone()))))
        .await?;
    match name {
        Some(name) if !known.contains(&name) => Err(unknown("source", &name, &known)),
        _ => Ok(()),
    }
}

async fn show_state(rule: String, key: String, handle: &DaemonHandle, replies: &mut Responder) -> Answer<()> {
    let mut next = Some(Bookmark::default());
    while let Some(from) = next {
        let rule = rule.clone();
        let key = key.clone();
        let page = handle.ask(move |daemon| {
            let known = Vec::from_iter(daemon.gateway.plan().rules.iter().map(|spec| spec.name.clone()));
            let (engine, rows) = daemon.gateway.engine()?;
            let Some(index) = known.iter().position(|name| *name == rule) else {
                return Ok(Err(unknown("rule", &rule, &known)));
            };
            Ok(Ok(engine.state_items(rows, index, &key, from)?))
        });
        let page = page.await??;
        replies.items(page.items).await?;
        next = page.next;
        handle.yield_to_intake().await;
    }
    Ok(())
}

async fn tail(filter: Filter, follows: bool, handle: &DaemonHandle, replies: &mut Responder) -> Answer<()> {
    check_source(handle, filter.source.clone()).await?;
    // One job does both, so that no record falls between the recent rejections and the subscription.
    let start = handle.ask(move |daemon| {
        let recent = daemon.tap.recent("rejected", &filter);
        let subscription = if follows { Some(daemon.tap.tail(filter)) } else { None };
        Ok((recent, subscription))
    });
    let (recent, subscription) = start.await?;
    replies.items(recent).await?;
    let Some(subscription) = subscription else { return Ok(()) };
    replies.note("following; Ctrl-C ends it".into()).await?;
    forward_lines(&subscription, replies).await
}

/// Sends a subscription's lines to the client. Returns only with an error: the subscription ended, or a write failed.
async fn forward_lines(subscription: &Subscription, replies: &mut Responder) -> Answer<()> {
    loop {
        let batch = subscription.take().await;
        for line in &batch.lines {
            replies.json(line).await?;
        }
        replies.flush().await?;
        if let Some(reason) = batch.end {
            return Err(reason.into());
        }
        if batch.missed > 0 {
            replies.note(format!("{} lines were left out, since they were not read in time", batch.missed)).await?;
        }
    }
}
