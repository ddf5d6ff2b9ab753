//! A connection to one broker.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiVersionsRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::sasl::Login;
use crate::net::{self, Connection, Remote, Uplink};

/// This has room for the metadata of a topic with thousands of partitions.
const MAX_RESPONSE_BYTES: u32 = 512 << 10;
const NOT_KAFKA: &str = "its answer is not Kafka's; check the port, and whether it wants `kafkas://`";

pub(super) struct Broker {
    stream: Connection,
    versions: Vec<ApiVersion>,
    /// The correlation id and the version of the last request.
    last: (i32, i16),
}

fn explain(error: std::io::Error) -> String {
    match error.kind() {
        std::io::ErrorKind::UnexpectedEof => {
            "it has closed the connection. If that goes on, check whether it wants `sasl` or `kafkas://`".into()
        }
        _ => net::explain(&error),
    }
}

impl Broker {
    pub async fn connect(uplink: &Uplink, remote: &Remote, login: Option<&Login>) -> Result<Broker, String> {
        let stream = uplink.connect(remote).await.map_err(|error| net::explain(&error))?;
        let mut broker = Broker { stream, versions: Vec::new(), last: (0, 0) };
        broker.write(&ApiVersionsRequest::default(), 0).await?;
        broker.versions = broker.receive::<ApiVersionsRequest>().await?.api_keys;
        if let Some(login) = login {
            login.log_in(&mut broker).await?;
        }
        Ok(broker)
    }

    pub async fn ask<R: Request>(&mut self, request: &R, versions: RangeInclusive<i16>) -> Result<R::Response, String> {
        self.send(request, versions).await?;
        self.receive::<R>().await
    }

    /// Sends a request in the highest of these versions that the broker has.
    pub async fn send<R: Request>(&mut self, request: &R, versions: RangeInclusive<i16>) -> Result<(), String> {
        let offered = self.versions.iter().find(|offered| offered.api_key == R::KEY);
        let is_offered = |version: &i16| {
            offered.is_some_and(|offered| (offered.min_version..=offered.max_version).contains(version))
        };
        let version = versions.rev().find(is_offered);
        self.write(
            request,
            version.ok_or_else(|| format!("it has no known version of the request with the key {}", R::KEY))?,
        )
        .await
    }

    async fn write<R: Request>(&mut self, request: &R, version: i16) -> Result<(), String> {
        self.last = (self.last.0.wrapping_add(1), version);
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.last.0)
            .with_client_id(Some("tidegate".into()));
        let mut frame = vec![0; 4];
        let encoded =
            header.encode(&mut frame, R::header_version(version)).and_then(|()| request.encode(&mut frame, version));
        encoded.map_err(|error| error.to_string())?;
        let length = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&length.to_be_bytes());
        self.stream.write_all(&frame).await.map_err(explain)?;
        self.stream.flush().await.map_err(explain)
    }

    /// The response to the last request.
    pub async fn receive<R: Request>(&mut self) -> Result<R::Response, String> {
        let (id, version) = self.last;
        let length = self.stream.read_u32().await.map_err(explain)?;
        if length > MAX_RESPONSE_BYTES {
            return Err(NOT_KAFKA.into());
        }
        let mut frame = vec![0; length as usize];
        self.stream.read_exact(&mut frame).await.map_err(explain)?;
        let mut frame = Bytes::from(frame);
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version)).ok();
        let response = header
            .filter(|header| header.correlation_id == id)
            .and_then(|_| R::Response::decode(&mut frame, version).ok());
        response.ok_or_else(|| NOT_KAFKA.into())
    }
}
