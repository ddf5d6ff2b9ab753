//! Logging in to a broker: PLAIN (RFC 4616) and SCRAM (RFC 5802).

use std::num::NonZeroU32;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use ring::{digest, hmac, pbkdf2};
use serde::Deserialize;

use super::broker::Broker;
use crate::settings::Secret;

/// Those that Kafka allows. Fewer would make the password easier to guess for whoever plays the broker.
const ITERATIONS: std::ops::RangeInclusive<u32> = 4096..=16_384;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) enum Mechanism {
    #[serde(rename = "plain", alias = "PLAIN")]
    Plain,
    #[serde(rename = "scram-sha-256", alias = "SCRAM-SHA-256")]
    ScramSha256,
    #[serde(rename = "scram-sha-512", alias = "SCRAM-SHA-512")]
    ScramSha512,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Login {
    pub mechanism: Mechanism,
    pub username: String,
    pub password: Secret,
}

type Scram = (pbkdf2::Algorithm, hmac::Algorithm);

async fn exchange(broker: &mut Broker, message: String) -> Result<Bytes, String> {
    let response = broker.ask(&SaslAuthenticateRequest::default().with_auth_bytes(message.into()), 0..=1).await?;
    match response.error_code.err() {
        None => Ok(response.auth_bytes),
        Some(error) => Err(format!("it refuses the login ({error}); check `sasl`, `username` and `password`")),
    }
}

fn attribute<'a>(message: &'a str, name: &str) -> Option<&'a str> {
    message.split(',').find_map(|part| part.strip_prefix(name))
}

impl Login {
    pub async fn log_in(&self, broker: &mut Broker) -> Result<(), String> {
        let (name, scram) = match self.mechanism {
            Mechanism::Plain => ("PLAIN", None),
            Mechanism::ScramSha256 => ("SCRAM-SHA-256", Some((pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256))),
            Mechanism::ScramSha512 => ("SCRAM-SHA-512", Some((pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512))),
        };
        let handshake = broker.ask(&SaslHandshakeRequest::default().with_mechanism(name.into()), 1..=1).await?;
        if handshake.error_code != 0 {
            let offered = Vec::from_iter(handshake.mechanisms.iter().map(|name| name.as_str()));
            return Err(format!("it has no SASL {name} on this port, but only {offered:?}"));
        }
        match scram {
            Some(scram) => self.prove(broker, scram).await,
            None => exchange(broker, format!("\0{}\0{}", self.username, self.password.0)).await.map(drop),
        }
    }

    async fn prove(&self, broker: &mut Broker, scram: Scram) -> Result<(), String> {
        let mut random = [0; 18];
        getrandom::fill(&mut random).map_err(|error| error.to_string())?;
        let nonce = BASE64_STANDARD.encode(random);
        let first = format!("n={},r={nonce}", self.username.replace('=', "=3D").replace(',', "=2C"));
        let challenge = exchange(broker, format!("n,,{first}")).await?;
        let challenge = String::from_utf8_lossy(&challenge);
        let (last, signature) =
            self.answer(scram, &first, &nonce, &challenge).ok_or("its SCRAM challenge is not valid")?;
        let verdict = exchange(broker, last).await?;
        if attribute(&String::from_utf8_lossy(&verdict), "v=") != Some(&signature) {
            return Err("it can't prove that it knows the password".into());
        }
        Ok(())
    }

    /// The client's last message, and the signature that the broker must give for it.
    fn answer(&self, (derivation, mac): Scram, first: &str, nonce: &str, challenge: &str) -> Option<(String, String)> {
        let both_nonces = attribute(challenge, "r=").filter(|both| both.starts_with(nonce))?;
        let salt = BASE64_STANDARD.decode(attribute(challenge, "s=")?).ok()?;
        let iterations = attribute(challenge, "i=")?.parse().ok().filter(|count| ITERATIONS.contains(count))?;
        let mut salted = vec![0; mac.digest_algorithm().output_len()];
        // Kafka takes the password's bytes as they are, without SASLprep.
        pbkdf2::derive(derivation, NonZeroU32::new(iterations)?, &salt, self.password.0.as_bytes(), &mut salted);

        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(mac, key), text.as_bytes());
        let unproven = format!("c=biws,r={both_nonces}");
        let transcript = format!("{first},{challenge},{unproven}");
        let client_key = sign(&salted, "Client Key");
        let signature = sign(digest::digest(mac.digest_algorithm(), client_key.as_ref()).as_ref(), &transcript);
        let proof =
            Vec::from_iter(client_key.as_ref().iter().zip(signature.as_ref()).map(|(key, signed)| key ^ signed));
        let expected = sign(sign(&salted, "Server Key").as_ref(), &transcript);
        Some((format!("{unproven},p={}", BASE64_STANDARD.encode(proof)), BASE64_STANDARD.encode(expected)))
    }
}
