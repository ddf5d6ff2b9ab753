//! The settings of an `mqtt_listener` source.

use std::net::Ipv4Addr;

use serde::Deserialize;

use crate::connector::source::topics::TopicKeys;
use crate::connector::source::{Intake, Source, SourceContext};
use crate::connector::task::Task;
use crate::decode::TopicFilter;
use crate::gateway::Gateway;
use crate::net::ListenConfig;
use crate::plan::{MqttRole, SourcePlan, Transport};
use crate::settings::tls::{ListenKeys, Passwords};
use crate::settings::{LoadContext, Result, Secret, Setting, Spanned, Table, error_at, plain, unique};

#[cfg(test)]
use crate::settings::reference::{Section, group, inner_table, section};

#[derive(PartialEq)]
pub struct MqttListener {
    listen: ListenConfig,
    users: Vec<User>,
}

/// The user name that matches the holder of any certificate.
pub const ANY_CERTIFICATE: &str = "*";

/// The variable in a user's topic filters that stands for the user's name.
pub const USER_VARIABLE: &str = "user";

#[derive(Clone, Debug, PartialEq)]
pub struct User {
    pub name: String,
    /// A user without a password needs a certificate.
    pub password_hash: Option<Secret>,
    pub topics: Vec<TopicFilter>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct ListenerKeys {
    /// Who may connect; see [`[[source.user]]`](#sourceuser).
    user: Option<Vec<UserTable>>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a [[source.user]] table")]
struct UserTable {
    /// The user name, or the common name in a certificate. `"*"` is the holder of any other certificate. Required.
    name: Spanned<String>,
    /// What `tidegate hash-password` prints. Without it, the user needs a certificate.
    password_hash: Setting<Secret>,
    /// The filters that it may publish on, in which `{user}` is its name. Required.
    topics: Vec<Spanned<TopicFilter>>,
}

impl UserTable {
    fn compile(self, listen: &ListenConfig) -> Result<User> {
        let UserTable { name, password_hash, topics } = self;
        if let Some(hash) = &password_hash {
            if name.get_ref() == ANY_CERTIFICATE {
                return error_at(&name, "\"*\" stands for certificates; a user with a password needs a name");
            }
            if !crate::util::password::is_hash(&hash.get_ref().0) {
                return error_at(hash, "expected what `tidegate hash-password` prints");
            }
        } else if !listen.checks_certificates() {
            return error_at(&name, "this user needs a `password_hash`, or the source a tls.client_ca_file");
        }
        for filter in &topics {
            if filter.get_ref().variables().any(|variable| variable != USER_VARIABLE) {
                return error_at(
                    filter,
                    "the only variable here is `{user}`, for the user's own name; to allow any name, write `+`",
                );
            }
        }
        let topics = topics.iter().map(|filter| filter.get_ref().clone()).collect();
        Ok(User { name: name.get_ref().clone(), password_hash: plain(&password_hash), topics })
    }
}

impl Source for MqttListener {
    const TYPE: &'static str = "mqtt_listener";

    fn compile(table: &mut Table, intake: &mut Intake, context: &LoadContext) -> Result<Self> {
        let listen = table.take::<ListenKeys>()?;
        let topics = table.take::<TopicKeys>()?;
        let tables = table.take_last::<ListenerKeys>()?.user.unwrap_or_default();
        topics.compile(intake)?;
        let passwords =
            if tables.iter().any(|user| user.password_hash.is_some()) { Passwords::Some } else { Passwords::None };
        let listen = listen.compile(((Ipv4Addr::LOCALHOST, 1883).into(), 2000), passwords, context)?;
        unique("user", tables.iter().map(|user| user.name.clone()))?;
        let users = tables.into_iter().map(|user| user.compile(&listen)).collect::<Result<_>>()?;
        Ok(MqttListener { listen, users })
    }

    fn start(&self, context: SourceContext, plan: &SourcePlan, _: &Gateway) -> Task {
        Box::pin(super::run(context, self.listen.clone(), self.users.clone(), plan.decoding.max_payload))
    }

    #[cfg(test)]
    fn reference() -> Vec<Section> {
        vec![
            section("Topics", &["mqtt_listener"], [group::<TopicKeys>()]),
            section("Listening", &["mqtt_listener"], [group::<ListenKeys>()]),
            section("Users", &["mqtt_listener"], [group::<ListenerKeys>()]),
            inner_table::<UserTable>("`[[source.user]]`"),
        ]
    }
}

impl Transport for MqttListener {
    fn claim(&self) -> Option<String> {
        self.listen.claim()
    }

    fn mqtt_role(&self) -> Option<MqttRole<'_>> {
        Some(MqttRole::Listener(self.listen.address))
    }
}
