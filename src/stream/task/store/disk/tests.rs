use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use super::*;

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

fn everything(storage: &dyn Storage) -> Result<Model> {
    let entries = storage.scan(Bound::Unbounded, Bound::Unbounded, usize::MAX)?;
    assert!(entries.is_sorted_by(|a, b| a.0 < b.0));
    Ok(Model::from_iter(entries))
}

fn files(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|e| e.unwrap().path());
    Vec::from_iter(paths.flat_map(|path| match path.is_dir() {
        true => files(&path),
        false => vec![path],
    }))
}

/// Keys of every length: empty, around where they are cut, and longer than the tree takes.
fn any_key(rng: &mut fastrand::Rng) -> Vec<u8> {
    let length = [0, 0, 0, 21, (16 << 10) - 1, 70_000][rng.usize(..6)];
    let mut key = vec![rng.u8(..2); length];
    key.extend((0..rng.u8(..4)).map(|_| rng.u8(..3)));
    key
}

#[test]
fn it_is_a_map_through_saves_merges_and_reopening() {
    for seed in 0..3 {
        let (directory, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed));
        let (engine, budget) = (OnDisk::new().cache_bytes(200_000), MemoryBudget::default());
        let (mut model, mut storage) = (Model::new(), None);
        for round in 0..60_u8 {
            storage.take_if(|_| rng.u8(..8) == 0);
            let storage = storage.get_or_insert_with(|| {
                let storage = engine.open_in(directory.path(), &budget).unwrap();
                let last = round.checked_sub(1).map(|last| vec![last]);
                assert_eq!(storage.checkpoint().unwrap(), last);
                storage
            });
            let mut changes = Changes::default();
            for _ in 0..rng.u8(..12) {
                let (key, value) = (any_key(&mut rng), vec![round; rng.usize(..40)]);
                let value = Some(value).filter(|_| rng.bool());
                changes.set(&key, value.as_deref());
                match value {
                    Some(value) => model.insert(key, value),
                    None => model.remove(&key),
                };
            }
            match rng.u8(..6) {
                0 => storage.load(&changes, &[round]).unwrap(),
                _ => storage.write(&changes, &[round]).unwrap(),
            }
            let shared = storage.share().unwrap();
            let storage = if rng.bool() { &shared } else { &*storage };
            assert!(everything(&**storage).unwrap() == model, "seed {seed}");
            for _ in 0..6 {
                let mut keys = [any_key(&mut rng), any_key(&mut rng)];
                keys.sort();
                assert_eq!(storage.get(&keys[0]).unwrap().as_ref(), model.get(&keys[0]));
                let (from, to) = (Bound::Excluded(&keys[0][..]), Bound::Included(&keys[1][..]));
                let expected = model.range::<[u8], _>((from, to)).take(3);
                let found = storage.scan(from, to, 3).unwrap();
                assert!(
                    found.iter().map(|(k, v)| (k, v)).eq(expected),
                    "seed {seed}"
                );
            }
        }
    }
}

#[test]
fn stores_with_ten_times_their_budget_stay_within_it_and_lose_nothing() {
    let (budget, value) = (MemoryBudget::new(8 << 20), [7; 10_000]);
    let directories = [(); 4].map(|()| tempfile::tempdir().unwrap());
    let mut stores = (directories.each_ref()).map(|at| OnDisk::new().open_in(at.path(), &budget));
    for round in 0..200_u32 {
        let mut changes = Changes::default();
        (0..40).for_each(|n| changes.set(&(n * 200 + round).to_be_bytes(), Some(&value)));
        let store = stores[round as usize % 4].as_mut().unwrap();
        store.write(&changes, b"").unwrap();
        assert!(budget.keeper().held() <= 4 << 20);
    }
    for key in 0..8000_u32 {
        let store = stores[key as usize % 4].as_ref().unwrap();
        assert_eq!(store.get(&key.to_be_bytes()).unwrap().unwrap(), value);
    }
    assert!(budget.keeper().blocks.size() <= 2 << 20);
    drop(stores);
    assert_eq!(budget.keeper().held(), 0);
}

/// Two runs, of which the second overwrites and deletes keys of the first.
fn two_runs(directory: &Path) -> Model {
    for (checkpoint, a, b) in [
        ("first", Some("old"), Some("old")),
        ("second", Some("new"), None),
    ] {
        let mut storage = OnDisk::new()
            .open_in(directory, &MemoryBudget::default())
            .unwrap();
        let mut changes = Changes::default();
        changes.set(b"a", a.map(str::as_bytes));
        changes.set(b"b", b.map(str::as_bytes));
        changes.set(checkpoint.as_bytes(), Some(b""));
        storage.write(&changes, checkpoint.as_bytes()).unwrap();
    }
    Model::from([("a", "new"), ("first", ""), ("second", "")].map(|(k, v)| (k.into(), v.into())))
}

/// Users have such files, so a release that cannot read these needs a migration.
#[test]
fn the_files_of_the_first_layout_are_read() {
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/stream/task/store/disk/golden");
    let (directory, long) = (tempfile::tempdir().unwrap(), vec![b'l'; (16 << 10) + 1]);
    for file in files(&golden) {
        let copy = directory.path().join(file.strip_prefix(&golden).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(file, copy).unwrap();
    }
    let storage = OnDisk::new()
        .open_in(directory.path(), &MemoryBudget::default())
        .unwrap();
    assert_eq!(storage.checkpoint().unwrap().unwrap(), b"third");
    assert_eq!(storage.get(&long).unwrap().unwrap(), b"long");
    let expected = [
        (&b"a"[..], "new"),
        (b"first", ""),
        (&long, "long"),
        (b"second", ""),
    ];
    assert!(everything(&*storage).unwrap() == expected.map(|(k, v)| (k.into(), v.into())).into());
}

#[test]
fn no_damage_to_any_file_gives_a_wrong_answer() {
    let directory = tempfile::tempdir().unwrap();
    let model = two_runs(directory.path());
    let read = || {
        let storage = OnDisk::new().open_in(directory.path(), &MemoryBudget::default())?;
        let answers = (
            storage.checkpoint()?,
            storage.get(b"a")?,
            storage.get(b"b")?,
        );
        assert_eq!(answers, (Some("second".into()), Some("new".into()), None));
        everything(&*storage).map(|found| assert_eq!(found, model))
    };
    read().unwrap();
    for path in files(directory.path()) {
        let good = fs::read(&path).unwrap();
        let flipped = (0..good.len()).map(|at| {
            let mut bytes = good.clone();
            bytes[at] ^= 0x81;
            bytes
        });
        for bytes in flipped.chain([Vec::new(), good[..good.len() / 2].to_vec()]) {
            fs::write(&path, bytes).unwrap();
            let outcome = read().map_err(|error| (error.kind(), error));
            assert!(
                matches!(outcome, Ok(()) | Err((ErrorKind::Corrupt, _))),
                "{outcome:?}"
            );
        }
        fs::remove_file(&path).unwrap();
        assert_eq!(read().unwrap_err().kind(), ErrorKind::Corrupt);
        fs::write(&path, good).unwrap();
    }
}

#[test]
fn a_merge_that_meets_damage_reports_it_and_drops_nothing() {
    let (directory, budget) = (tempfile::tempdir().unwrap(), MemoryBudget::default());
    let tables = Tables::open(directory.path(), budget.keeper()).unwrap();
    for run in 0..5 {
        let fill = |to: &mut tables::Run<'_>| {
            (0..50).try_for_each(|n| to.push(&[n, run], Some(&[run; 999])))
        };
        tables.add(b"", fill).unwrap();
    }
    let table = directory.path().join(tables::FOLDER).join("tables/2");
    let mut bytes = fs::read(&table).unwrap();
    bytes[25_000] ^= 1;
    fs::write(table, bytes).unwrap();
    assert_eq!(tables.merge().unwrap_err().kind(), ErrorKind::Corrupt);
    let answers = Vec::from_iter((0..50).map(|n| tables.get(&[n, 2])));
    assert!(answers.iter().any(Result::is_err));
    assert!(answers.iter().flatten().all(Option::is_some));
}

#[test]
fn half_a_table_that_a_crash_left_is_no_damage() {
    let directory = tempfile::tempdir().unwrap();
    let model = two_runs(directory.path());
    let tables = directory.path().join(tables::FOLDER).join("tables");
    fs::write(tables.join("2"), [1; 100]).unwrap();
    fs::write(tables.join("3"), []).unwrap();
    let storage = OnDisk::new()
        .open_in(directory.path(), &MemoryBudget::default())
        .unwrap();
    assert_eq!(everything(&*storage).unwrap(), model);
}

#[test]
fn a_failed_save_is_named_by_the_next_write_and_reads_go_on() {
    let directory = tempfile::tempdir().unwrap();
    let engine = OnDisk::new().cache_bytes(0);
    let mut storage = engine
        .open_in(directory.path(), &MemoryBudget::default())
        .unwrap();
    fs::write(directory.path().join(tables::FOLDER), "in the way").unwrap();
    let mut changes = Changes::default();
    changes.set(b"key", Some(b"value"));
    storage.write(&changes, b"").unwrap();
    let error = storage.write(&changes, b"").unwrap_err();
    assert!(error.to_string().contains(tables::FOLDER), "{error}");
    assert_eq!(storage.get(b"key").unwrap().unwrap(), b"value");
}

/// Taking it for damage would wipe a good store, with no room to rebuild it.
#[test]
#[cfg(unix)]
fn a_full_disk_is_named_and_is_not_damage() {
    const ENOSPC: i32 = 28;
    let full = std::io::Error::from_raw_os_error(ENOSPC);
    let error = tables::blame_io(Path::new("state/tables-1"), &full);
    assert_eq!(error.kind(), ErrorKind::Storage);
    for part in ["state/tables-1", "No space left on device"] {
        assert!(error.to_string().contains(part), "{error}");
    }
}

#[test]
fn a_shared_handle_scans_past_any_number_of_deletions_and_fails_once_the_store_is_closed() {
    let (directory, budget) = (tempfile::tempdir().unwrap(), MemoryBudget::default());
    let mut storage = OnDisk::new().open_in(directory.path(), &budget).unwrap();
    let (mut old, mut new) = (Changes::default(), Changes::default());
    for key in 0..3000_u16 {
        old.set(&key.to_be_bytes(), Some(b"old"));
        if key % 700 != 0 {
            new.set(&key.to_be_bytes(), (key % 700 == 9).then_some(b"new"));
        }
    }
    storage.load(&old, b"1").unwrap();
    storage.write(&new, b"2").unwrap();
    let (shared, last) = (storage.share().unwrap(), 2109_u16.to_be_bytes());
    for (limit, count) in [(1, 1), (5, 5), (usize::MAX, 8)] {
        let scan = |of: &dyn Storage| {
            of.scan(Bound::Unbounded, Bound::Included(&last), limit)
                .unwrap()
        };
        assert_eq!(
            (scan(&*shared).len(), scan(&*shared)),
            (count, scan(&*storage))
        );
    }
    drop(storage);
    assert_eq!(shared.get(&last).unwrap_err().kind(), ErrorKind::Closed);
}
