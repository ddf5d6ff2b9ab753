//! The `mqtt` and `mqtt_listener` sources.

use std::net::Ipv4Addr;

use serde::Deserialize;

use super::decoding::Intake;
use crate::config::broker::BrokerKeys;
use crate::decode::TopicFilter;
use crate::plan::{ANY_HOLDER, OWN_NAME, Transport, User};
use crate::settings::tls::{ListenKeys, Passwords};
use crate::settings::{LoadContext, Result, Secret, Setting, Spanned, Table, distinct, error_at, plain, required};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct TopicKeys {
    /// [Topic filters](sources.md#mqtt). A listener rejects other topics. Default: a listener takes all.
    topics: Setting<Vec<Spanned<TopicFilter>>>,
    /// Filters to ignore.
    exclude: Option<Vec<TopicFilter>>,
}

impl TopicKeys {
    fn compile(&self, intake: &mut Intake) -> Result<()> {
        intake.topics = distinct(&self.topics)?.unwrap_or_else(|| vec![TopicFilter::everything()]);
        intake.exclude = self.exclude.clone().unwrap_or_default();
        Ok(())
    }
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SubscriberKeys {
    /// Take retained messages as readings. Over MQTT 3.1.1 they count again at every reconnect. Default: `false`.
    retained: Option<bool>,
}

pub(super) fn subscriber(table: &mut Table, intake: &mut Intake, context: &LoadContext) -> Result<Transport> {
    let (broker, topics) = (table.take::<BrokerKeys>()?, table.take::<TopicKeys>()?);
    intake.takes_retained = table.take_last::<SubscriberKeys>()?.retained.unwrap_or(false);
    let broker = broker.compile(&table.kind, context)?;
    topics.compile(intake)?;
    let filters = required(&topics.topics, &table.kind, "topics = [\"plant/{device}\"]")?;
    Ok(Transport::Mqtt { broker, subscriptions: subscriptions(filters.get_ref())? })
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ListenerKeys {
    /// Who may connect; see [`[[source.user]]`](#sourceuser).
    user: Option<Vec<UserTable>>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a [[source.user]] table")]
pub struct UserTable {
    /// The user name, or the common name in a certificate. `"*"` is the holder of any other certificate. Required.
    name: Spanned<String>,
    /// What `tidegate hash-password` prints. Without it, the user needs a certificate.
    password_hash: Setting<Secret>,
    /// The filters that it may publish on, in which `{user}` is its name. Required.
    topics: Vec<Spanned<TopicFilter>>,
}

pub(super) fn listener(table: &mut Table, intake: &mut Intake, context: &LoadContext) -> Result<Transport> {
    let (listen, topics) = (table.take::<ListenKeys>()?, table.take::<TopicKeys>()?);
    let tables = table.take_last::<ListenerKeys>()?.user.unwrap_or_default();
    topics.compile(intake)?;
    let passwords =
        if tables.iter().any(|user| user.password_hash.is_some()) { Passwords::Some } else { Passwords::None };
    let listen = listen.compile(((Ipv4Addr::LOCALHOST, 1883).into(), 2000), passwords, context)?;
    crate::config::unique("user", tables.iter().map(|user| user.name.clone()))?;
    let user = |UserTable { name, password_hash, topics }| match &password_hash {
        Some(_) if name.get_ref() == ANY_HOLDER => {
            error_at(&name, "\"*\" stands for certificates; a user with a password needs a name")
        }
        Some(hash) if !crate::util::password::is_hash(&hash.get_ref().0) => {
            error_at(hash, "expected what `tidegate hash-password` prints")
        }
        None if !listen.checks_certificates() => {
            error_at(&name, "this user needs a `password_hash`, or the source a tls.client_ca_file")
        }
        _ if let Some(wide) = topics.iter().find(|filter| filter.get_ref().variables().any(|own| own != OWN_NAME)) => {
            error_at(wide, "the only variable here is `{user}`, for the user's own name; to allow any name, write `+`")
        }
        _ => {
            let topics = topics.iter().map(|filter| filter.get_ref().clone()).collect();
            Ok(User { name: name.get_ref().clone(), password_hash: plain(&password_hash), topics })
        }
    };
    Ok(Transport::Listener { users: tables.into_iter().map(user).collect::<Result<_>>()?, listen })
}

/// The filters to subscribe to. A broker delivers a message once for each that matches, so no two may overlap.
fn subscriptions(topics: &[Spanned<TopicFilter>]) -> Result<Vec<String>> {
    let mut widest: Vec<&Spanned<TopicFilter>> = Vec::new();
    for filter in topics {
        if !widest.iter().any(|kept| kept.get_ref().covers(filter.get_ref())) {
            widest.retain(|kept| !filter.get_ref().covers(kept.get_ref()));
            widest.push(filter);
        }
    }
    for (at, filter) in widest.iter().enumerate() {
        if let Some(other) = widest[..at].iter().find(|other| other.get_ref().overlaps(filter.get_ref())) {
            let advice = "narrow one of them, or add a filter that covers both";
            let other = other.get_ref().subscription();
            return error_at(
                filter,
                format!("some topics match both this and `{other}`, and would count twice; {advice}"),
            );
        }
    }
    Ok(widest.iter().map(|filter| filter.get_ref().subscription()).collect())
}
