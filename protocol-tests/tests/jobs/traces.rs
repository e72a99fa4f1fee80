//! W3C trace context, with OpenTelemetry's own propagator and `tracing` layer as the judges.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use handover::shuffle::{ShuffleStage, ShuffleTopic};
use handover::stream::Text;
use handover::task::{Context as TaskContext, Input, Processor, Tasks};
use handover::{Message, Producer, Runner, Stop, TraceContext};
use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{TraceContextExt, TracerProvider};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use parking_lot::Mutex;
use protocol_tests::{JavaRecord, PATIENCE, unique, within};
use tracing::Instrument;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::layer::SubscriberExt;

use crate::support::{Bed, await_results, records, write};

fn parent(n: usize) -> String {
    format!("00-{n:032x}-{n:016x}-01")
}

/// The number of the trace that this thread is in, or 0.
fn current() -> usize {
    usize::from_str_radix(
        &Context::current()
            .span()
            .span_context()
            .trace_id()
            .to_string(),
        16,
    )
    .unwrap()
}

fn headers(record: &JavaRecord) -> HashMap<String, String> {
    let text = |value: &Option<Vec<u8>>| String::from_utf8(value.clone().unwrap()).unwrap();
    record
        .headers
        .iter()
        .map(|(name, value)| (name.clone(), text(value)))
        .collect()
}

/// Record `n` is in trace `n`, and record 0 has a header that is no trace.
async fn write_traced(topic: &str) {
    let record = |n: usize| JavaRecord {
        headers: vec![
            ("traceparent".into(), Some(parent(n).into_bytes())),
            ("tracestate".into(), Some(format!("v={n}").into_bytes())),
        ],
        ..JavaRecord::value(n.to_string()).partition(0)
    };
    write(topic, (0..50).map(record)).await;
}

async fn assert_carried(topic: &str) {
    await_results(topic, 50).await;
    let records = records(topic).await;
    assert_eq!(records.len(), 50);
    for record in &records {
        let n = record.text().parse().unwrap();
        let expected = [
            ("traceparent".into(), parent(n)),
            ("tracestate".into(), format!("v={n}")),
        ];
        assert_eq!(
            headers(record),
            expected.into_iter().filter(|_| n > 0).collect()
        );
    }
}

#[tokio::test]
async fn a_send_carries_the_span_and_a_receivers_span_is_its_child() {
    let (bed, tracer) = (
        Bed::new(1).await,
        SdkTracerProvider::builder().build().tracer("test"),
    );
    let layer = tracing_opentelemetry::layer().with_tracer(tracer);
    let _subscriber = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
    let (producer, span) = (
        Producer::builder(&bed.client).build().unwrap(),
        tracing::info_span!("order"),
    );
    let (topic, own) = (producer.topic(&bed.input).await.unwrap(), parent(9));
    let sends = async {
        drop(
            topic
                .send(Message::new().value("0").header("a", "b"))
                .await
                .unwrap(),
        );
        drop(topic.try_send(Message::new().value("1")).unwrap());
        drop(
            topic
                .send(Message::new().value("2").header("traceparent", &own))
                .await
                .unwrap(),
        );
    };
    sends.instrument(span.clone()).await;
    topic
        .send_and_wait(Message::new().value("3"))
        .await
        .unwrap();

    let (sent, mut expected) = (records(&bed.input).await, HashMap::new());
    TraceContextPropagator::new().inject_context(&span.context(), &mut expected);
    let parents = Vec::from_iter(sent.iter().map(|it| headers(it).remove("traceparent")));
    let expected = expected.remove("traceparent");
    assert_eq!(parents, [expected.clone(), expected, Some(own), None]);
    assert_eq!((sent[0].headers.len(), sent[2].headers.len()), (2, 1));

    let mut consumer = handover::Consumer::builder(&bed.client).build().unwrap();
    consumer
        .assign_topic(&bed.input, handover::Start::Earliest, Stop::Never)
        .await
        .unwrap();
    let batch = loop {
        if let handover::Event::Records(batch) = consumer.poll().await.unwrap() {
            break batch;
        }
    };
    let trace = |span: &tracing::Span| span.context().span().span_context().trace_id();
    let child =
        TraceContext::of(batch.iter().next().unwrap()).in_scope(|| tracing::info_span!("handle"));
    assert_eq!(trace(&child), trace(&span));
}

#[tokio::test]
async fn a_job_carries_each_trace_through_shuffles_queues_and_calls() {
    let bed = Bed::new(1).await;
    write_traced(&bed.input).await;
    let check = |n: u64| {
        assert_eq!(current() as u64, n);
        n
    };
    let job = bed.job().bounded(true).threads(2);
    job.source(&bed.input, Text)
        .kafka_time(Duration::from_secs(60))
        .map(move |text| check(text.parse().unwrap()))
        .key_by("first", |n| *n)
        .deduplicate("once", Duration::from_secs(60))
        .values()
        .map_async(4, move |n| async move {
            tokio::task::yield_now().await;
            Ok::<_, handover::Error>(check(n))
        })
        .key_by("second", |n| n % 3)
        .values()
        .map(move |n| check(n).to_string())
        .sink(&bed.output, Text);
    job.run(&bed.client).await.unwrap();
    assert_carried(&bed.output).await;
}

struct Forward(String);

impl Processor for Forward {
    async fn record(
        &mut self,
        input: Input<'_>,
        context: &mut TaskContext,
    ) -> handover::Result<()> {
        tokio::task::yield_now().await;
        context.send(&self.0, Message::new().optional_value(input.value()));
        Ok(())
    }
}

#[tokio::test]
async fn a_stage_and_its_tasks_carry_it() {
    let bed = Bed::new(1).await;
    write_traced(&bed.input).await;
    let (shuffle, output) = (
        ShuffleTopic::new(unique("shuffle"), 2).unwrap(),
        bed.output.clone(),
    );
    let stage =
        ShuffleStage::builder(&bed.client, unique("stage"), shuffle.clone()).topics([&bed.input]);
    let mut stage = stage.bounded(true).build().await.unwrap();
    stage
        .run(|record, out| out.emit("key", record.value().unwrap()))
        .await
        .unwrap();
    let tasks = Tasks::builder(&bed.client, &bed.name, move |_| Forward(output.clone()));
    let mut tasks = tasks
        .shuffle(shuffle, 0)
        .bounded(true)
        .build()
        .await
        .unwrap();
    tasks.run().await.unwrap();
    assert_carried(&bed.output).await;
}

#[tokio::test]
async fn a_runners_handlers_are_each_in_their_records_trace() {
    let (bed, seen) = (Bed::new(1).await, Arc::new(Mutex::new(Vec::new())));
    write_traced(&bed.input).await;
    let runner = Runner::builder(&bed.client, &bed.name).topics([&bed.input]);
    let runner = runner.consumer(|it| it.stop(Stop::Latest)).build().unwrap();
    let handler = |record: handover::OwnedRecord| {
        let seen = seen.clone();
        async move {
            tokio::task::yield_now().await;
            seen.lock().push((record.offset() as usize, current()));
            Ok::<_, handover::Error>(())
        }
    };
    within(PATIENCE, runner.run(handler)).await.unwrap();
    seen.lock().sort_unstable();
    assert_eq!(*seen.lock(), Vec::from_iter((0..50).map(|n| (n, n))));
}
