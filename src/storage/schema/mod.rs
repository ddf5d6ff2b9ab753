//! The stored format, as far as the storage itself or several of its users define it. `docs/storage.md` has the rules.

#[cfg(test)]
mod golden;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};

use super::{Key, Stored};
use crate::model::reading::{Field, FieldName};
use crate::model::value::{Number, Value};

/// The version of the format that this program writes.
pub const FORMAT: u64 = 2;

/// The first byte of every key: who owns the row.
#[derive(Clone, Copy)]
pub enum Space {
    /// The engine's clock and counters.
    EngineMeta = 1,
    /// The stored plan.
    Catalog = 2,
    /// Devices, groups and the state of rules for them.
    Keyed = 3,
    /// The time at which each of those next needs a call.
    TimerIndex = 4,
    Identity = 5,
    /// The sinks' cursors.
    Outbox = 6,
    Correction = 7,
    DeadLetter = 8,
    /// MQTT sessions of senders, and their recent packets.
    Session = 9,
    Packets = 10,
    Subscriptions = 11,
    /// Delayed messages between functions.
    Message = 12,
    /// How far a migration has come.
    Migration = 13,
    /// The names in the configuration that readings have had.
    SeenNames = 14,
    /// What the engine needs to know of the plan's sources.
    Sources = 15,
    /// The rest of a large message.
    Deferred = 16,
    /// The keys that damage has cost, until the engine has mended its state.
    Repair = 17,
    /// The damage that has been reported.
    Damage = 18,
    /// The stretches of time for which a rule has to be run again.
    Stale = 19,
    /// What has gone upstream, as far as a revision needs to know.
    Past = 20,
    /// The latest record of each key, for the sinks that send states.
    Latest = 21,
    /// What the births of Sparkplug nodes have said.
    Births = 22,
}

impl Space {
    /// Whether a commit logs the changes of the row with this key. The other rows are the engine's, which a recovery
    /// works out again.
    pub(super) fn is_logged(key: &[u8]) -> bool {
        const LOGGED: [Space; 11] = [
            Space::Identity,
            Space::Outbox,
            Space::Correction,
            Space::DeadLetter,
            Space::Session,
            Space::Packets,
            Space::Subscriptions,
            Space::SeenNames,
            Space::Damage,
            Space::Latest,
            Space::Births,
        ];
        LOGGED.iter().any(|space| key.first() == Some(&(*space as u8)))
    }
}

/// What a checkpoint knows of itself. Each field is an entry of the table `meta`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// A random number, which the frames that follow in the log are salted with.
    pub salt: u64,
    /// The salt of the checkpoint before.
    pub previous_salt: u64,
    /// The number of the commit that the checkpoint is.
    pub commit: u64,
    /// How many readings the history had been given.
    pub readings: u64,
    /// The gateway stopped with this checkpoint.
    pub is_last: bool,
}

/// The log's first frame.
#[derive(Serialize, Deserialize)]
pub struct LogHeader {
    pub checkpoint: Checkpoint,
    /// The size of the file.
    pub log_bytes: u64,
    /// A second copy of the few rows without which the others mean nothing.
    pub vital_rows: LogEntry<'static>,
}

impl Stored for LogHeader {}

/// One commit in the log.
#[derive(Serialize, Deserialize)]
pub struct LoggedCommit<'a> {
    pub number: u64,
    /// How many readings the history had been given before these steps.
    pub readings: u64,
    /// The engine's journal.
    pub steps: Cow<'a, Bytes>,
    pub rows: LogEntry<'a>,
    /// The new records of the outbox, with their sequence numbers.
    pub records: Vec<(u64, Cow<'a, Bytes>)>,
}

impl Stored for LoggedCommit<'_> {}

/// The ranges of keys whose rows could not be saved from a damaged file. A range includes both its ends.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct LostKeys(pub Vec<(Key, Key)>);

impl Stored for LostKeys {}

/// The rows that one commit changed: keys, each with its value unless the row was deleted.
#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct LogEntry<'a>(pub Vec<(Cow<'a, Bytes>, Option<Cow<'a, Bytes>>)>);

impl Stored for LogEntry<'_> {}

/// A field of a reading or of a record. It has one of the values, or both `float` and `text` for a long id
/// or a switch.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredField {
    name: FieldName,
    #[serde(skip_serializing_if = "Option::is_none")]
    float: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    integer: Option<i128>,
    #[serde(skip_serializing_if = "Option::is_none")]
    boolean: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<ByteBuf>,
}

impl Stored for StoredField {}

impl From<&Field> for StoredField {
    fn from(field: &Field) -> StoredField {
        let mut stored = StoredField { name: field.name.clone(), ..StoredField::default() };
        match &field.value {
            Value::Boolean(truth) => stored.boolean = Some(*truth),
            Value::Integer(integer) => stored.integer = Some(*integer),
            Value::Float(float) => stored.float = Some(*float),
            Value::Text(text) => stored.text = Some(text.clone()),
            Value::Digits(text) | Value::Switch(text) => {
                stored.float = field.number().map(Number::to_float);
                stored.text = Some(text.clone());
            }
            Value::Bytes(bytes) => stored.bytes = Some(ByteBuf::from(bytes.clone())),
        }
        stored
    }
}

impl StoredField {
    fn into_field(self) -> Option<Field> {
        let value = match self {
            StoredField { float: Some(_), text: Some(text), .. } => {
                Value::parse_switch(&text).unwrap_or(Value::Digits(text))
            }
            StoredField { text: Some(text), .. } => Value::Text(text),
            StoredField { float: Some(float), .. } => Value::Float(float),
            StoredField { integer: Some(integer), .. } => Value::Integer(integer),
            StoredField { boolean: Some(truth), .. } => Value::Boolean(truth),
            StoredField { bytes, .. } => Value::Bytes(bytes?.into_vec().into()),
        };
        Some(Field { name: self.name, value })
    }
}

/// For `serde(with)` on a list of fields.
pub mod fields {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{Field, StoredField};

    pub fn serialize<S: Serializer>(fields: &[Field], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(fields.iter().map(StoredField::from))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Field>, D::Error> {
        let fields = Vec::<StoredField>::deserialize(deserializer)?.into_iter().map(StoredField::into_field);
        fields.collect::<Option<_>>().ok_or_else(|| D::Error::custom("a field has no value"))
    }
}
