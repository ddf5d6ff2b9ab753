//! Accepts connections for a listening source, within its limit and with its TLS.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::SourceContext;
use crate::net::{self, Connection, ListenConfig};
use crate::util::throttle::{Throttle, throttled};

/// Connections beyond the limit that are kept long enough to be told so.
const REFUSALS_AT_ONCE: usize = 32;
const FULL: &str = "the source has reached its `max_connections`";

pub(super) struct Accepted {
    pub connection: Connection,
    pub from: SocketAddr,
    /// The name in its certificate, if it has shown one.
    pub certified: Option<String>,
    /// Without a place, it is only to be told that.
    pub has_place: bool,
}

/// The error of `serve` is for the log. Devices that just go away are none.
pub(super) async fn run<F>(
    mut context: SourceContext,
    listen: &ListenConfig,
    is_guarded: bool,
    serve: impl Fn(Accepted) -> F + Send + Sync + 'static,
) where
    F: Future<Output = Result<(), String>> + Send + 'static,
{
    let ListenConfig { address, max_connections, .. } = *listen;
    let listener = context.retry.listen(address).await;
    context.retry.connected(format_args!("listens on {}", listener.local_addr().unwrap_or(address)));
    match (address.ip().is_loopback(), is_guarded, &listen.tls) {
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
    let (mut connections, mut complaints) = (JoinSet::new(), Throttle::default());
    loop {
        let (from, why) = tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((socket, from)) if connections.len() < max_connections + REFUSALS_AT_ONCE => {
                    let shared = shared.clone();
                    connections.spawn(async move {
                        let (places, tls, serve) = &*shared;
                        let place = places.try_acquire();
                        let (connection, certified) = net::accept(socket, tls.as_ref()).await.map_err(|error| (from, net::explain(&error)))?;
                        let outcome = serve(Accepted { connection, from, certified, has_place: place.is_ok() }).await;
                        place.map_err(|_| FULL.into()).and(outcome).map_err(|why| (from, why))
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
        throttled!(complaints, warn, "source `{}` dropped {from}: {why}", context.name);
    }
}
