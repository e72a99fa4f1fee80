//! Fails to compile if a public handle, or a future that it returns, cannot move between threads.
//! Nothing here is run.

#![expect(dead_code, reason = "the compiler makes the checks")]

use std::fmt::Debug;
use std::time::Duration;

use handover::align::{Aligner, AlignerBuilder};
use handover::shuffle::*;
use handover::sink::*;
use handover::source::*;
use handover::task::{Context, Monitor, Processor, Tasks, TasksBuilder};
use handover::time::EventTime;
use handover::*;

const LIMIT: Duration = Duration::ZERO;

fn send(_: impl Send) {}
fn movable<T: Send + Debug + 'static>() {}
fn shareable<T: Send + Sync + Debug + 'static>() {}

macro_rules! check {
    ($bound:ident: $($type:ty),+ $(,)?) => { $($bound::<$type>();)+ };
}

/// A value of any type, so that each call below can have a fresh receiver.
fn any<T>() -> T {
    unreachable!()
}

fn handles<P: Processor>() {
    check!(shareable: Client, ClientBuilder, Properties, Tls, Sasl, Error, Stats, Admin);
    check!(shareable: Producer, ProducerBuilder, Topic, Receipt, OwnedMessage, WakeupHandle);
    check!(shareable: ConsumerBuilder, GroupConsumerBuilder, RunnerBuilder, TransformerBuilder);
    check!(shareable: Event, Step, Batch, OwnedRecord, Ack, GroupMembership);
    check!(shareable: ShareConsumerBuilder, ShareEvent, Acquired);
    check!(shareable: Source, SourceBuilder, Snapshot, ReaderSnapshot, SplitUpdate);
    check!(shareable: Sink, SinkBuilder, Prepared);
    check!(shareable: EventTime, Aligner, AlignerBuilder, Monitor, testing::Cluster);
    check!(shareable: ShuffleWriter, ShuffleWriterBuilder, ShuffleTopic, ShuffleEvent);
    check!(shareable: ShuffleStageBuilder, ShuffleReaderBuilder, KeyedReaderBuilder);
    check!(movable: Consumer, GroupConsumer, ShareConsumer, Runner, Transformer, Events<'static>);
    check!(movable: Enumerator, SplitReader, ShuffleStage, ShuffleReader, KeyedReader, Lane);
    check!(movable: Tasks<P>, TasksBuilder<P>, sync::Sender<Batch>, sync::Receiver<Batch>);
}

fn connecting(client: &Client) {
    send(Client::connect(""));
    send(any::<ClientBuilder>().connect());
    send(any::<ClientBuilder>().connect_in_background());
    send(client.metadata(&[]));
    send(client.all_metadata());
}

fn handling(transformer: &mut Transformer, partition: &TopicPartition) {
    send(any::<Runner>().run(|_| async { Result::<()>::Ok(()) }));
    send(transformer.seek(partition, any()));
}

fn queueing(member: &mut ShareConsumer) {
    send(member.poll());
    send(member.poll_at_most(1));
    send(member.commit());
    send(any::<ShareConsumer>().close(LIMIT));
}

fn operating(app: &app::App) {
    check!(shareable: app::App, app::AppDescription, app::Removal);
    send(app.describe());
    send(app.plan_reset());
    send(app.plan_delete());
    send(any::<app::Removal>().execute());
}

fn managing(admin: &Admin, partition: &TopicPartition) {
    send(admin.create_topic(any()));
    send(admin.ensure_topic(any()));
    send(admin.add_partitions("", 0));
    send(admin.delete_topic(""));
    send(admin.list_topics());
    send(admin.describe_topic(""));
    send(admin.topic_config(""));
    send(admin.alter_topic_config("", &[]));
    send(admin.list_offsets([], any(), any()));
    send(admin.delete_records(partition, 0));
    send(admin.list_groups());
    send(admin.describe_group(""));
    send(admin.delete_group(""));
    send(admin.group_offsets(""));
    send(admin.set_group_offsets("", []));
    send(admin.reset_group_offsets("", [], any()));
    send(admin.lag(""));
    send(admin.ongoing_transactions());
    send(admin.list_transactions());
    send(admin.describe_transactions(&[]));
    send(admin.describe_producers(&[]));
    send(admin.open_transactions(&[]));
    send(admin.abort_transactions(&[]));
    send(admin.list_acls());
    send(admin.acls_on(any(), ""));
    send(admin.create_acls(&[]));
    send(admin.delete_acls(&[]));
    send(admin.describe_configs(&[]));
    send(admin.alter_configs(&[]));
    send(admin.list_quotas());
    send(admin.alter_quotas(&[]));
    send(admin.list_scram_users());
    send(admin.set_scram_passwords(any(), &[]));
    send(admin.delete_scram_passwords(any(), &[]));
    send(admin.reassign(&[]));
    send(admin.list_reassignments());
    send(admin.elect_leaders(any(), &[]));
    send(admin.log_dirs(&[]));
    send(admin.features());
    send(admin.quorum());
    send(admin.remove_members("", &[]));
    send(admin.delete_group_offsets("", &[]));
    send(admin.plan_group_reset([]));
    send(admin.group_starts("", []));
    send(admin.share_group_offsets(""));
    send(admin.set_share_group_offsets("", &[]));
    send(admin.delete_share_group_offsets("", &[]));
}

fn producing(producer: Producer, topic: &Topic) {
    send(producer.topic(""));
    send(topic.send(any()));
    send(topic.send_and_wait(any()));
    send(producer.send("", any()));
    send(producer.send_and_wait("", any()));
    send(producer.flush());
    send(producer.init_transactions());
    send(producer.send_offsets(any(), []));
    send(producer.commit_transaction());
    send(producer.abort_transaction());
    send(producer.close(LIMIT));
}

fn sinking(mut sink: Sink, token: &Prepared, client: &Client) {
    send(any::<SinkBuilder>().build());
    send(sink.topic(""));
    send(sink.send("", any()));
    send(sink.prepare());
    send(sink.commit(token));
    send(sink.close(LIMIT));
    send(token.commit(client));
    send(token.abort(client));
}

fn consuming(mut consumer: Consumer, mut member: GroupConsumer, mut transformer: Transformer) {
    send(consumer.assign_topic("", any(), any()));
    send(consumer.poll());
    send(consumer.close(LIMIT));

    send(member.poll());
    send(member.commit());
    send(member.commit_offsets([]));
    send(member.rewind());
    send(member.close(LIMIT));

    send(any::<TransformerBuilder>().build());
    send(transformer.topic(""));
    send(transformer.poll());
    send(transformer.send(any(), any()));
    send(transformer.close(LIMIT));
}

fn sourcing(source: &Source, mut enumerator: Enumerator, mut reader: SplitReader) {
    send(any::<SourceBuilder>().build());
    send(source.commit(any()));
    send(enumerator.poll());
    send(enumerator.commit(any()));
    send(reader.poll());
    send(reader.close(LIMIT));
    send(any::<AlignerBuilder>().build());
    send(any::<Aligner>().close(LIMIT));
}

fn shuffling(mut stage: ShuffleStage, mut lane: Lane, mut reader: ShuffleReader) {
    send(ShuffleTopic::existing(any(), ""));
    send(any::<ShuffleTopic>().ensure(any()));

    send(any::<ShuffleStageBuilder>().build());
    send(stage.run(|_, _| {}));
    send(stage.close(LIMIT));

    send(any::<ShuffleWriterBuilder>().build());
    send(any::<ShuffleWriter>().lane(0, None));
    send(lane.send("", 0, &[]));
    send(lane.advance(0));
    send(lane.idle());
    send(lane.finish());

    send(any::<ShuffleReaderBuilder>().build());
    send(reader.poll());
    send(reader.commit());
    send(reader.close(LIMIT));

    send(any::<KeyedReaderBuilder>().build());
    send(any::<KeyedReader>().poll());
    send(any::<KeyedReader>().close(LIMIT));
}

fn processing<P: Processor>(mut tasks: Tasks<P>, context: &mut Context) {
    send(any::<TasksBuilder<P>>().build());
    send(tasks.run());
    send(tasks.close(LIMIT));
    send(context.store(""));
    check!(shareable: task::Queries);
    send(any::<task::Queries>().read(0, "", |_| Ok(())));
}

fn running_jobs(mut running: stream::RunningJob, mut driver: stream::TestDriver) {
    check!(shareable: stream::Job, stream::JobMonitor, stream::JobStats);
    check!(movable: stream::RunningJob, stream::TestDriver);
    send(any::<stream::Stream<'_, String>>());
    send(any::<stream::Job>().run(any()));
    send(any::<stream::Job>().start(any()));
    send(running.run());
    send(running.close(LIMIT));
    send(driver.settle());
    send(driver.advance_event_time(0));
    send(driver.advance_wall_clock(LIMIT));
    send(driver.finish());
}

fn awaiting(cluster: &testing::Cluster) {
    send(cluster.await_records("", 0));
    send(cluster.await_values("", 0));
    send(cluster.await_consumed("", ""));
}

fn handing_over(mut sender: sync::Sender<Batch>, mut receiver: sync::Receiver<Batch>) {
    send(sender.produce(&mut None));
    send(receiver.take());
}

#[cfg(all(feature = "avro", feature = "protobuf", feature = "json-schema"))]
fn schemas(registry: &registry::Registry, codec: &registry::SchemaCodec<String>) {
    use handover::registry::*;

    check!(shareable: Registry, RegistryBuilder, SchemaCodec<String>, Encoded, Oidc, AwsIam, Kerberos);
    send(registry.register("", any()));
    send(registry.lookup("", any()));
    send(registry.latest(""));
    send(registry.version("", 1));
    send(registry.schema(1));
    send(SchemaCodec::<i64>::avro(registry, any()));
    send(SchemaCodec::<i64>::protobuf(registry, any(), ""));
    send(SchemaCodec::<i64>::json(registry, any()));
    send(SchemaCodec::from_json(registry, any(), None));
    send(codec.deserialize(any(), Field::Key));
    send(codec.serialize("", Field::Key, any()));
    send(codec.prepare("", Field::Key));
}
