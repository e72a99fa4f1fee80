//! The two-phase sink. To crash is to drop it, which sends nothing.

use std::collections::BTreeSet;
use std::time::Duration;

use handover::ErrorKind::{self, TransactionForgotten, TransactionLost};
use handover::Isolation::ReadUncommitted;
use handover::sink::{Prepared, Sink, SinkBuilder};
use handover::{Error, ErrorCode};
use kafka_protocol::messages::ListTransactionsRequest;
use protocol_tests::proxy::Fault;

use super::*;

/// A sink's name, which is also its client id, and a topic of two partitions.
struct Job<'a> {
    kafka: &'a Cluster,
    name: String,
    client: Client,
    topic: String,
}

impl<'a> Job<'a> {
    async fn new(kafka: &'a Cluster) -> Self {
        init_tracing();
        let name = unique("sink");
        kafka.transaction_coordinator(&name).await;
        let client = Client::builder(kafka.bootstrap()).client_id(&name);
        Self {
            kafka,
            client: client.connect().await.unwrap(),
            topic: kafka.topic(2).await,
            name,
        }
    }

    fn builder(&self) -> SinkBuilder {
        Sink::builder(&self.client, &self.name)
    }

    async fn start(&self) -> Sink {
        self.builder().build().await.unwrap()
    }

    /// A sink whose transactions soon time out.
    async fn hasty(&self) -> Sink {
        let hasty = |p: ProducerBuilder| p.transaction_timeout(Duration::from_secs(10));
        self.builder().producer(hasty).build().await.unwrap()
    }

    async fn restore(&self, token: &Prepared) -> handover::Result<Sink> {
        self.builder().restore([token.clone()]).build().await
    }

    async fn restore_all(&self, tokens: &[Prepared], count: usize) -> Vec<Sink> {
        let writer = |index| self.builder().writer(index, count).restore(tokens.to_vec());
        futures_util::future::try_join_all((0..count).map(|index| writer(index).build()))
            .await
            .unwrap()
    }

    async fn send(&self, sink: &Sink, words: &str) {
        send(&sink.topic(&self.topic).await.unwrap(), words).await;
    }

    /// Waits until the broker has the word.
    async fn write(&self, sink: &Sink, word: &str) -> handover::Result<()> {
        for partition in [0, 1] {
            let message = Message::new().partition(partition).value(word);
            sink.send(&self.topic, message).await?.await?;
        }
        Ok(())
    }

    /// The token as it comes back from storage.
    async fn prepare(&self, sink: &mut Sink, words: &str) -> Prepared {
        self.send(sink, words).await;
        Prepared::from_bytes(&sink.prepare().await.unwrap().to_bytes()).unwrap()
    }

    async fn checkpoint(&self, sink: &mut Sink, words: &str) -> Prepared {
        let token = self.prepare(sink, words).await;
        sink.commit(&token).await.unwrap();
        token
    }

    async fn expect(&self, words: &str) {
        expect(self.kafka, &self.topic, words).await;
    }

    async fn stable_end(&self) -> i64 {
        self.kafka.end_offsets(&self.topic, ReadCommitted).await[0]
    }

    fn on(&self, api: ApiKey) -> Scope {
        self.kafka.proxy().on(&self.name).api(api)
    }

    /// The sink's transactional ids that the broker knows.
    async fn ids(&self) -> BTreeSet<String> {
        let request = ListTransactionsRequest::default();
        let listed = self.kafka.call(1, 0, &request).await.transaction_states;
        let ids = listed.iter().map(|id| id.transactional_id.to_string());
        ids.filter(|id| id.starts_with(&self.name)).collect()
    }
}

#[track_caller]
fn refused<T: std::fmt::Debug>(result: handover::Result<T>, kind: ErrorKind, words: &str) -> Error {
    let error = result.unwrap_err();
    assert!(
        error.kind() == kind && error.to_string().contains(words),
        "{error:?}"
    );
    error
}

pub async fn a_sink_writes_on_while_its_tokens_wait(kafka: &Cluster) {
    let job = Job::new(kafka).await;
    let mut sink = job.start().await;
    let topic = sink.topic(&job.topic).await.unwrap();
    let first = job.prepare(&mut sink, "a").await;
    assert!(first.to_bytes().len() < 100);
    let _failed_checkpoint = job.prepare(&mut sink, "b").await;
    let third = job.prepare(&mut sink, "c").await;
    job.write(&sink, "d").await.unwrap();
    assert_eq!(job.stable_end().await, 0);
    sink.commit(&first).await.unwrap();
    eventually(PATIENCE, async || job.stable_end().await == 1).await;
    sink.commit(&third).await.unwrap();
    eventually(PATIENCE, async || job.stable_end().await == 3).await;

    // Enough rounds to use each id again, through a handle that is older than all of them.
    for _ in 0..12 {
        send(&topic, "e").await;
        let token = sink.prepare().await.unwrap();
        sink.commit(&token).await.unwrap();
        sink.commit(&first).await.unwrap();
    }
    let requests = kafka.proxy().requests(&job.name, ApiKey::EndTxn).len();
    let quiet = sink.prepare().await.unwrap();
    assert!(quiet.is_empty() && !first.is_empty());
    sink.commit(&quiet).await.unwrap();
    let ends = kafka.proxy().requests(&job.name, ApiKey::EndTxn);
    assert_eq!(ends.len(), requests);
    let enrolments = (kafka.proxy()).requests(&job.name, ApiKey::AddPartitionsToTxn);
    assert_eq!(ends[0].version >= 5, enrolments.is_empty());

    let last = job.prepare(&mut sink, "f").await;
    job.write(&sink, "unprepared").await.unwrap();
    sink.close(PATIENCE).await.unwrap();
    last.commit(&job.client).await.unwrap();
    job.expect(&format!("a b c d {}f", "e ".repeat(12))).await;
    assert_eq!(job.ids().await.len(), 9);
}

pub async fn another_client_commits_or_aborts_with_a_token_and_may_do_so_twice(kafka: &Cluster) {
    let job = Job::new(kafka).await;
    let mut sink = job.start().await;
    let kept = job.prepare(&mut sink, "a").await;
    let dropped = job.prepare(&mut sink, "b").await;
    drop(sink);

    let other = Client::connect(kafka.bootstrap()).await.unwrap();
    for _ in 0..2 {
        dropped.abort(&other).await.unwrap();
        kept.commit(&other).await.unwrap();
        job.expect("a").await;
    }
    let error = refused(kept.abort(&other).await, ErrorKind::Usage, "was committed");
    assert!(error.may_be_written());
    refused(dropped.commit(&other).await, TransactionLost, &job.name);
    job.expect("a").await;
}

pub async fn a_prepared_transaction_that_timed_out_is_lost(kafka: &Cluster) {
    let job = Job::new(kafka).await;
    let mut sink = job.hasty().await;
    let late = job.prepare(&mut sink, "late").await;
    job.expect("").await;
    let error = refused(late.commit(&job.client).await, TransactionLost, "timeout");
    assert!(!error.may_be_written() && !error.is_retriable());
    late.abort(&job.client).await.unwrap();

    // The loss neither hides behind a later transaction nor takes it along.
    let both = job.prepare(&mut sink, "a").await;
    for _ in 0..2 {
        assert!(refused(sink.commit(&both).await, TransactionLost, "lost").is_fatal());
    }
    assert!(sink.prepare().await.unwrap_err().is_fatal());
    for _ in 0..2 {
        let restored = job.restore(&both).await;
        refused(restored, TransactionLost, "accept_lost_output");
    }
    let lenient = job.builder().restore([both]).accept_lost_output(true);
    let mut sink = lenient.build().await.unwrap();
    let _ = job.checkpoint(&mut sink, "b").await;
    job.expect("a b").await;
}

pub async fn a_transaction_that_times_out_before_it_is_prepared_fails_its_checkpoint(
    kafka: &Cluster,
) {
    let job = Job::new(kafka).await;
    let mut sink = job.hasty().await;
    let token = job.checkpoint(&mut sink, "a").await;
    job.write(&sink, "late").await.unwrap();
    job.expect("a").await;
    assert!(refused(sink.prepare().await, TransactionLost, "restore").is_fatal());
    assert!(sink.prepare().await.unwrap_err().is_fatal());
    sink.close(PATIENCE).await.unwrap();

    let mut sink = job.restore(&token).await.unwrap();
    let _ = job.checkpoint(&mut sink, "again").await;
    job.expect("a again").await;
}

pub async fn an_old_token_neither_ends_nor_is_mistaken_for_a_later_transaction(kafka: &Cluster) {
    let job = Job::new(kafka).await;
    let is_forgotten = async |token: &Prepared| {
        for result in [
            token.commit(&job.client).await,
            token.abort(&job.client).await,
        ] {
            assert!(refused(result, TransactionForgotten, "used again").may_be_written());
        }
    };
    // The third transaction has the first one's id, whether it is open, aborted or committed.
    let mut sink = job.start().await;
    let old = job.checkpoint(&mut sink, "a").await;
    let _ = job.checkpoint(&mut sink, "b").await;
    let third = job.prepare(&mut sink, "aborted").await;
    is_forgotten(&old).await;
    refused(job.restore(&old).await, TransactionForgotten, "latest");
    assert!(job.stable_end().await < kafka.end_offsets(&job.topic, ReadUncommitted).await[0]);
    third.abort(&job.client).await.unwrap();
    is_forgotten(&old).await;

    let mut sink = job.start().await;
    let fenced = job.prepare(&mut sink, "fenced").await;
    let mut sink = job.start().await;
    let _ = job.checkpoint(&mut sink, "c").await;
    for token in [old, third, fenced] {
        is_forgotten(&token).await;
    }
    job.expect("a b c").await;
}

pub async fn a_restore_at_any_size_commits_the_checkpoint_and_aborts_the_rest(kafka: &Cluster) {
    let job = Job::new(kafka).await;
    let (mut sinks, mut words) = (vec![job.start().await], Vec::new());
    for (round, size) in [3, 1, 2, 3, 2].into_iter().enumerate() {
        let mut tokens = Vec::new();
        for (index, sink) in sinks.iter_mut().enumerate() {
            words.push(format!("{round}.{index}"));
            tokens.push(job.prepare(sink, words.last().unwrap()).await);
        }
        // One writer hears that the checkpoint is complete, and all write on.
        sinks[0].commit(&tokens[0]).await.unwrap();
        for sink in &mut sinks {
            let _never_stored = job.prepare(sink, "prepared").await;
            job.write(sink, "open").await.unwrap();
        }
        // A larger run comes and goes without a checkpoint, so no token tells of its last writer.
        for sink in job.restore_all(&tokens, 4).await {
            job.write(&sink, "unknown").await.unwrap();
        }
        sinks = job.restore_all(&tokens, size).await;
        job.expect(&words.join(" ")).await;
    }
    assert_eq!(job.ids().await.len(), 4 * 9);
}

pub async fn a_restore_without_every_token_is_refused_and_aborts_nothing(kafka: &Cluster) {
    let (job, other) = (Job::new(kafka).await, Job::new(kafka).await);
    let mut tokens = Vec::new();
    for (index, word) in ["a", "b"].into_iter().enumerate() {
        let mut sink = job.builder().writer(index, 2).build().await.unwrap();
        tokens.push(job.prepare(&mut sink, word).await);
    }
    let foreign = other.start().await.prepare().await.unwrap();
    let [a, b] = [&tokens[0], &tokens[1]];
    for (given, words) in [
        (vec![], "whole checkpoint"),
        (vec![a], "[0 of 2]"),
        (vec![a, a], "[0 of 2, 0 of 2]"),
        (vec![a, b, b], "whole checkpoint"),
        (vec![a, b, &foreign], &other.name),
    ] {
        let restored = job.builder().restore(given.into_iter().cloned()).build();
        refused(restored.await, ErrorKind::Usage, words);
    }
    job.restore_all(&tokens, 1).await;
    job.expect("a b").await;
}

pub async fn a_replaced_writer_cannot_harm_its_successor(kafka: &Cluster) {
    let job = Job::new(kafka).await;
    let (mut zombies, mut tokens) = (Vec::new(), Vec::new());
    for (index, word) in ["a", "b", "c"].into_iter().enumerate() {
        let mut sink = job.builder().writer(index, 3).build().await.unwrap();
        tokens.push(job.checkpoint(&mut sink, word).await);
        zombies.push(sink);
    }
    job.write(&zombies[2], "open").await.unwrap();

    // The first zombie's next id is the one that its successor now has a prepared transaction in.
    let mut sink = job.restore_all(&tokens, 1).await.remove(0);
    let token = job.prepare(&mut sink, "d").await;
    for zombie in &zombies[..2] {
        let error = job.write(zombie, "zombie").await.unwrap_err();
        assert!(error.to_string().contains("taken over"), "{error}");
    }
    for mut zombie in zombies {
        assert!(zombie.prepare().await.unwrap_err().is_fatal());
        zombie.close(PATIENCE).await.unwrap();
    }
    sink.commit(&token).await.unwrap();
    job.expect("a b c d").await;
}

pub async fn a_sinks_lost_replies_and_cancelled_calls_lose_and_repeat_nothing(kafka: &Cluster) {
    let job = Job::new(kafka).await;
    let mut sink = job.start().await;
    let apis = [
        ApiKey::Produce,
        ApiKey::DescribeTransactions,
        ApiKey::InitProducerId,
        ApiKey::EndTxn,
    ];
    for word in ["a", "b", "c"] {
        let rules = apis.map(|api| job.on(api).times(1).inject(Fault::CutAfter));
        let _ = job.checkpoint(&mut sink, word).await;
        assert_eq!(rules[3].hits(), 1);
    }

    // A prepare is cancelled and ends unobserved. What is written next must be in the token too.
    job.write(&sink, "d").await.unwrap();
    let held = job
        .on(ApiKey::DescribeTransactions)
        .inject(Fault::HoldReply);
    tokio::select! {
        _ = sink.prepare() => panic!("prepared without the coordinator"),
        () = held.await_hits(1) => {}
    }
    refused(job.write(&sink, "early").await, ErrorKind::Usage, "prepar");
    drop(held);
    eventually(PATIENCE, async || job.write(&sink, "e").await.is_ok()).await;
    let token = sink.prepare().await.unwrap();

    let held = job.on(ApiKey::EndTxn).inject(Fault::HoldReply);
    tokio::select! {
        _ = sink.commit(&token) => panic!("committed without a reply"),
        () = held.await_hits(1) => {}
    }
    drop(held);
    sink.commit(&token).await.unwrap();
    job.expect("a b c d e").await;

    // A commit whose outcome is unknown is neither lost nor done.
    let token = job.prepare(&mut sink, "f").await;
    let impatient = Client::builder(kafka.bootstrap()).client_id(&job.name);
    let impatient = impatient.api_timeout(Duration::from_secs(8));
    let impatient = impatient.connect().await.unwrap();
    let garbled = Fault::RejectAfter(ErrorCode::UNKNOWN_SERVER_ERROR);
    let garbled = job.on(ApiKey::EndTxn).inject(garbled);
    let error = refused(token.commit(&impatient).await, ErrorKind::Timeout, "commit");
    assert!(error.is_retriable() && error.may_be_written());
    drop(garbled);
    sink.commit(&token).await.unwrap();
    for word in ["g", "h", "i"] {
        let _ = job.checkpoint(&mut sink, word).await;
    }
    job.expect("a b c d e f g h i").await;
}

pub async fn a_failed_record_gets_no_token(kafka: &Cluster) {
    let job = Job::new(kafka).await;
    let mut sink = job.start().await;
    let token = job.prepare(&mut sink, "a").await;
    job.write(&sink, "half").await.unwrap();
    let refusal = Fault::Reject(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    let refusal = job.on(ApiKey::Produce).inject(refusal);
    let unobserved = sink.send(&job.topic, Message::new().value("refused"));
    drop(unobserved.await.unwrap());
    assert!(refused(sink.prepare().await, ErrorKind::Authorization, "restore").is_fatal());
    drop(refusal);
    assert!(sink.prepare().await.unwrap_err().is_fatal());
    sink.commit(&token).await.unwrap();
    sink.close(PATIENCE).await.unwrap();
    job.expect("a").await;
}

pub async fn too_many_pending_transactions_fail_only_that_checkpoint(kafka: &Cluster) {
    let job = Job::new(kafka).await;
    let mut sink = job.builder().max_pending(1).build().await.unwrap();
    let _ = job.prepare(&mut sink, "a").await;
    for word in ["b", "c", "d", "e"] {
        let quiet = sink.prepare().await.unwrap();
        job.send(&sink, word).await;
        assert!(!refused(sink.prepare().await, ErrorKind::Usage, "max_pending").is_fatal());
        sink.commit(&quiet).await.unwrap();
        let _ = sink.prepare().await.unwrap();
    }
    let last = sink.prepare().await.unwrap();
    sink.commit(&last).await.unwrap();
    job.expect("a b c d e").await;
    assert_eq!(job.ids().await.len(), 3);
}

pub async fn a_sinks_topics_may_grow_and_vanish(kafka: &Cluster) {
    let (job, other) = (Job::new(kafka).await, kafka.topic(1).await);
    let mut sink = job.start().await;
    sink.send(&other, Message::new().value("x")).await.unwrap();
    let _ = job.prepare(&mut sink, "a").await;
    kafka.add_partitions(&other, 2).await;
    let added = Message::new().value("y").partition(1);
    sink.send(&other, added).await.unwrap().await.unwrap();
    let token = job.prepare(&mut sink, "b").await;
    kafka.delete_topic(&other).await;
    let mut sink = job.restore(&token).await.unwrap();
    let _ = job.checkpoint(&mut sink, "c").await;
    job.expect("a b c").await;
}

/// A coordinator that has read its log again still commits one token, and knows another as lost.
pub async fn tokens_keep_their_meaning_through(kafka: &Cluster, restart: impl Future) {
    let job = Job::new(kafka).await;
    let mut sink = job.start().await;
    let waiting = job.prepare(&mut sink, "a").await;
    let aborted = job.prepare(&mut sink, "b").await;
    aborted.abort(&job.client).await.unwrap();
    restart.await;
    waiting.commit(&job.client).await.unwrap();
    refused(aborted.commit(&job.client).await, TransactionLost, "lost");
    job.expect("a").await;
}

#[tokio::test]
async fn expired_ids_stop_a_restore_that_needs_them_but_not_a_quiet_sink() {
    let kafka = Cluster::builder()
        .property("transactional.id.expiration.ms", 3000)
        .property(
            "transaction.remove.expired.transaction.cleanup.interval.ms",
            500,
        )
        .start()
        .await;
    let job = Job::new(&kafka).await;
    let mut sink = job.start().await;
    let token = job.checkpoint(&mut sink, "a").await;
    let quiet = sink.prepare().await.unwrap();
    sink.commit(&quiet).await.unwrap();
    eventually(PATIENCE, async || job.ids().await.is_empty()).await;

    refused(job.restore(&token).await, TransactionForgotten, "expired");
    let _ = job.checkpoint(&mut sink, "b").await;
    let quiet = sink.prepare().await.unwrap();
    eventually(PATIENCE, async || job.ids().await.is_empty()).await;
    let mut sink = job.restore(&quiet).await.unwrap();
    let _ = job.checkpoint(&mut sink, "c").await;
    job.expect("a b c").await;
}
