//! The golden bytes of this schema; see `storage::golden`.

use std::borrow::Cow;

use serde_bytes::Bytes;

use super::*;
use crate::storage::frame::Salt;
use crate::storage::golden::Golden;
use crate::storage::history;
use crate::storage::packed::Columns;

#[test]
fn keys_log_entries_and_fields_have_their_golden_bytes() {
    let mut golden = Golden::of("storage/schema");
    let spaces = [
        Space::EngineMeta,
        Space::Catalog,
        Space::Keyed,
        Space::TimerIndex,
        Space::Identity,
        Space::Outbox,
        Space::Correction,
        Space::DeadLetter,
        Space::Session,
        Space::Packets,
        Space::Subscriptions,
        Space::Message,
        Space::Migration,
    ];
    golden.bytes("spaces", &spaces.map(|space| space as u8));
    golden.bytes("key parts", &Key::new(Space::Keyed).byte(1).id(0x0203).number(-4).text("é").bytes(&[5]));

    let bytes = |bytes: &'static [u8]| Cow::Borrowed(Bytes::new(bytes));
    golden.row("log entry", LogEntry(vec![(bytes(b"a"), Some(bytes(b"b"))), (bytes(b"c"), None)]));

    let values = [
        ("boolean", Value::Boolean(true)),
        ("integer", Value::Integer(-2)),
        ("lowest integer", Value::Integer(i64::MIN.into())),
        ("highest integer", Value::Integer(u64::MAX.into())),
        ("float", Value::Float(21.37)),
        ("text", Value::Text("on".into())),
        ("digits", Value::Digits("89014103211118510720".into())),
        ("switch", Value::Switch("On".into())),
        ("bytes", Value::Bytes([1, 171].into())),
    ];
    let fields =
        Vec::from_iter(values.iter().map(|(name, value)| Field { name: (*name).into(), value: value.clone() }));
    let (mut columns, mut packed_fields) = (Columns::default(), Vec::new());
    columns.pack_names(&fields, &mut packed_fields);
    (0..2).for_each(|_| columns.pack_values(&fields, &mut packed_fields));
    for (name, value) in values {
        let field = Field { name: "f".into(), value };
        golden.row(&format!("field, {name}"), StoredField::from(&field));
        assert_eq!(StoredField::from(&field).into_field(), Some(field));
    }
    golden.bytes("spaces of revisions", &[Space::Stale as u8, Space::Past as u8]);
    golden.bytes("space of latest records", &[Space::Latest as u8]);
    golden.bytes("space of births", &[Space::Births as u8]);
    golden.bytes("space of seen names", &[Space::SeenNames as u8]);
    golden.bytes(
        "spaces of format 2",
        &[Space::Sources, Space::Deferred, Space::Repair, Space::Damage].map(|space| space as u8),
    );
    let rows = || LogEntry(vec![(bytes(b"a"), Some(bytes(b"b")))]);
    let checkpoint = Checkpoint { salt: 1, previous_salt: 2, commit: 3, readings: 4, is_last: true };
    golden.row("log header", LogHeader { checkpoint, log_bytes: 5, vital_rows: rows() });
    golden.row(
        "logged commit",
        LoggedCommit { number: 1, readings: 2, steps: bytes(b"s"), rows: rows(), records: vec![(3, bytes(b"r"))] },
    );
    golden.row("lost keys", LostKeys(vec![(Key::default().byte(1), Key::default().byte(2))]));
    golden.bytes("frame", &Salt(1).frame(b"payload"));
    golden.bytes("packed fields", &packed_fields);
    golden.bytes("run of the history", &history::golden_run());
    golden.check();
}
