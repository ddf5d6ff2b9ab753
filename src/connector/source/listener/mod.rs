//! The `mqtt_listener` source: devices publish straight to the gateway. It takes readings, and is not a broker.

mod access;
mod settings;

use std::sync::Arc;
use std::time::Duration;

use access::{Access, Grant};
use settings::User;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until, timeout};

use super::SourceContext;
use super::accept::{self, Accepted};
use crate::connector::mqtt::{Connect, Framed, Incoming, MqttError, Outgoing, Refusal, SMALL_PACKET, Version};
use crate::connector::task::{EventSender, Replies};
use crate::gateway::{ConnectionId, DEVICE_WINDOW, Defect, Event, Packet, Peer, Reply};
use crate::model::limits;
use crate::net::ListenConfig;

pub(super) use settings::MqttListener;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A large packet holds its share of the listener's buffer for this long at most.
const LARGE_PACKET_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a device without keep-alive may be silent. The device may have lost power, and its connection must be
/// freed.
const MAX_IDLE: Duration = Duration::from_secs(25 * 3600);

struct Shared {
    events: EventSender,
    access: Access,
    max_payload: usize,
    /// The memory for large packets that all connections share, with one permit for each byte.
    buffer: Semaphore,
}

pub(super) async fn run(context: SourceContext, listen: ListenConfig, users: Vec<User>, max_payload: usize) {
    let is_authenticated = !users.is_empty() || listen.checks_certificates();
    let buffer = Semaphore::new(limits::LISTENER_BUFFER);
    let shared = Arc::new(Shared { events: context.events.clone(), access: Access::new(users), max_payload, buffer });
    accept::run(context, &listen, is_authenticated, move |accepted| serve(accepted, shared.clone())).await;
}

async fn serve(
    Accepted { connection, certificate_name, is_within_limit, .. }: Accepted,
    shared: Arc<Shared>,
) -> Result<(), String> {
    let mut framed = Framed::new(connection, Version::V311, shared.max_payload, true);
    let outcome = run_session(&mut framed, &shared, certificate_name, is_within_limit).await;
    framed.close().await;
    match outcome {
        Ok(()) | Err(MqttError::Closed | MqttError::Io(_)) => Ok(()),
        Err(error) => Err(error.to_string()),
    }
}

async fn read_connect(framed: &mut Framed) -> Result<Connect, MqttError> {
    loop {
        match framed.next() {
            Ok(Some(Incoming::Connect(connect))) => return Ok(connect),
            Ok(None) if framed.needed_bytes() <= SMALL_PACKET => framed.exchange().await?,
            Ok(_) => return Err(MqttError::Protocol("the first was no CONNECT of up to 8 KiB".into())),
            Err(MqttError::Version) => {
                framed.queue(Outgoing::Refuse(Refusal::Version))?;
                return Err(MqttError::Version);
            }
            Err(error) => return Err(error),
        }
    }
}

async fn run_session(
    framed: &mut Framed,
    shared: &Shared,
    certificate_name: Option<String>,
    is_within_limit: bool,
) -> Result<(), MqttError> {
    let connect = timeout(CONNECT_TIMEOUT, read_connect(framed)).await.unwrap_or(Err(MqttError::Silent))?;
    let Connect { version, has_session_flag, client_id, starts_clean, is_persistent, expiry, keep_alive, login } =
        connect;
    framed.set_version(version);
    if !is_within_limit {
        return framed.queue(Outgoing::Refuse(Refusal::Busy));
    }
    let lacks_required_id = client_id.is_empty() && is_persistent && version == Version::V311;
    if client_id.len() > limits::NAME_BYTES || lacks_required_id {
        framed.queue(Outgoing::Refuse(Refusal::ClientId))?;
        return Err(MqttError::Protocol("its client id is too long, or empty for a persistent session".into()));
    }
    let grant = match shared.access.admit(certificate_name, login).await {
        Ok(grant) => grant,
        Err((refusal, why)) => {
            framed.queue(Outgoing::Refuse(refusal))?;
            return Err(MqttError::Denied(why));
        }
    };
    let assigned = client_id.is_empty().then(|| format!("auto{:016x}", getrandom::u64().unwrap_or_default()));
    let client_id = assigned.clone().unwrap_or(client_id);
    // The session's name includes the user, so that no user can take over another user's session.
    let session_name = match &grant.user {
        Some(user) => format!("{user}\0") + &client_id,
        None => client_id,
    };
    let window = (version == Version::V5).then_some(DEVICE_WINDOW.into());
    let peer =
        Peer { source: shared.events.slot, client: Some(session_name), starts_clean, is_persistent, expiry, window };
    let (connection_id, mut replies) = shared.events.open(peer).await;

    // Nothing else may be sent before the CONNACK.
    let outcome = async {
        let Some(&[Reply::Accepted { session_present }]) = replies.recv().await.as_deref() else {
            framed.queue(Outgoing::Refuse(Refusal::Busy))?;
            return Ok(false);
        };
        let session_present = session_present && has_session_flag;
        framed.queue(Outgoing::Accept { session_present, assigned: assigned.as_deref() })?;
        let idle_timeout = if keep_alive == 0 { MAX_IDLE } else { Duration::from_millis(u64::from(keep_alive) * 1500) };
        receive(framed, shared, &grant, connection_id, &mut replies, idle_timeout).await
    }
    .await;
    shared.events.send(Event::Closed { connection: connection_id, orderly: matches!(outcome, Ok(true)) }).await;
    outcome.map(drop)
}

/// Passes packets and replies along until the connection ends. Returns whether the device sent a DISCONNECT.
async fn receive(
    framed: &mut Framed,
    shared: &Shared,
    grant: &Grant<'_>,
    connection_id: ConnectionId,
    replies: &mut Replies,
    idle_timeout: Duration,
) -> Result<bool, MqttError> {
    let mut last_read = Instant::now();
    // The share of the listener's buffer that a large packet holds, and when the share was acquired.
    let mut large_packet: Option<(SemaphorePermit, Instant)> = None;
    // Resetting a timer for every packet is expensive, so the timer checks `last_read` when it fires.
    let mut timer = std::pin::pin!(sleep_until(last_read + idle_timeout.min(LARGE_PACKET_TIMEOUT)));
    loop {
        let mut packets = Vec::new();
        let outcome = handle_packets(framed, grant, &mut packets);
        if !packets.is_empty() {
            shared.events.send(Event::Packets(connection_id, packets)).await;
            large_packet = None;
        }
        if outcome? {
            return Ok(true);
        }
        if let Some((share, _)) = &large_packet
            && share.num_permits() != framed.needed_bytes()
        {
            large_packet = None;
        }
        let needs_share = large_packet.is_none() && framed.needed_bytes() > SMALL_PACKET;
        tokio::select! {
            biased;
            replies = replies.recv() => {
                let Some(replies) = replies else { return Ok(false) };
                for reply in replies {
                    framed.queue(Outgoing::Reply(reply))?;
                }
            }
            Ok(share) = shared.buffer.acquire_many(framed.needed_bytes() as u32), if needs_share => {
                last_read = Instant::now();
                large_packet = Some((share, last_read));
            }
            read = framed.exchange(), if !needs_share => {
                read?;
                last_read = Instant::now();
            }
            () = &mut timer, if !needs_share => {
                let mut deadline = last_read + idle_timeout;
                if let Some((_, acquired_at)) = &large_packet {
                    deadline = deadline.min(*acquired_at + LARGE_PACKET_TIMEOUT);
                }
                if deadline <= Instant::now() {
                    return Err(MqttError::Silent);
                }
                timer.as_mut().reset(deadline.min(Instant::now() + LARGE_PACKET_TIMEOUT));
            }
        }
    }
}

/// Adds the buffered data packets to `packets`, and answers the others. Returns whether a DISCONNECT came.
fn handle_packets(framed: &mut Framed, grant: &Grant, packets: &mut Vec<Packet>) -> Result<bool, MqttError> {
    while let Some(incoming) = framed.next()? {
        match incoming {
            Incoming::Data(mut packet) => {
                if let Packet::Publish(publish) = &mut packet {
                    // A device sets this flag to ask for retention. The reading is new all the same.
                    publish.retained = false;
                    if !grant.allows(&publish.topic) {
                        publish.defect = Some(Defect::Forbidden);
                    }
                }
                packets.push(packet);
            }
            // Nothing is ever delivered, but common firmware gives up when a subscription is refused.
            Incoming::Subscribe { id, levels } => framed.queue(Outgoing::GrantSubscription { id, levels })?,
            Incoming::Unsubscribe { id, filters } => framed.queue(Outgoing::Unsubscribed { id, filters })?,
            Incoming::Ping => framed.queue(Outgoing::Pong)?,
            Incoming::Disconnect(_) => return Ok(true),
            _ => return Err(MqttError::Protocol("a second CONNECT, or one that only a broker sends".into())),
        }
    }
    Ok(false)
}
