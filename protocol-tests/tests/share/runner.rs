//! The concurrent runner in a share group.

use std::collections::BTreeSet;
use std::time::Duration;

use handover::{ErrorKind, Isolation, OwnedRecord, Runner, RunnerBuilder, Stop};
use parking_lot::Mutex;
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{PATIENCE, eventually, within};
use tokio::sync::Barrier;

use crate::bed::{Bed, SHORT_LOCK, accept, assert_says, number, once};

fn runner(bed: &Bed) -> RunnerBuilder {
    let quick = Duration::from_millis(1);
    let runner = Runner::builder(&bed.client, &bed.group).topics([&bed.topic]);
    runner.share_group().retry_backoff(quick, quick)
}

fn seen(record: &OwnedRecord) -> (i64, u16) {
    (number(record.value()), record.delivery_count().unwrap())
}

#[tokio::test]
async fn two_runners_fill_their_handlers_from_one_partition_and_keep_slow_calls_locked() {
    let bed = Bed::new(1).await;
    bed.configure(&[SHORT_LOCK]).await;
    bed.write(0, 0..3000).await;
    let (all_busy, handled) = (Barrier::new(100), Mutex::new(Vec::new()));
    let renewals = bed.on_api(ApiKey::ShareAcknowledge);
    let renewals = renewals
        .when(|it: &kafka_protocol::messages::ShareAcknowledgeRequest| it.is_renew_ack)
        .inject(Fault::None);
    let handler = async |record: OwnedRecord| {
        if record.offset() < 100 {
            all_busy.wait().await;
            renewals.await_hits(10).await;
        }
        handled.lock().push(seen(&record));
        Ok::<_, String>(())
    };
    let runners = [0, 1].map(|_| runner(&bed).concurrency(50).build().unwrap());
    let wakeups = runners.each_ref().map(Runner::wakeup_handle);
    let [first, second] = runners.map(|runner| within(PATIENCE, runner.run(&handler)));
    let (first, second, ()) = tokio::join!(first, second, async {
        eventually(PATIENCE, async || handled.lock().len() >= 1000).await;
        wakeups.iter().for_each(|it| it.wakeup());
    });
    first.and(second).unwrap();
    // A stop wastes no attempt.
    let mut handled = handled.into_inner();
    handled.extend(accept(&mut bed.member(), 3000 - handled.len()).await);
    handled.sort_unstable();
    assert_eq!(handled, once(0..3000));
}

#[tokio::test]
async fn a_failure_is_retried_under_its_lock_and_then_ends_the_run_or_is_a_dead_letter() {
    let (bed, calls) = (Bed::new(1).await, Mutex::new(Vec::new()));
    bed.write(0, 0..10).await;
    let handler = async |record: OwnedRecord| {
        calls.lock().push(seen(&record));
        if record.offset() == 4 {
            Err("no such account")
        } else {
            Ok(())
        }
    };
    let strict = runner(&bed).retries(7).build().unwrap();
    let error = within(PATIENCE, strict.run(&handler)).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.offset()),
        (ErrorKind::Application, Some(4))
    );
    let others = (0..10).filter(|it| *it != 4);
    let mut first_run = std::mem::take(&mut *calls.lock());
    first_run.sort_unstable();
    let mut expected = once(others.chain([4; 8]));
    expected.sort_unstable();
    assert_eq!(first_run, expected);

    let letters = bed.kafka.topic(1).await;
    let lenient = runner(&bed)
        .retries(1)
        .dead_letters(&letters)
        .build()
        .unwrap();
    let wakeup = lenient.wakeup_handle();
    let (ran, ()) = tokio::join!(lenient.run(&handler), async {
        bed.await_drained().await;
        wakeup.wakeup();
    });
    ran.unwrap();
    assert_eq!(calls.into_inner(), [(4, 2); 2]);
    let letters = bed
        .kafka
        .java()
        .await
        .dump(&letters, Isolation::ReadCommitted)
        .await;
    assert_eq!(Vec::from_iter(letters.iter().map(|it| it.text())), ["4"]);
}

#[tokio::test]
async fn a_call_that_is_cancelled_or_outlasts_the_drain_is_not_accepted() {
    let (bed, begun) = (Bed::new(1).await, Mutex::new(BTreeSet::new()));
    bed.write(0, 0..4).await;
    let handler = async |record: OwnedRecord| {
        begun.lock().insert(seen(&record));
        if record.offset() % 2 == 1 {
            std::future::pending::<()>().await;
        }
        Ok::<_, String>(())
    };
    tokio::select! {
        ran = runner(&bed).build().unwrap().run(&handler) => panic!("{ran:?}"),
        () = eventually(PATIENCE, async || begun.lock().len() == 4) => {}
    }
    let brief = runner(&bed).consumer(|it| it.drain_timeout(Duration::from_millis(100)));
    let brief = brief.build().unwrap();
    let wakeup = brief.wakeup_handle();
    let (ran, ()) = tokio::join!(brief.run(&handler), async {
        eventually(PATIENCE, async || begun.lock().len() == 6).await;
        wakeup.wakeup();
    });
    assert_says(ran.unwrap_err(), "2 records were unfinished");
    assert_eq!(accept(&mut bed.member(), 2).await, [(1, 3), (3, 3)]);
    let bounded = runner(&bed).consumer(|it| it.stop(Stop::Latest)).build();
    assert_eq!(bounded.unwrap_err().kind(), ErrorKind::Config);
    assert_says(
        runner(&bed)
            .order(handover::Order::Key)
            .build()
            .unwrap_err(),
        "keeps no order",
    );
}

#[tokio::test]
async fn an_outage_far_longer_than_max_poll_interval_uses_up_no_attempt() {
    let (bed, handled) = (Bed::new(1).await, Mutex::new(Vec::new()));
    bed.configure(&[SHORT_LOCK]).await;
    bed.write(0, 0..40).await;
    let renewals = bed.on_api(ApiKey::ShareAcknowledge).inject(Fault::None);
    let handler = async |record: OwnedRecord| {
        if renewals.hits() < 7 {
            assert_eq!(record.delivery_count(), Some(1));
            return Err("the database is down");
        }
        handled.lock().push(seen(&record));
        Ok(())
    };
    let patient = runner(&bed).retries(u32::MAX);
    let pause = Duration::from_millis(100);
    let patient = patient
        .retry_backoff(pause, pause)
        .consumer(|it| it.max_poll_interval(5 * pause));
    tokio::select! {
        ran = patient.build().unwrap().run(&handler) => panic!("{ran:?}"),
        () = eventually(PATIENCE, async || handled.lock().len() == 40) => {}
    }
    handled.lock().sort_unstable();
    assert_eq!(handled.into_inner(), once(0..40));
}
