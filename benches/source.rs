//! How the enumerator's ledger grows with the number of splits.

use std::num::NonZeroUsize;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use handover::unstable::source::exercise_ledger;

fn ledger(criterion: &mut Criterion) {
    let readers = NonZeroUsize::new(64).unwrap();
    let mut group = criterion.benchmark_group("ledger");
    group.sample_size(10);
    for splits in [10_000, 30_000, 100_000] {
        group.throughput(Throughput::Elements(splits.into()));
        group.bench_function(BenchmarkId::from_parameter(splits), |bencher| {
            // Each split is handed out once when it is found and once more after the restore.
            bencher.iter(|| {
                assert_eq!(
                    exercise_ledger(splits / 100, readers).unwrap(),
                    2 * splits as usize
                )
            });
        });
    }
    group.finish();
}

criterion_group!(benches, ledger);
criterion_main!(benches);
