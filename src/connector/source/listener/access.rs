//! Who may connect to the listener, and what each may publish on.

use hashbrown::HashMap;
use ring::digest::{SHA256, digest};
use tokio::sync::Mutex;

use super::settings::{ANY_HOLDER, OWN_NAME, User};
use crate::decode::TopicFilter;
use crate::settings::Secret;
use crate::util::password;

pub(super) struct Access {
    users: Vec<User>,
    /// A quick hash of each password that was right, so that a device's reconnects cost little. The lock also makes the
    /// slow hashes take turns, which bounds their memory.
    verified: Mutex<HashMap<String, Vec<u8>>>,
}

/// What a device has been let in as.
#[derive(Default)]
pub(super) struct Grant<'a> {
    pub user: Option<String>,
    /// Absent for all.
    topics: Option<&'a [TopicFilter]>,
}

impl Grant<'_> {
    pub fn allows(&self, topic: &[u8]) -> bool {
        let Some(filters) = self.topics else { return true };
        let is_own = |filter: &TopicFilter, topic| {
            filter.variable(OWN_NAME, topic).is_none_or(|name| Some(name) == self.user.as_deref())
        };
        str::from_utf8(topic)
            .is_ok_and(|topic| filters.iter().any(|filter| filter.matches(topic) && is_own(filter, topic)))
    }
}

impl Access {
    pub fn new(users: Vec<User>) -> Access {
        Access { users, verified: Mutex::default() }
    }

    fn user(&self, name: &str) -> Option<&User> {
        self.users.iter().find(|user| user.name == name)
    }

    /// The error is for the log. It doesn't quote a name that is unknown, which may be a password in the wrong place.
    pub async fn admit(&self, certified: Option<String>, login: Option<(String, Secret)>) -> Result<Grant<'_>, String> {
        let (user, name) = match (certified, login) {
            (user, _) if self.users.is_empty() => return Ok(Grant { user, topics: None }),
            (Some(name), _) => match self.user(&name).or(self.user(ANY_HOLDER)).filter(|_| !name.is_empty()) {
                Some(user) => (user, name),
                None => return Err(format!("its certificate is for {name:?}, which is no user")),
            },
            (None, None) => return Err("it gave no user name and password".into()),
            (None, Some((name, password))) => (self.check_password(&name, password).await?, name),
        };
        Ok(Grant { user: Some(name), topics: Some(&user.topics) })
    }

    async fn check_password(&self, name: &str, Secret(password): Secret) -> Result<&User, String> {
        let user = self.user(name).filter(|user| user.password_hash.is_some());
        // An unknown name takes as long as a known one.
        let Secret(hash) =
            user.into_iter().chain(&self.users).find_map(|user| user.password_hash.clone()).unwrap_or_default();
        let quick = digest(&SHA256, format!("{hash}{password}").as_bytes()).as_ref().to_vec();
        let mut verified = self.verified.lock().await;
        let is_right = verified.get(name) == Some(&quick)
            || tokio::task::spawn_blocking(move || password::verify(&password, &hash)).await.unwrap_or(false);
        match user {
            Some(user) if is_right => {
                verified.insert(name.into(), quick);
                Ok(user)
            }
            Some(_) => Err(format!("it gave a wrong password for `{name}`")),
            None => Err("it gave a user name that has no password here".into()),
        }
    }
}
