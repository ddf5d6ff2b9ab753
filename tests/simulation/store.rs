//! The store against the simplest thing that could be right.

use std::ops::Range;

use tidegate::storage::redb::{CheckpointLimits, Disk, Store};
use tidegate::storage::{End, MemoryRows, Rows};

use crate::medium::Medium;

fn scanned(rows: &dyn Rows, range: Range<&[u8]>, from: End, most: usize) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut found = Vec::new();
    let mut visit = |key: &[u8], value: &[u8]| {
        found.push((key.to_vec(), value.to_vec()));
        Ok(found.len() < most)
    };
    rows.scan(range, from, &mut visit).unwrap();
    found
}

#[test]
fn through_folds_and_reopening_it_holds_what_a_map_holds() {
    for seed in 0..30 {
        let (mut chance, mut medium) = (fastrand::Rng::with_seed(seed), Medium::new(seed));
        let limits = CheckpointLimits {
            memory_bytes: chance.usize(..20_000),
            log_bytes: 0..chance.usize(1..50_000),
            step: chance.usize(1..9),
        };
        let mut store = Store::open(medium.open().unwrap(), limits.clone()).unwrap();
        let (mut model, mut committed) = (MemoryRows::default(), MemoryRows::default());
        for _ in 0..1500 {
            let [key, other] = [(); 2].map(|()| vec![chance.u8(..12), chance.u8(..12)]);
            match chance.u8(..100) {
                0..45 => {
                    // Now and then the entry in the log is about as long as one of its pieces.
                    let length = if chance.u8(..20) == 0 { chance.usize(4000..4070) } else { chance.usize(..9) };
                    let value: Vec<u8> = (0..length).map(|_| chance.u8(..)).collect();
                    store.put(&key, value.clone());
                    model.put(&key, value);
                }
                45 => {
                    for (key, _) in scanned(&model, &key..&other, End::First, 20) {
                        store.delete(&key).and(model.delete(&key)).unwrap();
                    }
                }
                46..80 => store.delete(&key).and(model.delete(&key)).unwrap(),
                80 => committed = store.shrink().map(|()| model.clone()).unwrap(),
                81..99 => committed = store.commit(&[], chance.u8(..9) > 0).map(|_| model.clone()).unwrap(),
                _ => {
                    drop(store);
                    (store, model) = (Store::open(medium.open().unwrap(), limits.clone()).unwrap(), committed.clone());
                }
            }
            let most = chance.usize(1..30);
            let view = |rows: &dyn Rows| {
                (rows.get(&other).unwrap(), [End::First, End::Last].map(|from| scanned(rows, &key..&other, from, most)))
            };
            assert_eq!(view(&store), view(&model), "seed {seed}");
        }
    }
}

#[test]
fn shrinking_gives_back_the_room_of_rows_that_were_deleted_while_folding_had_to_wait() {
    let mut medium = Medium::new(1);
    let limits = CheckpointLimits { memory_bytes: 0, log_bytes: 0..1, step: usize::MAX };
    let mut store = Store::open(medium.open().unwrap(), limits).unwrap();
    let keys = Vec::from_iter((0..4000_u16).map(u16::to_be_bytes));
    keys.iter().for_each(|key| store.put(key, vec![7; 1000]));
    store.commit(&[], true).unwrap();
    assert!(medium.image().len() > 4_000_000);
    keys.iter().filter(|key| key[1] != 0).for_each(|key| store.delete(key).unwrap());
    store.commit(&[], false).and_then(|_| store.shrink()).unwrap();
    assert!(medium.image().len() < 1_200_000, "{}", medium.image().len());
    assert_eq!(keys.iter().filter(|key| store.get(*key).unwrap().is_some()).count(), 16);
}
