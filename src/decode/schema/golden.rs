use super::*;
use crate::storage::golden::Golden;

#[test]
fn the_rows_of_formats_have_their_golden_bytes() {
    let mut golden = Golden::of("decode/schema");
    golden.row("born metric", BornMetric { name: "a".into(), datatype: Some(1) });
    golden.row("presence", Presence { is_dead: true, session: Some(2) });
    golden.json("digest differences", DigestDifferences([("a".into(), [("b".into(), 1)].into())].into()));
    golden.check();
}
