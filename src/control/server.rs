//! The daemon's side of the socket.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde_json::value::to_raw_value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter};
use tokio::net::unix::OwnedWriteHalf;
use tokio::net::{UnixListener, UnixSocket, UnixStream};
use tokio::task::JoinSet;

use super::{Reply, Request, SocketPath, devices, outbox};
use crate::daemon::watch::{Filter, Outlet};
use crate::daemon::{Answer, Desk};
use crate::engine::Bookmark;

const MOST_CONNECTIONS: usize = 16;
const LONGEST_REQUEST: u64 = 64 << 10;

/// Removes the socket when it is dropped.
pub(crate) struct Bound(SocketPath);

impl Drop for Bound {
    fn drop(&mut self) {
        _ = fs::remove_file(self.0.path());
    }
}

/// The caller has the state directory's lock. The gateway does its work without a socket, too.
pub(crate) fn serve(state_dir: &Path, desk: &Desk) -> Vec<Bound> {
    // The variable may have been inherited from another service, whose folder is not ours to use.
    let runtime_dir = std::env::var_os("RUNTIME_DIRECTORY").map(PathBuf::from).filter(|dir| dir.ends_with("tidegate"));
    let listen = |folder: PathBuf| {
        let complain =
            |error: &io::Error| tracing::warn!("commands can't reach the daemon in {}: {error}", folder.display());
        let (bound, listener) = bind(&folder).inspect_err(complain).ok()?;
        tokio::spawn(accept(listener, desk.clone()));
        Some(bound)
    };
    [state_dir.into()].into_iter().chain(runtime_dir).filter_map(listen).collect()
}

fn bind(folder: &Path) -> io::Result<(Bound, UnixListener)> {
    let (bound, socket) = (Bound(SocketPath::within(folder)?), UnixSocket::new_stream()?);
    _ = fs::remove_file(bound.0.path());
    socket.bind(bound.0.path())?;
    fs::set_permissions(bound.0.path(), Permissions::from_mode(0o660))?;
    Ok((bound, socket.listen(16)?))
}

async fn accept(listener: UnixListener, desk: Desk) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = listener.accept().await;
        while connections.try_join_next().is_some() {}
        match accepted {
            Ok((stream, _)) => {
                _ = connections.spawn(converse(stream, desk.clone(), connections.len() < MOST_CONNECTIONS))
            }
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    }
}

/// The way back to a command.
pub(super) struct Replies {
    socket: BufWriter<OwnedWriteHalf>,
    last_note: Option<String>,
}

impl Replies {
    async fn send(&mut self, reply: Reply) -> Answer<()> {
        let line = serde_json::to_string(&reply).map_err(|error| error.to_string())? + "\n";
        self.socket.write_all(line.as_bytes()).await.map_err(|error| error.to_string())
    }

    pub async fn item(&mut self, item: impl Serialize) -> Answer<()> {
        let item = to_raw_value(&item).map_err(|error| error.to_string())?;
        self.send(Reply::Item(item)).await
    }

    pub async fn items<T: Serialize>(&mut self, items: Vec<T>) -> Answer<()> {
        for item in items {
            self.item(item).await?;
        }
        self.socket.flush().await.map_err(|error| error.to_string())
    }

    pub async fn note(&mut self, note: String) -> Answer<()> {
        self.send(Reply::Note(note)).await?;
        self.socket.flush().await.map_err(|error| error.to_string())
    }
}

async fn converse(stream: UnixStream, desk: Desk, has_place: bool) {
    let (reader, writer) = stream.into_split();
    let (mut reader, mut replies) =
        (BufReader::new(reader.take(LONGEST_REQUEST)), Replies { socket: BufWriter::new(writer), last_note: None });
    let mut line = String::new();
    _ = tokio::time::timeout(Duration::from_secs(10), reader.read_line(&mut line)).await;
    let outcome = match serde_json::from_str(&line) {
        Ok(request) if has_place || matches!(request, Request::Reload | Request::Status) => tokio::select! {
            biased;
            outcome = answer(request, &desk, &mut replies) => outcome,
            // The command has gone.
            _ = reader.read_u8() => return,
        },
        Ok(_) => Err(format!("the daemon is busy with {MOST_CONNECTIONS} other commands")),
        Err(_) => Err("the daemon doesn't know this request; if it is another version, restart it".into()),
    };
    let last = outcome.map_or_else(Reply::Failed, |()| Reply::Done(replies.last_note.take()));
    _ = replies.send(last).await;
    _ = replies.socket.flush().await;
}

async fn answer(request: Request, desk: &Desk, replies: &mut Replies) -> Answer<()> {
    match request {
        Request::Reload => replies.item(desk.reload().await?).await,
        Request::Status => replies.item(desk.ask(|daemon| Ok(daemon.status())).await?).await,
        Request::Devices(query) => list_devices(query, desk, replies).await,
        Request::Device(name) => replies.items(devices::named(desk, name).await?).await,
        Request::State { rule, key } => show_state(rule, key, desk, replies).await,
        Request::Tail { filter, follows } => tail(filter, follows, desk, replies).await,
        Request::Capture => {
            let outlet = desk.ask(|daemon| Ok(daemon.watch.capture(daemon.gateway.now()))).await?;
            replies.note("capturing; Ctrl-C ends it".into()).await?;
            pour(&outlet, replies).await.map_err(|why| format!("the capture has ended, since {why}"))
        }
        Request::Outbox => outbox::summarise(desk, replies).await,
        Request::Export(pile) => outbox::export(pile, desk, replies).await,
        Request::Retry(pile) => replies.item(outbox::retry(pile, desk).await?).await,
        Request::Drop(pile) => replies.item(outbox::give_up(pile, desk).await?).await,
    }
}

async fn list_devices(query: devices::Query, desk: &Desk, replies: &mut Replies) -> Answer<()> {
    check_source(desk, query.source.clone()).await?;
    if query.limit.is_some() {
        let devices::List { devices, has_more } = devices::first(desk, &query).await?;
        replies.last_note = has_more.then(|| "there are more; see --search, --limit and --all".into());
        return replies.items(devices).await;
    }
    let mut scan = devices::Scan::new(desk, &query);
    while let Some(page) = scan.next().await? {
        replies.items(page).await?;
    }
    Ok(())
}

pub(super) fn unknown(what: &str, name: &str, known: &[String]) -> String {
    format!("there is no {what} {name:?}; the daemon has `{}`", known.join("`, `"))
}

async fn check_source(desk: &Desk, name: Option<String>) -> Answer<()> {
    let known =
        desk.ask(|daemon| Ok(Vec::from_iter(daemon.gateway.plan().sources.iter().map(|own| own.name.clone())))).await?;
    name.filter(|name| !known.contains(name)).map_or(Ok(()), |name| Err(unknown("source", &name, &known)))
}

async fn show_state(rule: String, key: String, desk: &Desk, replies: &mut Replies) -> Answer<()> {
    let mut next = Some(Bookmark::default());
    while let Some(from) = next {
        let (rule, key) = (rule.clone(), key.clone());
        let page = desk.ask(move |daemon| {
            let known = Vec::from_iter(daemon.gateway.plan().rules.iter().map(|own| own.name.clone()));
            let (engine, rows) = daemon.gateway.engine()?;
            let page = known.iter().position(|own| *own == rule).map(|at| engine.holdings(rows, at, &key, from));
            Ok(page.transpose()?.ok_or_else(|| unknown("rule", &rule, &known)))
        });
        let page = page.await??;
        replies.items(page.items).await?;
        next = page.next;
        desk.stand_back().await;
    }
    Ok(())
}

async fn tail(filter: Filter, follows: bool, desk: &Desk, replies: &mut Replies) -> Answer<()> {
    check_source(desk, filter.source.clone()).await?;
    let begin = desk
        .ask(move |daemon| Ok((daemon.watch.recent("rejected", &filter), follows.then(|| daemon.watch.tail(filter)))));
    let (recent, outlet) = begin.await?;
    replies.items(recent).await?;
    let Some(outlet) = outlet else { return Ok(()) };
    replies.note("following; Ctrl-C ends it".into()).await?;
    pour(&outlet, replies).await
}

/// It ends only with an error.
async fn pour(outlet: &Outlet, replies: &mut Replies) -> Answer<()> {
    loop {
        let taken = outlet.take().await;
        replies.items(taken.lines).await?;
        taken.end.map_or(Ok(()), Err)?;
        if taken.missed > 0 {
            replies.note(format!("{} lines were left out, since they were not read in time", taken.missed)).await?;
        }
    }
}
