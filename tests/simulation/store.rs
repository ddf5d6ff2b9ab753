//! The store against the simplest thing that could be right.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use tidegate::storage::history::Retention;
use tidegate::storage::{Commit, End, MemoryRows, Opening, Rows, Scope, Space, Store, StoreLimits};
use tidegate::time::{Mono, Span};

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

fn open(medium: &Medium, limits: &StoreLimits, delivered: u64) -> Store {
    let retention = Retention { keep: Span::DAY, max_bytes: None };
    let opening = Opening {
        disk: Rc::new(medium.clone()),
        limits: limits.clone(),
        retention,
        seed: 1,
        is_after_fault: false,
        has_run: false,
        damage: Default::default(),
    };
    let (mut store, _) = Store::open(opening).unwrap();
    store.load_records(0, &Vec::from_iter(Some(0..delivered))).unwrap();
    store.replay(|_, _| Ok(())).unwrap();
    assert!(!store.has_found_damage());
    store
}

fn commit(store: &mut Store, scope: Scope, delivered: u64) {
    let commit = Commit {
        scope,
        now: Mono(0),
        steps: &[],
        unwanted: &Vec::from_iter(Some(0..delivered)),
        unflushed: Default::default(),
    };
    store.commit(commit, |_| Ok(())).unwrap();
}

fn limits(chance: &mut fastrand::Rng) -> StoreLimits {
    StoreLimits {
        log_bytes: chance.u64(..200_000),
        row_bytes: 1 << 20,
        record_bytes: chance.usize(..300_000),
        history_bytes: 1 << 20,
    }
}

fn scope(chance: &mut fastrand::Rng) -> Scope {
    [Scope::Log, Scope::Log, Scope::Seal, Scope::Seal, Scope::Checkpoint][chance.usize(..5)]
}

#[test]
fn through_checkpoints_and_reopening_it_holds_the_rows_that_a_map_holds() {
    for seed in 0..30 {
        let (mut chance, medium) = (fastrand::Rng::with_seed(seed), Medium::new(seed));
        let limits = limits(&mut chance);
        let mut store = open(&medium, &limits, 0);
        let (mut model, mut committed) = (MemoryRows::default(), MemoryRows::default());
        for _ in 0..1500 {
            let [key, other] = [(); 2].map(|()| vec![Space::Session as u8, chance.u8(..12), chance.u8(..12)]);
            match chance.u8(..100) {
                0..45 => {
                    // Now and then a commit is about as long as a page.
                    let length = if chance.u8(..20) == 0 { chance.usize(3900..4070) } else { chance.usize(..9) };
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
                80 => store.compact().unwrap(),
                81..99 => {
                    commit(&mut store, scope(&mut chance), 0);
                    committed = model.copy();
                }
                _ => {
                    drop(store);
                    (store, model) = (open(&medium, &limits, 0), committed.copy());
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
fn through_seals_and_reopening_it_holds_the_records_that_a_map_holds_and_frees_the_delivered_ones() {
    for seed in 0..10 {
        let (mut chance, medium) = (fastrand::Rng::with_seed(seed), Medium::new(seed));
        let limits = limits(&mut chance);
        let mut store = open(&medium, &limits, 0);
        let mut model = BTreeMap::<u64, Vec<u8>>::new();
        let (mut head, mut delivered) = (1, 0);
        let is_urgent = |sequence: u64| sequence.is_multiple_of(149);
        for _ in 0..100 {
            for _ in 0..chance.usize(..100) {
                head += chance.u64(1..4);
                let record = Vec::from_iter((0..chance.usize(..900)).map(|_| chance.u8(..4)));
                store.records.append(head, is_urgent(head), &record);
                model.insert(head, record);
            }
            delivered = chance.u64(delivered..=(delivered + 150).min(head));
            commit(&mut store, scope(&mut chance), delivered);
            if chance.u8(..5) == 0 {
                drop(store);
                store = open(&medium, &limits, delivered);
            }
            let from = chance.u64(delivered..=head);
            let range = from..chance.u64(from..=head + 1);
            let mut found = Vec::new();
            store
                .records
                .each(range.clone(), |sequence, record| Ok((found.push((sequence, record.to_vec())), true).1))
                .unwrap();
            assert!(
                found.iter().map(|(sequence, record)| (sequence, record)).eq(model.range(range.clone())),
                "seed {seed}"
            );
            let mut urgent = Vec::new();
            store.records.each_of(range.clone(), true, |sequence, _| Ok((urgent.push(sequence), true).1)).unwrap();
            assert_eq!(
                urgent,
                Vec::from_iter(found.iter().map(|(sequence, _)| *sequence).filter(|sequence| is_urgent(*sequence)))
            );
            assert_eq!(
                store.records.last(range).unwrap().map(|(sequence, _)| sequence),
                found.last().map(|(sequence, _)| *sequence)
            );
        }
        commit(&mut store, Scope::Log, head + 1);
        assert!(medium.image().keys().all(|name| !name.starts_with("outbox/")));
    }
}
