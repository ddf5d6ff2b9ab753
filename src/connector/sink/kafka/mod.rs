//! The `kafka` sink: a producer with `acks=all`. One batch is under way at a time, so no retry can reorder a key's
//! records.

mod broker;
mod records;
mod sasl;
mod settings;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use broker::Broker;
use kafka_protocol::error::{ParseResponseErrorCode, ResponseError};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{MetadataRequest, MetadataResponse, ProduceRequest, TopicName};
use records::KeyedRecord;

use super::driver::{Answer, Cause, Failure, Terms};
use super::requests::Protocol;
use super::transport::sleep_until;
use crate::gateway::OutboundRecord;
use crate::model::time::{Mono, Span};
use crate::net::{self, Remote, Uplink};
use crate::util::clock::since_boot;

pub(super) use settings::KafkaSink;

/// The waits before a batch's further attempts. They cover the move of a leader, so that the sink doesn't count as down
/// for it.
const RETRY_WAITS: [Span; 3] = [Span::ZERO, Span(200), Span::SECOND];
/// The topic may gain partitions.
const METADATA_LIFE: Span = Span::seconds(300);
const MAX_THROTTLE: Span = Span::seconds(300);

struct Producer {
    settings: KafkaSink,
    uplink: Uplink,
}

#[derive(Default)]
struct Cluster {
    /// The leader of each partition, if it has one.
    leaders: Vec<Option<Remote>>,
    /// When the leaders have to be asked for again.
    stale_at: Mono,
    /// The open connections, by host and port.
    brokers: BTreeMap<String, Broker>,
    throttled_until: Mono,
}

/// Why some records of a batch are not stored.
enum ProduceError {
    /// Another attempt may do.
    Passing(String),
    Lasting(String),
    Refused(String),
}

fn trouble(broker: &Remote, error: ResponseError) -> ProduceError {
    let said = format!("{broker} said {error}");
    match error {
        ResponseError::MessageTooLarge | ResponseError::RecordListTooLarge | ResponseError::InvalidRecord => {
            ProduceError::Refused(said)
        }
        ResponseError::InvalidTimestamp => ProduceError::Lasting(format!("{said}; check the gateway's clock")),
        ResponseError::UnknownTopicOrPartition => {
            ProduceError::Passing(format!("{said}; check that the `topic` exists"))
        }
        _ if error.is_retriable() => ProduceError::Passing(said),
        _ => ProduceError::Lasting(said),
    }
}

impl From<ProduceError> for Failure {
    fn from(trouble: ProduceError) -> Failure {
        Failure::new(
            Cause::Other,
            match trouble {
                ProduceError::Passing(reason) => format!("waits: {reason}"),
                ProduceError::Lasting(reason) | ProduceError::Refused(reason) => format!("is paused: {reason}"),
            },
        )
    }
}

fn unreachable(broker: &Remote) -> impl Fn(String) -> ProduceError {
    move |error| ProduceError::Passing(format!("can't use {broker}: {error}"))
}

impl Producer {
    fn new(settings: KafkaSink) -> Producer {
        Producer { settings, uplink: Uplink::new(None, false) }
    }

    fn topic(&self) -> TopicName {
        TopicName(self.settings.topic.clone().into())
    }

    async fn broker<'c>(&self, cluster: &'c mut Cluster, remote: &Remote) -> Result<&'c mut Broker, String> {
        Ok(match cluster.brokers.entry(remote.to_string()) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(place) => {
                place.insert(Broker::connect(&self.uplink, remote, self.settings.login.as_ref()).await?)
            }
        })
    }

    /// Asks the known brokers in turn, until one says who leads the topic's partitions.
    async fn find_leaders(&self, cluster: &mut Cluster) -> Result<(), ProduceError> {
        let request = MetadataRequest::default()
            .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(self.topic()))]));
        let mut remotes = self.settings.bootstrap.clone();
        for leader in cluster.leaders.iter().flatten() {
            if !remotes.contains(leader) {
                remotes.push(leader.clone());
            }
        }
        let mut first_trouble = None;
        for remote in remotes {
            let asking = async { self.broker(cluster, &remote).await?.ask(&request, 1..=8).await };
            match self.uplink.within(self.settings.timeout, asking).await.unwrap_or(Err(net::NO_ANSWER.into())) {
                Ok(metadata) => return self.take_metadata(cluster, &remote, metadata),
                Err(error) => {
                    cluster.brokers.remove(&remote.to_string());
                    first_trouble.get_or_insert(unreachable(&remote)(error));
                }
            }
        }
        first_trouble.map_or(Ok(()), Err)
    }

    fn take_metadata(
        &self,
        cluster: &mut Cluster,
        asked: &Remote,
        metadata: MetadataResponse,
    ) -> Result<(), ProduceError> {
        let topic = metadata.topics.iter().find(|topic| topic.name == Some(self.topic()));
        let Some(topic) = topic.filter(|topic| topic.error_code == 0 && !topic.partitions.is_empty()) else {
            let error = topic.and_then(|topic| topic.error_code.err());
            return Err(trouble(asked, error.unwrap_or(ResponseError::UnknownTopicOrPartition)));
        };
        cluster.leaders = vec![None; topic.partitions.len()];
        for partition in &topic.partitions {
            let leader = metadata.brokers.iter().find(|broker| broker.node_id == partition.leader_id);
            if let Some((place, leader)) = cluster.leaders.get_mut(partition.partition_index as usize).zip(leader) {
                *place =
                    Some(Remote { host: leader.host.to_string(), port: leader.port as u16, tls: asked.tls.clone() });
            }
        }
        cluster.stale_at = since_boot() + METADATA_LIFE;
        Ok(())
    }

    /// A request for each leader.
    fn requests(
        &self,
        cluster: &Cluster,
        records: &[KeyedRecord],
    ) -> Result<BTreeMap<String, (Remote, ProduceRequest)>, ProduceError> {
        let mut by_partition = BTreeMap::<usize, Vec<&KeyedRecord>>::new();
        for record in records {
            by_partition.entry(record.partition(cluster.leaders.len())).or_default().push(record);
        }
        // The broker gives up on its replicas first, so that it can say so.
        let timeout_ms = i32::try_from(self.settings.timeout.0 / 2).unwrap_or(i32::MAX);
        let topic = TopicProduceData::default().with_name(self.topic());
        let empty = ProduceRequest::default().with_acks(-1).with_timeout_ms(timeout_ms).with_topic_data(vec![topic]);
        let mut requests = BTreeMap::new();
        for (index, records) in by_partition {
            let leader = cluster.leaders.get(index).and_then(Option::as_ref);
            let leader = leader.ok_or_else(|| ProduceError::Passing(format!("partition {index} has no leader")))?;
            let batch = records::encode(&records, self.settings.gzip).map_err(ProduceError::Refused)?;
            let (_, request) = requests.entry(leader.to_string()).or_insert_with(|| (leader.clone(), empty.clone()));
            request.topic_data[0]
                .partition_data
                .push(PartitionProduceData::default().with_index(index as i32).with_records(Some(batch)));
        }
        Ok(requests)
    }

    /// Sends the records to their leaders, and keeps those that are not stored.
    async fn produce(&self, cluster: &mut Cluster, records: &mut Vec<KeyedRecord>) -> Result<(), ProduceError> {
        let requests = self.requests(cluster, records)?;
        for (remote, request) in requests.values() {
            let sending = async { self.broker(cluster, remote).await?.send(request, 3..=8).await };
            sending.await.map_err(unreachable(remote))?;
        }
        let mut outcome = Ok(());
        let mut is_stored = vec![false; cluster.leaders.len()];
        for (remote, _) in requests.values() {
            let receiving = async { self.broker(cluster, remote).await?.receive::<ProduceRequest>().await };
            let response = match receiving.await {
                Ok(response) => response,
                Err(error) => {
                    outcome = Err(unreachable(remote)(error));
                    continue;
                }
            };
            // A throttled write has succeeded. It is the next one that has to wait.
            let throttled_until = since_boot() + Span(response.throttle_time_ms.into()).min(MAX_THROTTLE);
            cluster.throttled_until = cluster.throttled_until.max(throttled_until);
            for partition in response.responses.iter().flat_map(|topic| &topic.partition_responses) {
                match (partition.error_code.err(), is_stored.get_mut(partition.index as usize)) {
                    (Some(error), _) => outcome = Err(trouble(remote, error)),
                    (None, Some(is_stored)) => *is_stored = true,
                    (None, None) => {}
                }
            }
        }
        records.retain(|record| is_stored.get(record.partition(is_stored.len())) != Some(&true));
        match outcome {
            Ok(()) if !records.is_empty() => Err(ProduceError::Passing("a broker's answer lacks a partition".into())),
            outcome => outcome,
        }
    }
}

impl Protocol for Producer {
    type Session = Cluster;
    type Request = Vec<KeyedRecord>;

    async fn connect(&self) -> Result<(Cluster, Terms), Failure> {
        let mut cluster = Cluster::default();
        self.find_leaders(&mut cluster).await?;
        let description =
            format!("delivers to the topic {} with {} partitions", self.settings.topic, cluster.leaders.len());
        Ok((cluster, Terms { description, window: 1, is_greeted: true, timeout: Some(self.settings.timeout) }))
    }

    fn compose(&self, records: &[&OutboundRecord]) -> Result<Option<(Vec<KeyedRecord>, usize)>, String> {
        let records = Vec::from_iter(records.iter().map(|outbound| KeyedRecord::of(outbound)));
        let bytes = records.iter().map(KeyedRecord::bytes).sum();
        Ok(Some((records, bytes)))
    }

    async fn send(&self, cluster: &mut Cluster, mut records: Vec<KeyedRecord>, extra: Span) -> Result<Answer, Failure> {
        let mut waits = RETRY_WAITS.into_iter();
        loop {
            if cluster.throttled_until > since_boot() {
                sleep_until(Some(cluster.throttled_until)).await;
            }
            let mut outcome = if cluster.stale_at <= since_boot() { self.find_leaders(cluster).await } else { Ok(()) };
            if outcome.is_ok() {
                let produced =
                    self.uplink.within(self.settings.timeout + extra, self.produce(cluster, &mut records)).await;
                outcome = produced
                    .ok_or_else(|| Failure::new(Cause::Silence, format!("can't reach a broker: {}", net::NO_ANSWER)))?;
            }
            let Err(trouble) = outcome else { return Ok(Answer::Taken(None)) };
            // A connection may be closed, or have an answer that was not read.
            cluster.brokers.clear();
            match (trouble, waits.next()) {
                (ProduceError::Refused(reason), _) => return Ok(Answer::Refused(reason)),
                (ProduceError::Passing(_), Some(wait)) => tokio::time::sleep(wait.to_duration()).await,
                (trouble, _) => return Err(trouble.into()),
            }
            cluster.stale_at = Mono::MIN;
        }
    }
}
