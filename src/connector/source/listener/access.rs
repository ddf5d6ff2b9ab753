//! Who may connect to the listener, and on which topics each user may publish.

use std::sync::PoisonError;
use std::time::Duration;

use hashbrown::HashSet;
use ring::digest::{SHA256, digest};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::settings::{ANY_CERTIFICATE, USER_VARIABLE, User};
use crate::connector::mqtt::{Login, Refusal};
use crate::decode::TopicFilter;
use crate::settings::Secret;
use crate::util::password;

/// A device that has waited this long for its turn has given up.
const MAX_WAIT: Duration = Duration::from_secs(30);
const MAX_WRONG_LOGINS: usize = 4096;

pub(super) struct Access {
    users: Vec<User>,
    verdicts: std::sync::Mutex<Verdicts>,
    /// A queue for each user, and a last one for unknown names. Only the first of each waits for `hasher`, so that
    /// wrong passwords for one name hold up no other.
    queues: Vec<Mutex<()>>,
    /// One slow hash runs at a time, which bounds their memory.
    hasher: Mutex<()>,
}

/// A fast hash of each login that has been checked, so that a device's reconnects and retries wait for nothing.
#[derive(Default)]
struct Verdicts {
    right: HashSet<Vec<u8>>,
    wrong: HashSet<Vec<u8>>,
}

/// What the device is told, and the reason for the log.
type Denial = (Refusal, String);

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
        let queues = (0..=users.len()).map(|_| Mutex::default()).collect();
        Access { users, verdicts: Default::default(), queues, hasher: Mutex::default() }
    }

    fn user(&self, name: &str) -> Option<&User> {
        self.users.iter().find(|user| user.name == name)
    }

    /// Authenticates a device. The error is for the log, and never quotes an unknown login name, which could be a
    /// password typed in the wrong field.
    pub async fn admit(&self, certificate_name: Option<String>, login: Option<Login>) -> Result<Grant<'_>, Denial> {
        if self.users.is_empty() {
            return Ok(Grant { user: certificate_name, topics: None });
        }
        let (user, name) = match (certificate_name, login) {
            (Some(name), _) => match self.user(&name).or(self.user(ANY_CERTIFICATE)) {
                Some(user) if !name.is_empty() => (user, name),
                _ => return Err((Refusal::Login, format!("its certificate is for {name:?}, which is no user"))),
            },
            (None, None) => return Err((Refusal::Login, "it gave no user name and password".into())),
            (None, Some(Login { name, password })) => (self.check_password(&name, password).await?, name),
        };
        Ok(Grant { user: Some(name), topics: Some(&user.topics) })
    }

    async fn check_password(&self, name: &str, password: Vec<u8>) -> Result<&User, Denial> {
        let index = self.users.iter().position(|user| user.name == name && user.password_hash.is_some());
        let user = index.map(|index| &self.users[index]);
        // An unknown name is checked against another user's hash, so that it takes as long as a known name.
        let Secret(hash) =
            user.into_iter().chain(&self.users).find_map(|user| user.password_hash.clone()).unwrap_or_default();
        let login = [hash.as_bytes(), &name.len().to_be_bytes(), name.as_bytes(), &password].concat();
        let fast_hash = digest(&SHA256, &login).as_ref().to_vec();
        let verdicts = || self.verdicts.lock().unwrap_or_else(PoisonError::into_inner);
        let known = || {
            let Verdicts { right, wrong } = &*verdicts();
            (right.contains(&fast_hash) || wrong.contains(&fast_hash)).then(|| right.contains(&fast_hash))
        };
        let is_right = 'verdict: {
            if let Some(is_right) = known() {
                break 'verdict is_right;
            }
            let Ok(_turn) = timeout(MAX_WAIT, self.queues[index.unwrap_or(self.users.len())].lock()).await else {
                return Err((Refusal::Busy, "too many passwords wait to be checked".into()));
            };
            if let Some(is_right) = known() {
                break 'verdict is_right;
            }
            let _hasher = self.hasher.lock().await;
            let matches =
                tokio::task::spawn_blocking(move || password::verify(&password, &hash)).await.unwrap_or(false);
            let is_right = matches && user.is_some();
            let Verdicts { right, wrong } = &mut *verdicts();
            if wrong.len() >= MAX_WRONG_LOGINS {
                wrong.clear();
            }
            if is_right { right } else { wrong }.insert(fast_hash.clone());
            is_right
        };
        match user {
            Some(user) if is_right => Ok(user),
            Some(_) => Err((Refusal::Login, format!("it gave a wrong password for `{name}`"))),
            None => Err((Refusal::Login, "it gave a user name that has no password here".into())),
        }
    }
}
