//! Who may connect to the listener, and on which topics each user may publish.

use hashbrown::HashMap;
use ring::digest::{SHA256, digest};
use tokio::sync::Mutex;

use super::settings::{ANY_CERTIFICATE, USER_VARIABLE, User};
use crate::decode::TopicFilter;
use crate::settings::Secret;
use crate::util::password;

pub(super) struct Access {
    users: Vec<User>,
    /// A fast hash of each verified password, so that a device's reconnects cost little. The lock also allows only one
    /// slow hash at a time, which bounds their memory.
    verified: Mutex<HashMap<String, Vec<u8>>>,
}

/// The identity and the permissions of an admitted device.
#[derive(Default)]
pub(super) struct Grant<'a> {
    pub user: Option<String>,
    /// `None` allows every topic.
    topics: Option<&'a [TopicFilter]>,
}

impl Grant<'_> {
    pub fn allows(&self, topic: &[u8]) -> bool {
        let Some(filters) = self.topics else { return true };
        let names_this_user = |filter: &TopicFilter, topic| {
            filter.variable(USER_VARIABLE, topic).is_none_or(|name| Some(name) == self.user.as_deref())
        };
        let Ok(topic) = str::from_utf8(topic) else { return false };
        filters.iter().any(|filter| filter.matches(topic) && names_this_user(filter, topic))
    }
}

impl Access {
    pub fn new(users: Vec<User>) -> Access {
        Access { users, verified: Mutex::default() }
    }

    fn user(&self, name: &str) -> Option<&User> {
        self.users.iter().find(|user| user.name == name)
    }

    /// Authenticates a device. The error is for the log, and never quotes an unknown login name, which could be a
    /// password typed in the wrong field.
    pub async fn admit(
        &self,
        certificate_name: Option<String>,
        login: Option<(String, Secret)>,
    ) -> Result<Grant<'_>, String> {
        if self.users.is_empty() {
            return Ok(Grant { user: certificate_name, topics: None });
        }
        let (user, name) = match (certificate_name, login) {
            (Some(name), _) => match self.user(&name).or(self.user(ANY_CERTIFICATE)) {
                Some(user) if !name.is_empty() => (user, name),
                _ => return Err(format!("its certificate is for {name:?}, which is no user")),
            },
            (None, None) => return Err("it gave no user name and password".into()),
            (None, Some((name, password))) => (self.check_password(&name, password).await?, name),
        };
        Ok(Grant { user: Some(name), topics: Some(&user.topics) })
    }

    async fn check_password(&self, name: &str, Secret(password): Secret) -> Result<&User, String> {
        let user = self.user(name).filter(|user| user.password_hash.is_some());
        // An unknown name is checked against another user's hash, so that it takes as long as a known name.
        let Secret(hash) =
            user.into_iter().chain(&self.users).find_map(|user| user.password_hash.clone()).unwrap_or_default();
        let fast_hash = digest(&SHA256, format!("{hash}{password}").as_bytes()).as_ref().to_vec();
        let mut verified = self.verified.lock().await;
        let is_correct = verified.get(name) == Some(&fast_hash)
            || tokio::task::spawn_blocking(move || password::verify(&password, &hash)).await.unwrap_or(false);
        match user {
            Some(user) if is_correct => {
                verified.insert(name.into(), fast_hash);
                Ok(user)
            }
            Some(_) => Err(format!("it gave a wrong password for `{name}`")),
            None => Err("it gave a user name that has no password here".into()),
        }
    }
}
