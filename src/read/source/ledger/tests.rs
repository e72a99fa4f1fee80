use super::*;

const INTERVAL: Duration = Duration::from_secs(60);
/// Where the configured start resolves to; the earliest offset is 0.
const LATEST: i64 = 100;

fn settings(readers: usize, bounded: bool) -> SourceSettings {
    SourceSettings {
        subscription: Subscription::pattern("[a-z]").unwrap(),
        readers: NonZeroUsize::new(readers).unwrap(),
        bounded,
        interval: INTERVAL,
        reset: OffsetReset::Latest,
    }
}

fn listing(topics: &[(&str, u128, i32)]) -> Listing {
    let topic = |&(name, id, count): &(&str, _, _)| (name.into(), (Uuid::from_u128(id), count));
    topics.iter().map(topic).collect()
}

struct Bench {
    ledger: Ledger,
    now: Instant,
}

impl Bench {
    fn unregistered(settings: SourceSettings, snapshot: Option<Snapshot>) -> Self {
        let now = Instant::now();
        let snapshot = snapshot.map(|s| Snapshot::from_bytes(&s.to_bytes()).unwrap());
        let ledger = Ledger::new(settings, snapshot, now).unwrap();
        Self { ledger, now }
    }

    fn new(settings: SourceSettings, snapshot: Option<Snapshot>) -> Self {
        let mut bench = Self::unregistered(settings.clone(), snapshot);
        (0..settings.readers.get()).for_each(|reader| bench.ledger.register(reader).unwrap());
        bench
    }

    fn list(&mut self, topics: &[(&str, u128, i32)]) -> Result<()> {
        self.now = self.ledger.deadline().expect("a discovery is planned");
        assert!(matches!(
            self.ledger.poll_work(self.now),
            Some(Work::List { .. })
        ));
        self.ledger.handle_listing(listing(topics), self.now)
    }

    fn resolve(&mut self) {
        if let Some(Work::Resolve { partitions, first }) = self.ledger.poll_work(self.now) {
            let stop = self.ledger.settings.bounded.then_some(200);
            let split = |p| Split::new(p, if first { LATEST } else { 0 }, stop);
            self.ledger
                .handle_resolved(partitions.into_iter().map(split).collect(), self.now);
        }
    }

    fn discover(&mut self, topics: &[(&str, u128, i32)]) -> Vec<String> {
        self.list(topics).unwrap();
        self.resolve();
        self.events()
    }

    /// An update reads `reader: -removed +added@offset end`.
    fn events(&mut self) -> Vec<String> {
        let describe = |event| match event {
            EnumeratorEvent::Send { reader, update } => {
                let mut words = vec![format!("{reader}:")];
                words.extend(update.removed.iter().map(|p| format!("-{p}")));
                words.extend(
                    update
                        .added
                        .iter()
                        .map(|s| format!("+{}@{}", s.partition, s.offset)),
                );
                words.extend(update.no_more_splits.then(|| "end".to_owned()));
                words.join(" ")
            }
            notice => format!("{notice:?}"),
        };
        std::iter::from_fn(|| self.ledger.poll_event())
            .map(describe)
            .collect()
    }

    fn progress(&self, partition: i32, offset: i64) -> ReaderSnapshot {
        let partition = TopicPartition::new("t", partition);
        let split = Split {
            offset,
            ..self.ledger.splits[&partition].clone()
        };
        let splits = [(partition, split)].into();
        ReaderSnapshot { splits }
    }
}

#[test]
fn readers_get_their_splits_whether_they_register_before_or_after_discovery() {
    let mut bench = Bench::unregistered(settings(2, false), None);
    bench.ledger.register(0).unwrap();
    assert!(bench.events().is_empty());
    assert_eq!(bench.discover(&[("t", 1, 3)]), ["0: +t-0@100 +t-2@100"]);
    bench.ledger.register(1).unwrap();
    assert_eq!(bench.events(), ["1: +t-1@100"]);
    assert!(bench.discover(&[("t", 1, 3)]).is_empty());
    assert_eq!(
        bench.ledger.register(2).unwrap_err().kind(),
        ErrorKind::Usage
    );
}

#[test]
fn later_partitions_start_at_the_earliest_offset_even_across_a_restore() {
    let mut bench = Bench::new(settings(1, false), None);
    bench.discover(&[("t", 1, 1)]);
    assert_eq!(bench.discover(&[("t", 1, 2)]), ["0: +t-1@0"]);
    let mut restored = Bench::new(settings(1, false), Some(bench.ledger.snapshot()));
    assert!(
        restored.events().is_empty(),
        "old and new splits arrive together"
    );
    assert_eq!(
        restored.discover(&[("t", 1, 3)]),
        ["0: +t-0@100 +t-1@0 +t-2@0"]
    );
}

#[test]
fn a_discovery_that_matches_nothing_is_still_the_first() {
    let mut bench = Bench::new(settings(1, false), None);
    assert_eq!(bench.discover(&[]), ["0:"]);
    assert_eq!(bench.discover(&[("t", 1, 1)]), ["0: +t-0@0"]);
}

#[test]
fn a_bounded_source_that_matches_nothing_ends() {
    let mut bench = Bench::new(settings(2, true), None);
    assert_eq!(bench.discover(&[]), ["0: end", "1: end"]);
    assert_eq!(bench.ledger.deadline(), None);
}

#[test]
fn a_restored_bounded_source_ends_and_takes_on_nothing_new() {
    let mut bench = Bench::new(settings(1, true), None);
    bench.discover(&[("t", 1, 2)]);
    let mut snapshot = bench.ledger.snapshot();
    snapshot.merge(&bench.progress(0, 200));
    let mut restored = Bench::new(settings(2, true), Some(snapshot));
    assert_eq!(
        restored.discover(&[("t", 1, 5)]),
        ["0: end", "1: +t-1@100 end"]
    );
}

#[test]
fn no_more_splits_reaches_empty_late_and_returning_readers() {
    let mut bench = Bench::unregistered(settings(2, true), None);
    bench.discover(&[("t", 1, 1)]);
    for _ in 0..2 {
        (0..2).for_each(|reader| bench.ledger.register(reader).unwrap());
        assert_eq!(bench.events(), ["0: +t-0@100 end", "1: end"]);
        (0..2).for_each(|reader| bench.ledger.take_back(reader, None).unwrap());
        assert!(bench.events().is_empty());
    }
}

#[test]
fn an_interval_of_zero_discovers_once_and_does_not_end_the_source() {
    let interval = Duration::ZERO;
    let mut bench = Bench::new(
        SourceSettings {
            interval,
            ..settings(1, false)
        },
        None,
    );
    assert_eq!(bench.discover(&[("t", 1, 1)]), ["0: +t-0@100"]);
    assert_eq!(bench.ledger.deadline(), None);
}

#[test]
fn an_unbounded_snapshot_is_refused_by_a_bounded_source() {
    let mut bench = Bench::new(settings(1, false), None);
    bench.discover(&[("t", 1, 1)]);
    let refused = Ledger::new(settings(1, true), Some(bench.ledger.snapshot()), bench.now);
    assert!(refused.is_err_and(|error| error.to_string().contains("no stop offset for t-0")));
}

#[test]
fn no_discovery_starts_while_offsets_are_being_resolved() {
    let mut bench = Bench::new(settings(1, false), None);
    bench.list(&[("t", 1, 1)]).unwrap();
    assert!(matches!(
        bench.ledger.poll_work(bench.now),
        Some(Work::Resolve { .. })
    ));
    assert_eq!(bench.ledger.poll_work(bench.now + 10 * INTERVAL), None);
}

#[test]
fn workers_are_given_values_that_borrow_nothing() {
    let mut bench = Bench::new(settings(1, false), None);
    bench.list(&[("t", 1, 1)]).unwrap();
    let work = bench.ledger.poll_work(bench.now);
    let before = bench.ledger.snapshot();
    assert!(std::thread::spawn(move || work.is_some()).join().unwrap());
    assert_eq!(bench.ledger.snapshot(), before);
}

#[test]
fn a_failed_discovery_is_retried_as_the_first() {
    let mut bench = Bench::new(settings(1, false), None);
    bench.list(&[("t", 1, 1)]).unwrap();
    bench.ledger.poll_work(bench.now);
    bench.ledger.handle_failure(bench.now + SECOND_LOOK);
    assert_eq!(bench.ledger.poll_work(bench.now), None);
    assert_eq!(bench.discover(&[("t", 1, 1)]), ["0: +t-0@100"]);
}

#[test]
fn a_snapshot_taken_while_resolving_discovers_again() {
    let mut bench = Bench::new(settings(1, false), None);
    bench.list(&[("t", 1, 1)]).unwrap();
    let mut restored = Bench::new(settings(1, false), Some(bench.ledger.snapshot()));
    assert_eq!(restored.discover(&[("t", 1, 1)]), ["0: +t-0@100"]);
}

#[test]
fn a_failed_readers_splits_come_back_at_its_checkpoint_or_as_given() {
    let mut bench = Bench::new(settings(1, false), None);
    bench.discover(&[("t", 1, 1)]);
    let checkpoint = bench.progress(0, 150);
    bench.discover(&[("t", 1, 2)]);
    bench.ledger.take_back(0, Some(&checkpoint)).unwrap();
    bench.ledger.register(0).unwrap();
    assert_eq!(bench.events(), ["0: +t-0@150 +t-1@0"]);
}

#[test]
fn removed_and_recreated_topics_are_reported_on_the_second_look() {
    let mut bench = Bench::new(settings(1, false), None);
    bench.discover(&[("a", 1, 1), ("b", 2, 1)]);
    assert!(bench.discover(&[("b", 3, 1)]).is_empty());
    assert_eq!(
        bench.discover(&[("b", 3, 1)]),
        [
            "TopicRemoved(\"a\")",
            "TopicRecreated(\"b\")",
            "0: -a-0 -b-0 +b-0@0"
        ]
    );
}

#[test]
fn one_stale_listing_removes_nothing() {
    let mut bench = Bench::new(settings(1, false), None);
    bench.discover(&[("t", 1, 2)]);
    for stale in [&[][..], &[("t", 1, 1)], &[], &[("t", 1, 2)]] {
        assert!(bench.discover(stale).is_empty());
    }
}

#[test]
fn a_named_topic_or_partition_that_is_missing_is_an_error() {
    let cases = [
        (
            Subscription::topics(["t", "typo"]),
            "topic `typo` does not exist",
        ),
        (
            Subscription::partitions([TopicPartition::new("t", 2)]),
            "t-2 does not exist",
        ),
    ];
    for (subscription, message) in cases {
        let mut bench = Bench::new(
            SourceSettings {
                subscription,
                ..settings(1, false)
            },
            None,
        );
        assert!(bench.discover(&[("t", 1, 2)]).is_empty());
        let error = bench.list(&[("t", 1, 2)]).unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
    }
}

#[test]
fn a_restore_follows_a_changed_subscription() {
    let mut bench = Bench::new(settings(1, false), None);
    bench.discover(&[("t", 1, 3)]);
    let subscription = Subscription::partitions([TopicPartition::new("t", 1)]);
    let narrower = SourceSettings {
        subscription,
        ..settings(1, false)
    };
    let mut restored = Bench::new(narrower, Some(bench.ledger.snapshot()));
    assert_eq!(restored.discover(&[("t", 1, 3)]), ["0: +t-1@100"]);
}

/// Updates linger in transit, readers fail, and the job crashes at any stage and comes back at another
/// parallelism. `read` is the job's own state, saved and rolled back with the readers' progress.
#[test]
fn any_schedule_of_crashes_and_rescales_reads_each_offset_once() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut first = Bench::new(settings(1, false), None);
        first.discover(&[]);
        let (mut snapshot, mut saved, mut partitions) = (first.ledger.snapshot(), [0; 16], 1);
        for _ in 0..8 {
            let count = rng.usize(1..5);
            let mut bench = Bench::new(settings(count, false), Some(snapshot.clone()));
            let empty = ReaderSnapshot {
                splits: Splits::new(),
            };
            let mut readers = vec![empty; count];
            let (mut transit, mut read) = (VecDeque::new(), saved);
            for _ in 0..rng.usize(..60) {
                match rng.u8(..7) {
                    0 if bench.ledger.deadline().is_some() => {
                        partitions = (partitions + rng.i32(0..2)).min(16);
                        bench.list(&[("t", 1, partitions)]).unwrap();
                    }
                    1 => bench.resolve(),
                    2 => transit.extend(bench.ledger.poll_event()),
                    3 => {
                        if let Some(EnumeratorEvent::Send { reader, update }) = transit.pop_front()
                        {
                            for split in update.added {
                                let held = &mut readers[reader].splits;
                                assert_eq!(held.insert(split.partition.clone(), split), None);
                            }
                        }
                    }
                    4 => {
                        for split in readers[rng.usize(..count)].splits.values_mut() {
                            let next = &mut read[split.partition.partition() as usize];
                            assert_eq!(split.offset, *next, "seed {seed}");
                            (split.offset, *next) = (*next + 1, *next + 1);
                        }
                    }
                    5 => {
                        let failed = rng.usize(..count);
                        bench
                            .ledger
                            .take_back(failed, Some(&readers[failed]))
                            .unwrap();
                        readers[failed].splits.clear();
                        transit.retain(|e| !matches!(e, EnumeratorEvent::Send { reader, .. } if *reader == failed));
                        bench.ledger.register(failed).unwrap();
                    }
                    _ => {
                        (snapshot, saved) = (bench.ledger.snapshot(), read);
                        readers.iter().for_each(|reader| snapshot.merge(reader));
                    }
                }
            }
        }
        let mut last = Bench::new(settings(1, false), Some(snapshot));
        let expected = (0..partitions).map(|n| format!(" +t-{n}@{}", saved[n as usize]));
        let expected = format!("0:{}", expected.collect::<String>());
        assert_eq!(
            last.discover(&[("t", 1, partitions)]),
            [expected],
            "seed {seed}"
        );
    }
}
