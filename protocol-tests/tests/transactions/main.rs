//! Transactions against real Kafka, under KIP-890 and under the protocol before it.

mod cases;
mod sink;

use handover::Isolation::ReadCommitted;
use handover::{Client, ClientBuilder, Message, Producer, ProducerBuilder, Topic};
use protocol_tests::proxy::{ApiKey, Scope};
use protocol_tests::{Cluster, ClusterBuilder, PATIENCE, Shared, eventually, init_tracing, unique};

use self::cases::*;
use self::sink::*;

macro_rules! under_both_protocols {
    ($($case:ident,)*) => {
        under_both_protocols!(@ epoch_per_transaction, |kafka| kafka, $($case)*);
        under_both_protocols!(@ older_protocol, older, $($case)*);
    };
    (@ $protocol:ident, $describe:expr, $($case:ident)*) => {
        mod $protocol {
            use super::*;

            static KAFKA: Shared = Shared::new($describe);

            $(#[tokio::test]
            async fn $case() {
                protocol_tests::within(PATIENCE * 2, super::$case(KAFKA.get().await)).await;
            })*

            #[tokio::test]
            async fn a_commit_is_confirmed_after_its_reply_and_its_coordinator_are_lost() {
                let describe: fn(ClusterBuilder) -> ClusterBuilder = $describe;
                let kafka = describe(Cluster::builder()).start().await;
                tokens_keep_their_meaning_through(&kafka, survive_the_coordinator(&kafka)).await;
            }
        }
    };
}

under_both_protocols! {
    committed_records_are_seen_and_aborted_ones_are_not,
    calls_out_of_turn_say_what_to_do,
    offsets_commit_and_abort_with_the_records,
    refused_offsets_make_the_transaction_abort_only,
    an_unobserved_failed_batch_makes_the_transaction_abort_only,
    a_locally_refused_record_makes_the_transaction_abort_only,
    a_delayed_end_cannot_end_the_next_transaction,
    a_commit_without_an_answer_is_unknown_until_repeated,
    a_cancelled_commit_goes_on,
    moving_and_busy_coordinators_are_waited_for,
    a_twin_fences_the_producer_for_good,
    a_timed_out_transaction_is_never_reported_committed,
    close_aborts_the_open_transaction,
    a_sink_writes_on_while_its_tokens_wait,
    another_client_commits_or_aborts_with_a_token_and_may_do_so_twice,
    a_prepared_transaction_that_timed_out_is_lost,
    a_transaction_that_times_out_before_it_is_prepared_fails_its_checkpoint,
    an_old_token_neither_ends_nor_is_mistaken_for_a_later_transaction,
    a_restore_at_any_size_commits_the_checkpoint_and_aborts_the_rest,
    a_restore_without_every_token_is_refused_and_aborts_nothing,
    a_replaced_writer_cannot_harm_its_successor,
    a_sinks_lost_replies_and_cancelled_calls_lose_and_repeat_nothing,
    a_failed_record_gets_no_token,
    too_many_pending_transactions_fail_only_that_checkpoint,
    a_sinks_topics_may_grow_and_vanish,
}

fn older(kafka: ClusterBuilder) -> ClusterBuilder {
    kafka.feature("transaction.version", 1)
}

/// An initialised producer with a topic of two partitions.
struct Bench<'a> {
    kafka: &'a Cluster,
    /// Both the client id and the transactional id.
    id: String,
    client: Client,
    producer: Producer,
    topic: Topic,
}

impl<'a> Bench<'a> {
    async fn new(kafka: &'a Cluster) -> Self {
        Self::with(kafka, |client| client, |producer| producer).await
    }

    async fn with(
        kafka: &'a Cluster,
        client: impl FnOnce(ClientBuilder) -> ClientBuilder,
        producer: impl FnOnce(ProducerBuilder) -> ProducerBuilder,
    ) -> Self {
        init_tracing();
        let (id, topic) = (unique("writer"), kafka.topic(2).await);
        kafka.transaction_coordinator(&id).await;
        let client = client(Client::builder(kafka.bootstrap()).client_id(&id));
        let client = client.connect().await.unwrap();
        let producer = producer(Producer::builder(&client).transactional_id(&id));
        let producer = producer.build().unwrap();
        while let Err(error) = producer.init_transactions().await {
            assert!(error.is_retriable(), "{error}");
        }
        let topic = producer.topic(&topic).await.unwrap();
        Self {
            kafka,
            id,
            client,
            producer,
            topic,
        }
    }

    fn on(&self, api: ApiKey) -> Scope {
        self.kafka.proxy().on(&self.id).api(api)
    }

    /// Whether the last EndTxn was of KIP-890.
    fn has_epoch_per_transaction(&self) -> bool {
        let ends = self.kafka.proxy().requests(&self.id, ApiKey::EndTxn);
        ends.last().unwrap().version >= 5
    }

    async fn send(&self, words: &str) {
        send(&self.topic, words).await;
    }

    async fn begin_with(&self, words: &str) {
        self.producer.begin_transaction().unwrap();
        self.send(words).await;
    }

    async fn commit(&self, words: &str) {
        self.begin_with(words).await;
        self.producer.commit_transaction().await.unwrap();
    }

    async fn expect(&self, words: &str) {
        expect(self.kafka, self.topic.name(), words).await;
    }
}

/// Sends each word to both partitions, and looks at no receipt.
async fn send(topic: &Topic, words: &str) {
    for (word, partition) in words.split(' ').flat_map(|word| [(word, 0), (word, 1)]) {
        let message = Message::new().partition(partition).value(word);
        topic.send(message).await.unwrap();
    }
}

/// Checks what Java's `read_committed` consumer sees, once no transaction is open.
async fn expect(kafka: &Cluster, topic: &str, words: &str) {
    let ends = async |isolation| kafka.end_offsets(topic, isolation).await;
    let all = handover::Isolation::ReadUncommitted;
    eventually(PATIENCE, async || {
        ends(ReadCommitted).await == ends(all).await
    })
    .await;
    let records = kafka.java().await.dump(topic, ReadCommitted).await;
    for partition in [0, 1] {
        let seen = records.iter().filter(|r| r.partition == Some(partition));
        assert_eq!(seen.map(|r| r.text()).collect::<Vec<_>>().join(" "), words);
    }
}
