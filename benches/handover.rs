//! The handover beside one-slot crossbeam and tokio channels.

use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use criterion::{Criterion, criterion_group, criterion_main};
use handover::sync::Handover;

/// Times `items` items from one thread to another.
fn stream(items: u64, mut send: impl FnMut(u64) + Send, mut take: impl FnMut() -> u64) -> Duration {
    thread::scope(|scope| {
        scope.spawn(move || (0..=items).for_each(&mut send));
        take();
        let start = Instant::now();
        (1..=items).for_each(|item| assert_eq!(take(), item));
        start.elapsed()
    })
}

/// The same from one future to another within one task.
fn futures(
    items: u64,
    mut send: impl AsyncFnMut(u64),
    mut take: impl AsyncFnMut() -> u64,
) -> Duration {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    let sending = async {
        for item in 0..items {
            send(item).await;
        }
    };
    let taking = async {
        for item in 0..items {
            assert_eq!(take().await, item);
        }
    };
    let start = Instant::now();
    runtime.block_on(async { tokio::join!(sending, taking) });
    start.elapsed()
}

/// The slot alone: nobody ever waits.
fn uncontended(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("uncontended");
    let (mut sender, mut receiver) = Handover::new().split();
    group.bench_function("handover", |bench| {
        bench.iter(|| {
            sender.try_produce(black_box(1u64)).unwrap();
            receiver.try_take().unwrap()
        });
    });
    let (sender, receiver) = crossbeam_channel::bounded(1);
    group.bench_function("crossbeam", |bench| {
        bench.iter(|| {
            sender.try_send(black_box(1u64)).unwrap();
            receiver.try_recv().unwrap()
        });
    });
    let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
    group.bench_function("tokio", |bench| {
        bench.iter(|| {
            sender.try_send(black_box(1u64)).unwrap();
            receiver.try_recv().unwrap()
        });
    });
}

/// With no work per item this mostly times waking a thread, which crossbeam avoids by spinning.
fn between_threads(criterion: &mut Criterion) {
    for micros in [0, 100] {
        let work = |item| {
            let start = Instant::now();
            while start.elapsed() < Duration::from_micros(micros) {}
            item
        };
        let mut group = criterion.benchmark_group(format!("threads, {micros} us of work"));
        group.bench_function("handover", |bench| {
            bench.iter_custom(|items| {
                let (mut sender, mut receiver) = Handover::new().split();
                let send = |item| sender.blocking_produce(item).unwrap();
                stream(items, send, || work(receiver.blocking_take().unwrap()))
            });
        });
        group.bench_function("crossbeam", |bench| {
            bench.iter_custom(|items| {
                let (sender, receiver) = crossbeam_channel::bounded(1);
                let send = |item| sender.send(item).unwrap();
                stream(items, send, || work(receiver.recv().unwrap()))
            });
        });
        group.bench_function("tokio", |bench| {
            bench.iter_custom(|items| {
                let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
                let send = |item| sender.blocking_send(item).unwrap();
                stream(items, send, || work(receiver.blocking_recv().unwrap()))
            });
        });
    }
}

fn between_futures(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("futures");
    group.bench_function("handover", |bench| {
        bench.iter_custom(|items| {
            let (mut sender, mut receiver) = Handover::new().split();
            let send = async |item| sender.produce(&mut Some(item)).await.unwrap();
            futures(items, send, async || receiver.take().await.unwrap())
        });
    });
    group.bench_function("tokio", |bench| {
        bench.iter_custom(|items| {
            let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
            let send = async |item| sender.send(item).await.unwrap();
            futures(items, send, async || receiver.recv().await.unwrap())
        });
    });
}

criterion_group!(benches, uncontended, between_threads, between_futures);
criterion_main!(benches);
