//! Accepts connections for a listening source, applying its connection limit and its TLS settings.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::SourceContext;
use crate::net::{self, Connection, ListenConfig};
use crate::util::throttle::{Throttle, throttled};

/// How many connections beyond the limit are kept open long enough to be sent a refusal.
const MAX_PENDING_REFUSALS: usize = 32;
const FULL: &str = "the source has reached its `max_connections`";

pub(super) struct Accepted {
    pub connection: Connection,
    pub from: SocketAddr,
    /// The common name in the peer's certificate, if the peer presented one.
    pub certificate_name: Option<String>,
    /// If false, the source is at its `max_connections`, and the connection must only be refused.
    pub is_within_limit: bool,
}

/// Calls `serve` for each connection, and logs its errors. A device that just goes away isn't an error.
pub(super) async fn run<F>(
    mut context: SourceContext,
    listen: &ListenConfig,
    is_authenticated: bool,
    serve: impl Fn(Accepted) -> F + Send + Sync + 'static,
) where
    F: Future<Output = Result<(), String>> + Send + 'static,
{
    let ListenConfig { address, max_connections, .. } = *listen;
    let listener = context.retry.listen(address).await;
    context.retry.connected(format_args!("listens on {}", listener.local_addr().unwrap_or(address)));
    match (address.ip().is_loopback(), is_authenticated, &listen.tls) {
        (false, false, _) => {
            tracing::warn!("source `{}` takes readings from anyone who can reach {address}", context.name)
        }
        (false, true, None) => {
            tracing::warn!("source `{}` has no `tls`, so its passwords can be overheard", context.name)
        }
        _ => {}
    }
    context.report(true).await;
    let shared = Arc::new((Semaphore::new(max_connections), listen.tls.clone(), serve));
    let mut connections = JoinSet::new();
    let mut log_throttle = Throttle::default();
    loop {
        let (from, why) = tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((socket, from)) if connections.len() < max_connections + MAX_PENDING_REFUSALS => {
                    let shared = shared.clone();
                    connections.spawn(async move {
                        let (permits, tls, serve) = &*shared;
                        let permit = permits.try_acquire();
                        let is_within_limit = permit.is_ok();
                        let (connection, certificate_name) =
                            net::accept(socket, tls.as_ref()).await.map_err(|error| (from, net::explain(&error)))?;
                        let outcome = serve(Accepted { connection, from, certificate_name, is_within_limit }).await;
                        if !is_within_limit {
                            return Err((from, FULL.into()));
                        }
                        outcome.map_err(|why| (from, why))
                    });
                    continue;
                }
                Ok((_, from)) => (from, FULL.into()),
                Err(error) => {
                    context.retry.failed(format!("can't accept a connection: {error}")).await;
                    continue;
                }
            },
            Some(ended) = connections.join_next() => {
                let Ok(Err(failure)) = ended else { continue };
                failure
            }
        };
        context.events.health.note(format!("dropped {from}: {why}"));
        throttled!(log_throttle, warn, "source `{}` dropped {from}: {why}", context.name);
    }
}
