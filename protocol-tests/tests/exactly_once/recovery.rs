//! Input offsets and output stay in step, whatever happens to a transaction.

use std::time::Duration;

use handover::{
    ErrorCode, ErrorKind, Event, GroupProtocol, Message, OffsetReset, Step, Topic, Transformer,
};
use kafka_protocol::messages::{EndTxnRequest, OffsetFetchRequest};
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{PATIENCE, eventually, within};

use crate::bed::{PARTITIONS, Stage};

under_both_protocols! {
    aborts_rewind_the_input,
    a_successor_fences_a_member_frozen_between_its_offsets_and_its_commit,
    a_new_owner_waits_for_offsets_that_are_still_pending,
    a_member_that_was_expelled_cannot_commit_its_output,
    failures_in_a_transaction_are_cured_by_rewinding,
    a_transaction_that_timed_out_is_done_again,
    without_transactions_the_output_is_written_before_the_input_is_committed,
}

/// One step of a copying stage.
pub async fn step(member: &mut Transformer, output: &Topic) -> Step {
    let step = within(PATIENCE, member.poll()).await.unwrap();
    if let Step::Input(Event::Records(batch)) = &step {
        for record in batch {
            let message = Message::new()
                .optional_key(record.key())
                .optional_value(record.value());
            member.send(output, message).await.unwrap();
        }
    }
    step
}

pub async fn copy_until(
    member: &mut Transformer,
    output: &Topic,
    mut done: impl FnMut(&Step) -> bool,
) -> Step {
    within(PATIENCE, async {
        loop {
            let step = step(member, output).await;
            if done(&step) {
                return step;
            }
        }
    })
    .await
}

/// Copies until the output is verified, and counts the rewinds on the way.
pub async fn finish(stage: &Stage<'_>, member: &mut Transformer, count: u32) -> usize {
    let (output, mut rewinds) = (member.topic(&stage.output).await.unwrap(), 0);
    let copy = async {
        loop {
            rewinds += usize::from(matches!(step(member, &output).await, Step::Rewound(_)));
        }
    };
    tokio::select! {
        () = copy => {}
        _ = stage.verify(count, PATIENCE) => {}
    }
    rewinds
}

pub fn is_records(step: &Step) -> bool {
    matches!(step, Step::Input(Event::Records(_)))
}

async fn aborts_rewind_the_input(protocol: GroupProtocol) {
    let stage = Stage::new(protocol).await;
    let latest = stage
        .builder(0)
        .await
        .consumer(|c| c.offset_reset(OffsetReset::Latest).max_poll_records(20));
    let mut member = latest.commit_interval(PATIENCE * 2).build().await.unwrap();
    let output = member.topic(&stage.output).await.unwrap();
    let mut placed = 0;
    copy_until(&mut member, &output, |step| {
        placed += i32::from(matches!(step, Step::Input(Event::Progress { .. })));
        placed == PARTITIONS
    })
    .await;
    stage.feed(0..400).await;

    // The first abort comes before any commit, when "latest" would now mean something else.
    let mut rng = fastrand::Rng::with_seed(5);
    for round in 0..8 {
        copy_until(&mut member, &output, is_records).await;
        if round == 0 || rng.bool() {
            member.abort();
            assert!(
                matches!(step(&mut member, &output).await, Step::Rewound(why) if why.kind() == ErrorKind::Aborted)
            );
        } else {
            member.commit_soon();
            copy_until(&mut member, &output, |step| matches!(step, Step::Committed)).await;
        }
    }
    member.close(PATIENCE).await.unwrap();
    finish(
        &stage,
        &mut stage.builder(1).await.build().await.unwrap(),
        400,
    )
    .await;
}

async fn a_successor_fences_a_member_frozen_between_its_offsets_and_its_commit(
    protocol: GroupProtocol,
) {
    let mut stage = Stage::new(protocol).await;
    stage.feed(0..200).await;
    let held = stage
        .kafka
        .proxy()
        .on(&stage.id(0))
        .api(ApiKey::EndTxn)
        .inject(Fault::HoldRequest);
    stage.spawn(&[]);
    held.await_hits(1).await;
    stage.members[0].freeze();

    // The frozen member's transaction would stay open for 15 minutes.
    stage.spawn(&[]);
    stage.verify(200, PATIENCE).await;
    drop(held);
    stage.members[0].thaw();
    stage.members[1].close_stdin();
    stage.members[1].wait(PATIENCE).await.success();
    stage.feed(200..400).await;
    stage.verify(400, PATIENCE).await;
}

async fn a_new_owner_waits_for_offsets_that_are_still_pending(protocol: GroupProtocol) {
    let mut stage = Stage::new(protocol).await;
    stage.feed(0..200).await;
    let proxy = stage.kafka.proxy();
    // The successor must not find the open transaction and fence it.
    proxy.offer(&stage.id(0), &[(ApiKey::ListTransactions, -1)]);
    let (id, builder) = (stage.id(9), stage.builder(9).await);
    let mut first = builder
        .producer(|p| p.transactional_id(&id))
        .commit_interval(PATIENCE * 2)
        .build()
        .await
        .unwrap();
    let output = first.topic(&stage.output).await.unwrap();
    copy_until(&mut first, &output, is_records).await;
    let held = proxy
        .on(&id)
        .when(|end: &EndTxnRequest| end.committed)
        .inject(Fault::HoldRequest);
    first.commit_soon();
    tokio::select! {
        _ = copy_until(&mut first, &output, |_| false) => {}
        () = held.await_hits(1) => {}
    }
    drop((first, output));

    stage.spawn(&[]);
    eventually(PATIENCE, async || {
        let lookups = proxy.requests(&stage.id(0), ApiKey::OffsetFetch);
        assert!(
            lookups
                .iter()
                .all(|seen| seen.request::<OffsetFetchRequest>().require_stable)
        );
        lookups.len() >= 3
    })
    .await;
    assert_eq!(stage.count("holds 4"), 0);
    drop(held);
    stage.verify(200, PATIENCE).await;
}

async fn a_member_that_was_expelled_cannot_commit_its_output(protocol: GroupProtocol) {
    let mut stage = Stage::new(protocol).await;
    stage.feed(0..200).await;
    let proxy = stage.kafka.proxy();
    let (id, builder) = (stage.id(9), stage.builder(9).await);
    let builder = builder
        .producer(|p| p.transactional_id(&id))
        .commit_interval(PATIENCE * 2);
    let mut zombie = builder.build().await.unwrap();
    let output = zombie.topic(&stage.output).await.unwrap();
    copy_until(&mut zombie, &output, is_records).await;

    // Its offsets set out while it is still a member, and arrive when it no longer is.
    let late = proxy
        .on(&id)
        .api(ApiKey::TxnOffsetCommit)
        .inject(Fault::HoldRequest);
    let silence = proxy.on(&format!("{id}-")).inject(Fault::BlackHole);
    zombie.commit_soon();
    let takeover = async {
        late.await_hits(1).await;
        stage.spawn(&[]);
        eventually(PATIENCE, async || stage.is_caught_up().await).await;
        drop(late);
    };
    let ended = |step: &Step| matches!(step, Step::Committed | Step::Rewound(_));
    let (ending, ()) = tokio::join!(copy_until(&mut zombie, &output, ended), takeover);
    assert!(matches!(ending, Step::Rewound(_)), "{ending:?}");
    let input = copy_until(&mut zombie, &output, |step| matches!(step, Step::Input(_))).await;
    assert!(matches!(input, Step::Input(Event::Lost(_))), "{input:?}");
    drop(silence);
    stage.verify(200, PATIENCE).await;
}

async fn failures_in_a_transaction_are_cured_by_rewinding(protocol: GroupProtocol) {
    let stage = Stage::new(protocol).await;
    let mut member = stage.builder(0).await.build().await.unwrap();
    let faults = [
        (
            ApiKey::Produce,
            Fault::Reject(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER),
            true,
        ),
        (
            ApiKey::TxnOffsetCommit,
            Fault::Reject(ErrorCode::ILLEGAL_GENERATION),
            true,
        ),
        (
            ApiKey::TxnOffsetCommit,
            Fault::Reject(ErrorCode::GROUP_ID_NOT_FOUND),
            true,
        ),
        (
            ApiKey::EndTxn,
            Fault::Reject(ErrorCode::PRODUCER_FENCED),
            true,
        ),
        (
            ApiKey::EndTxn,
            Fault::RejectAfter(ErrorCode::UNKNOWN_SERVER_ERROR),
            false,
        ),
        (ApiKey::EndTxn, Fault::CutAfter, false),
    ];
    for (round, (api, fault, must_rewind)) in (0..).zip(faults) {
        stage.feed(round * 100..(round + 1) * 100).await;
        let rule = stage
            .kafka
            .proxy()
            .on(&stage.id(0))
            .api(api)
            .times(1)
            .inject(fault);
        let rewinds = finish(&stage, &mut member, (round + 1) * 100).await;
        assert!(
            rule.hits() == 1 && (rewinds > 0 || !must_rewind),
            "{api:?}: {rewinds} rewinds"
        );
    }
}

async fn a_transaction_that_timed_out_is_done_again(protocol: GroupProtocol) {
    let stage = Stage::new(protocol).await;
    stage.feed(0..100).await;
    let builder = stage
        .builder(0)
        .await
        .producer(|p| p.transaction_timeout(Duration::from_secs(3)));
    let mut member = builder.build().await.unwrap();
    let output = member.topic(&stage.output).await.unwrap();
    copy_until(&mut member, &output, is_records).await;

    // The abort marker makes the last stable offset move.
    let stable = async || {
        stage
            .kafka
            .end_offsets(&stage.output, handover::Isolation::ReadCommitted)
            .await
    };
    eventually(PATIENCE, async || stable().await.iter().any(|end| *end > 0)).await;
    assert!(finish(&stage, &mut member, 100).await > 0);
}

async fn without_transactions_the_output_is_written_before_the_input_is_committed(
    protocol: GroupProtocol,
) {
    let stage = Stage::new(protocol).await;
    stage.feed(0..100).await;
    let proxy = stage.kafka.proxy();
    let held = proxy
        .on(&stage.id(0))
        .api(ApiKey::Produce)
        .inject(Fault::HoldRequest);
    let mut member = stage
        .builder(0)
        .await
        .exactly_once(false)
        .build()
        .await
        .unwrap();
    let release = async {
        held.await_hits(1).await;
        let beats = proxy
            .on(&stage.id(0))
            .filter(|seen| matches!(seen.api, ApiKey::Heartbeat | ApiKey::ConsumerGroupHeartbeat));
        beats.inject(Fault::None).await_hits(3).await;
        assert!(
            stage
                .kafka
                .committed(&stage.group, &stage.input)
                .await
                .values()
                .all(|(offset, _)| *offset == 0)
        );
        drop(held);
    };
    assert_eq!(tokio::join!(finish(&stage, &mut member, 100), release).0, 0);
    assert!(proxy.requests(&stage.id(0), ApiKey::EndTxn).is_empty());
}
