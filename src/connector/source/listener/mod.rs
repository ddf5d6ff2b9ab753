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

const CONNECT_WITHIN: Duration = Duration::from_secs(10);
/// A large packet holds its share of the listener's buffer for this long at most.
const LARGE_PACKET_WITHIN: Duration = Duration::from_secs(60);
/// A device without keep-alive may be quiet for this long. Its power may have gone, and its place must come free.
const LONGEST_QUIET: Duration = Duration::from_secs(25 * 3600);

struct Shared {
    events: EventSender,
    access: Access,
    largest_payload: usize,
    buffer: Semaphore,
}

pub(super) async fn run(context: SourceContext, listen: ListenConfig, users: Vec<User>, largest_payload: usize) {
    let (is_guarded, buffer) =
        (!users.is_empty() || listen.checks_certificates(), Semaphore::new(limits::LISTENER_BUFFER));
    let shared =
        Arc::new(Shared { events: context.events.clone(), access: Access::new(users), largest_payload, buffer });
    accept::run(context, &listen, is_guarded, move |accepted| serve(accepted, shared.clone())).await;
}

async fn serve(Accepted { connection, certified, has_place, .. }: Accepted, shared: Arc<Shared>) -> Result<(), String> {
    let mut framed = Framed::new(connection, Version::V311, shared.largest_payload, true);
    let outcome = converse(&mut framed, &shared, certified, has_place).await;
    framed.close().await;
    match outcome {
        Ok(()) | Err(MqttError::Closed | MqttError::Io(_)) => Ok(()),
        Err(error) => Err(error.to_string()),
    }
}

async fn first_packet(framed: &mut Framed) -> Result<Connect, MqttError> {
    loop {
        match framed.next() {
            Ok(Some(Incoming::Connect(connect))) => return Ok(connect),
            Ok(None) if framed.awaited() <= SMALL_PACKET => framed.exchange().await?,
            Ok(_) => return Err(MqttError::Protocol("the first was no CONNECT of up to 8 KiB".into())),
            Err(MqttError::Version) => {
                return framed.queue(Outgoing::Refuse(Refusal::Version)).and(Err(MqttError::Version));
            }
            Err(error) => return Err(error),
        }
    }
}

async fn converse(
    framed: &mut Framed,
    shared: &Shared,
    certified: Option<String>,
    has_place: bool,
) -> Result<(), MqttError> {
    let connect = timeout(CONNECT_WITHIN, first_packet(framed)).await.unwrap_or(Err(MqttError::Silent))?;
    let Connect { version, client_id, starts_clean, is_persistent, keep_alive, login } = connect;
    framed.set_version(version);
    if !has_place {
        return framed.queue(Outgoing::Refuse(Refusal::Busy));
    }
    if client_id.len() > limits::NAME_BYTES || client_id.is_empty() && is_persistent && version == Version::V311 {
        framed.queue(Outgoing::Refuse(Refusal::ClientId))?;
        return Err(MqttError::Protocol("its client id is too long, or empty for a persistent session".into()));
    }
    let grant = match shared.access.admit(certified, login).await {
        Ok(grant) => grant,
        Err(why) => return framed.queue(Outgoing::Refuse(Refusal::Login)).and(Err(MqttError::Denied(why))),
    };
    let assigned = client_id.is_empty().then(|| format!("auto{:016x}", getrandom::u64().unwrap_or_default()));
    // No user can take over the session of another.
    let client = Some(
        grant.user.iter().map(|user| format!("{user}\0")).chain([assigned.clone().unwrap_or(client_id)]).collect(),
    );
    let window = (version == Version::V5).then_some(DEVICE_WINDOW.into());
    let (connection_id, mut replies) =
        shared.events.open(Peer { source: shared.events.slot, client, starts_clean, is_persistent, window }).await;

    // Nothing else may be sent before the CONNACK.
    let outcome = async {
        let Some(&[Reply::Accepted { session_present }]) = replies.recv().await.as_deref() else {
            return framed.queue(Outgoing::Refuse(Refusal::Busy)).map(|()| false);
        };
        framed.queue(Outgoing::Accept { session_present, assigned: assigned.as_deref() })?;
        let quiet = if keep_alive == 0 { LONGEST_QUIET } else { Duration::from_millis(u64::from(keep_alive) * 1500) };
        receive(framed, shared, &grant, connection_id, &mut replies, quiet).await
    }
    .await;
    shared.events.send(Event::Closed { connection: connection_id, orderly: matches!(outcome, Ok(true)) }).await;
    outcome.map(drop)
}

/// Says whether the device said goodbye.
async fn receive(
    framed: &mut Framed,
    shared: &Shared,
    grant: &Grant<'_>,
    connection_id: ConnectionId,
    replies: &mut Replies,
    quiet: Duration,
) -> Result<bool, MqttError> {
    let mut heard = Instant::now();
    let mut large: Option<(SemaphorePermit, Instant)> = None;
    // Moving a timer for every packet is dear, so it is checked against `heard` when it fires.
    let mut alarm = std::pin::pin!(sleep_until(heard + quiet.min(LARGE_PACKET_WITHIN)));
    loop {
        let mut packets = Vec::new();
        let outcome = answer_or_collect(framed, grant, &mut packets);
        if !packets.is_empty() {
            shared.events.send(Event::Packets(connection_id, packets)).await;
            large = None;
        }
        if outcome? {
            return Ok(true);
        }
        large.take_if(|(share, _)| share.num_permits() != framed.awaited());
        let needs_share = large.is_none() && framed.awaited() > SMALL_PACKET;
        tokio::select! {
            biased;
            replies = replies.recv() => {
                let Some(replies) = replies else { return Ok(false) };
                replies.into_iter().try_for_each(|reply| framed.queue(Outgoing::Reply(reply)))?;
            }
            Ok(share) = shared.buffer.acquire_many(framed.awaited() as u32), if needs_share => {
                heard = Instant::now();
                large = Some((share, heard));
            }
            read = framed.exchange(), if !needs_share => {
                read?;
                heard = Instant::now();
            }
            () = &mut alarm, if !needs_share => {
                let deadline = large.as_ref().map_or(heard + quiet, |(_, since)| (heard + quiet).min(*since + LARGE_PACKET_WITHIN));
                if deadline <= Instant::now() {
                    return Err(MqttError::Silent);
                }
                alarm.as_mut().reset(deadline.min(Instant::now() + LARGE_PACKET_WITHIN));
            }
        }
    }
}

/// Deals with the packets that have come. Says whether the last was a goodbye.
fn answer_or_collect(framed: &mut Framed, grant: &Grant, packets: &mut Vec<Packet>) -> Result<bool, MqttError> {
    while let Some(incoming) = framed.next()? {
        match incoming {
            Incoming::Data(mut packet) => {
                if let Packet::Publish(publish) = &mut packet {
                    // From a device, the flag is a wish. The reading is new all the same.
                    publish.retained = false;
                    if !grant.allows(&publish.topic) {
                        publish.defect = Some(Defect::Forbidden);
                    }
                }
                packets.push(packet);
            }
            Incoming::Subscribe { id, filters } => framed.queue(Outgoing::RefuseSubscription { id, filters })?,
            Incoming::Unsubscribe { id, filters } => framed.queue(Outgoing::NoSuchSubscription { id, filters })?,
            Incoming::Ping => framed.queue(Outgoing::Pong)?,
            Incoming::Disconnect(_) => return Ok(true),
            _ => return Err(MqttError::Protocol("a second CONNECT, or one that only a broker sends".into())),
        }
    }
    Ok(false)
}
