//! A sink's connections. They may go through a proxy, and they show whether a slow link is still taking bytes.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::{Connection, Duplex, MAX_UNSENT_BYTES, Proxy, Remote};
use crate::model::time::Span;

#[derive(Clone)]
pub(crate) struct Uplink {
    pub proxy: Option<Proxy>,
    /// What has not left when a connection is closed never will. The kernel would otherwise go on trying for minutes.
    discards_unsent: bool,
    has_progress: Arc<AtomicBool>,
}

impl Uplink {
    pub fn new(proxy: Option<Proxy>, discards_unsent: bool) -> Uplink {
        Uplink { proxy, discards_unsent, has_progress: Arc::default() }
    }

    pub async fn connect(&self, remote: &Remote) -> io::Result<Connection> {
        self.connect_after(remote, |socket| std::future::ready(Ok(socket))).await
    }

    /// `prelude` has the socket before TLS begins.
    pub async fn connect_after<F>(
        &self,
        remote: &Remote,
        prelude: impl FnOnce(TcpStream) -> F,
    ) -> io::Result<Connection>
    where
        F: Future<Output = io::Result<TcpStream>>,
    {
        super::with_connect_timeout(async {
            let socket = match &self.proxy {
                Some(proxy) => proxy.dial(remote).await?,
                None => super::dial(remote).await?,
            };
            SockRef::from(&socket).set_tcp_notsent_lowat(MAX_UNSENT_BYTES.into())?;
            SockRef::from(&socket).set_linger(self.discards_unsent.then_some(Duration::ZERO))?;
            let inner = super::secure(remote, prelude(socket).await?).await?;
            Ok(Box::new(Watched { inner, was_blocked: false, has_progress: self.has_progress.clone() }) as Connection)
        })
        .await
    }

    /// Gives `work` up after `patience` without a sign of life.
    pub async fn within<T>(&self, patience: Span, work: impl Future<Output = T>) -> Option<T> {
        let mut work = std::pin::pin!(work);
        self.take_progress();
        loop {
            match tokio::time::timeout(patience.to_duration(), &mut work).await {
                Ok(outcome) => return Some(outcome),
                Err(_) if self.take_progress() => {}
                Err(_) => return None,
            }
        }
    }

    /// Whether bytes that had to wait have left since the last call.
    pub fn take_progress(&self) -> bool {
        self.has_progress.swap(false, Ordering::Relaxed)
    }
}

struct Watched {
    inner: Connection,
    was_blocked: bool,
    has_progress: Arc<AtomicBool>,
}

impl Duplex for Watched {
    fn socket(&self) -> Option<&TcpStream> {
        self.inner.socket()
    }
}

impl AsyncRead for Watched {
    fn poll_read(mut self: Pin<&mut Self>, task: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        match Pin::new(&mut self.inner).poll_read(task, buffer) {
            // Many servers end TLS without its `close_notify`.
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            other => other,
        }
    }
}

impl AsyncWrite for Watched {
    fn poll_write(mut self: Pin<&mut Self>, task: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.inner).poll_write(task, bytes);
        // A buffer takes bytes on a dead link too, so only room that has come free is a sign of life.
        if std::mem::replace(&mut self.was_blocked, written.is_pending()) && written.is_ready() {
            self.has_progress.store(true, Ordering::Relaxed);
        }
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(task)
    }
}
