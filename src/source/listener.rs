//! The `mqtt_listener` source: devices publish straight to the gateway. It takes readings, and is not a broker.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until, timeout};

use super::Common;
use super::access::{Access, Pass};
use super::door::{self, Guest};
use crate::gateway::{DEVICE_WINDOW, Defect, Event, LinkId, Packet, Peer, Reply};
use crate::limits;
use crate::mqtt::{Connect, Fault, Incoming, Outgoing, Refusal, SMALL_PACKET, Version, Wire};
use crate::plan::{Door, User};
use crate::task::{Hub, Replies};

const CONNECT_WITHIN: Duration = Duration::from_secs(10);
/// A large packet holds its share of the listener's buffer for this long at most.
const LARGE_PACKET_WITHIN: Duration = Duration::from_secs(60);
/// A device without keep-alive may be quiet for this long. Its power may have gone, and its place must come free.
const LONGEST_QUIET: Duration = Duration::from_secs(25 * 3600);

struct Shared {
    hub: Hub,
    access: Access,
    largest_payload: usize,
    buffer: Semaphore,
}

pub(super) async fn run(common: Common, door: Door, users: Vec<User>, largest_payload: usize) {
    let (is_guarded, buffer) =
        (!users.is_empty() || door.checks_certificates(), Semaphore::new(limits::LISTENER_BUFFER));
    let shared = Arc::new(Shared { hub: common.hub.clone(), access: Access::new(users), largest_payload, buffer });
    door::run(common, &door, is_guarded, move |guest| serve(guest, shared.clone())).await;
}

async fn serve(Guest { connection, certified, has_place, .. }: Guest, shared: Arc<Shared>) -> Result<(), String> {
    let mut wire = Wire::new(connection, Version::V311, shared.largest_payload, true);
    let outcome = converse(&mut wire, &shared, certified, has_place).await;
    wire.close().await;
    match outcome {
        Ok(()) | Err(Fault::Closed | Fault::Io(_)) => Ok(()),
        Err(fault) => Err(fault.to_string()),
    }
}

async fn first_packet(wire: &mut Wire) -> Result<Connect, Fault> {
    loop {
        match wire.next() {
            Ok(Some(Incoming::Connect(connect))) => return Ok(connect),
            Ok(None) if wire.awaited() <= SMALL_PACKET => wire.exchange().await?,
            Ok(_) => return Err(Fault::Protocol("the first was no CONNECT of up to 8 KiB".into())),
            Err(Fault::Version) => return wire.queue(Outgoing::Refuse(Refusal::Version)).and(Err(Fault::Version)),
            Err(fault) => return Err(fault),
        }
    }
}

async fn converse(wire: &mut Wire, shared: &Shared, certified: Option<String>, has_place: bool) -> Result<(), Fault> {
    let connect = timeout(CONNECT_WITHIN, first_packet(wire)).await.unwrap_or(Err(Fault::Silent))?;
    let Connect { version, client_id, starts_clean, is_persistent, keep_alive, login } = connect;
    wire.set_version(version);
    if !has_place {
        return wire.queue(Outgoing::Refuse(Refusal::Busy));
    }
    if client_id.len() > limits::NAME_BYTES || client_id.is_empty() && is_persistent && version == Version::V311 {
        wire.queue(Outgoing::Refuse(Refusal::ClientId))?;
        return Err(Fault::Protocol("its client id is too long, or empty for a persistent session".into()));
    }
    let pass = match shared.access.admit(certified, login).await {
        Ok(pass) => pass,
        Err(why) => return wire.queue(Outgoing::Refuse(Refusal::Login)).and(Err(Fault::Denied(why))),
    };
    let assigned = client_id.is_empty().then(|| format!("auto{:016x}", getrandom::u64().unwrap_or_default()));
    // No user can take over the session of another.
    let client =
        Some(pass.user.iter().map(|user| format!("{user}\0")).chain([assigned.clone().unwrap_or(client_id)]).collect());
    let window = (version == Version::V5).then_some(DEVICE_WINDOW.into());
    let (link, mut replies) =
        shared.hub.open(Peer { source: shared.hub.slot, client, starts_clean, is_persistent, window }).await;

    // Nothing else may be sent before the CONNACK.
    let outcome = async {
        let Some(&[Reply::Accepted { session_present }]) = replies.recv().await.as_deref() else {
            return wire.queue(Outgoing::Refuse(Refusal::Busy)).map(|()| false);
        };
        wire.queue(Outgoing::Accept { session_present, assigned: assigned.as_deref() })?;
        let quiet = if keep_alive == 0 { LONGEST_QUIET } else { Duration::from_millis(u64::from(keep_alive) * 1500) };
        receive(wire, shared, &pass, link, &mut replies, quiet).await
    }
    .await;
    shared.hub.send(Event::Closed { link, orderly: matches!(outcome, Ok(true)) }).await;
    outcome.map(drop)
}

/// Says whether the device said goodbye.
async fn receive(
    wire: &mut Wire,
    shared: &Shared,
    pass: &Pass<'_>,
    link: LinkId,
    replies: &mut Replies,
    quiet: Duration,
) -> Result<bool, Fault> {
    let mut heard = Instant::now();
    let mut large: Option<(SemaphorePermit, Instant)> = None;
    // Moving a timer for every packet is dear, so it is checked against `heard` when it fires.
    let mut alarm = std::pin::pin!(sleep_until(heard + quiet.min(LARGE_PACKET_WITHIN)));
    loop {
        let mut packets = Vec::new();
        let outcome = answer_or_collect(wire, pass, &mut packets);
        if !packets.is_empty() {
            shared.hub.send(Event::Packets(link, packets)).await;
            large = None;
        }
        if outcome? {
            return Ok(true);
        }
        large.take_if(|(share, _)| share.num_permits() != wire.awaited());
        let needs_share = large.is_none() && wire.awaited() > SMALL_PACKET;
        tokio::select! {
            biased;
            replies = replies.recv() => {
                let Some(replies) = replies else { return Ok(false) };
                replies.into_iter().try_for_each(|reply| wire.queue(Outgoing::Reply(reply)))?;
            }
            Ok(share) = shared.buffer.acquire_many(wire.awaited() as u32), if needs_share => {
                heard = Instant::now();
                large = Some((share, heard));
            }
            read = wire.exchange(), if !needs_share => {
                read?;
                heard = Instant::now();
            }
            () = &mut alarm, if !needs_share => {
                let deadline = large.as_ref().map_or(heard + quiet, |(_, since)| (heard + quiet).min(*since + LARGE_PACKET_WITHIN));
                if deadline <= Instant::now() {
                    return Err(Fault::Silent);
                }
                alarm.as_mut().reset(deadline.min(Instant::now() + LARGE_PACKET_WITHIN));
            }
        }
    }
}

/// Deals with the packets that have come. Says whether the last was a goodbye.
fn answer_or_collect(wire: &mut Wire, pass: &Pass, packets: &mut Vec<Packet>) -> Result<bool, Fault> {
    while let Some(incoming) = wire.next()? {
        match incoming {
            Incoming::Data(mut packet) => {
                if let Packet::Publish(publish) = &mut packet {
                    // From a device, the flag is a wish. The reading is new all the same.
                    publish.retained = false;
                    if !pass.allows(&publish.topic) {
                        publish.defect = Some(Defect::Forbidden);
                    }
                }
                packets.push(packet);
            }
            Incoming::Subscribe { id, filters } => wire.queue(Outgoing::RefuseSubscription { id, filters })?,
            Incoming::Unsubscribe { id, filters } => wire.queue(Outgoing::NoSuchSubscription { id, filters })?,
            Incoming::Ping => wire.queue(Outgoing::Pong)?,
            Incoming::Disconnect(_) => return Ok(true),
            _ => return Err(Fault::Protocol("a second CONNECT, or one that only a broker sends".into())),
        }
    }
    Ok(false)
}
