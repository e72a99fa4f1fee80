//! Defaults give way to what the user has set, and fit the hosted services.

use handover::{ErrorKind, Properties};
use protocol_tests::proxy::Fault;

use super::*;

/// Event Hubs closes the connection on a larger request.
const HOSTED_LIMIT: usize = 1_046_528;

impl Bench {
    /// The same topic, through a client that is made from these lines.
    pub async fn reading(mut self, lines: &[(&str, &str)]) -> Self {
        let mut properties = Properties::new();
        properties
            .set("bootstrap.servers", self.kafka.bootstrap())
            .set("client.id", &self.id);
        for (key, value) in lines {
            properties.set(*key, *value);
        }
        let client = ClientBuilder::from_properties(&properties).unwrap();
        self.client = client.connect().await.unwrap();
        self
    }

    fn largest_request(&self) -> usize {
        let requests = self.kafka.proxy().requests(&self.id, ApiKey::Produce);
        requests.iter().map(|r| r.request_bytes).max().unwrap()
    }
}

#[tokio::test]
async fn a_raised_record_limit_is_not_undone_by_the_default_buffer() {
    let mut bench = Bench::with(1, &[("max.message.bytes", "30000000")], |c| c).await;
    let large = vec![1; 20_000_000];
    for line in [
        ("message.max.bytes", "30000000"),
        ("max.request.size", "2147483647"),
    ] {
        bench = bench.reading(&[line]).await;
        let (producer, topic) = bench.start(|p| p).await;
        // The buffer is never empty, and the large record gets its turn all the same.
        let held = bench.on_produce().inject(Fault::HoldReply);
        send(&topic, 0, [0]).await;
        let taken = within(PATIENCE, topic.send(Message::new().value(&large))).await;
        taken.unwrap();
        let second = topic.try_send(Message::new().value(&large));
        assert_eq!(second.unwrap_err().kind(), ErrorKind::BufferFull);
        drop(held);
        flush(&producer).await;
    }
    let ends = bench.kafka.end_offsets(&bench.topic, ReadUncommitted).await;
    assert_eq!(ends, [4]);

    let (_producer, topic) = bench.start(|p| p.buffer_bytes(1 << 20)).await;
    let error = topic.try_send(Message::new().value(&large)).unwrap_err();
    assert!(error.to_string().contains("buffer_bytes"), "{error}");
}

#[tokio::test]
async fn a_raised_batch_size_is_not_undone_by_the_default_request_or_buffer() {
    let bench = Bench::with(1, &[("max.message.bytes", "30000000")], |c| c).await;
    let (producer, topic) = bench.start(|p| patient(p).batch_bytes(6_000_000)).await;
    for _ in 0..55 {
        let message = Message::new().value(&[1; 100_000]);
        topic.send(message).await.unwrap();
    }
    flush(&producer).await;
    assert_eq!(bench.produce_requests(), 1);
}

#[tokio::test]
async fn linger_and_the_delivery_timeout_clash_only_if_both_are_set() {
    let bench = Bench::new(1).await;
    let (long, short) = (Duration::from_secs(600), Duration::from_millis(3));
    let (producer, topic) = bench.start(|p| p.linger(long)).await;
    send(&topic, 0, [0]).await;
    flush(&producer).await;
    let builder = || Producer::builder(&bench.client).delivery_timeout(short);
    builder().build().unwrap();
    let both = builder().linger(long).build();
    assert_eq!(both.unwrap_err().kind(), ErrorKind::Config);
}

#[tokio::test]
async fn default_requests_fit_event_hubs_and_a_lone_record_may_still_have_a_mebibyte() {
    let bench = Bench::new(3).await;
    let (producer, topic) = bench.start(patient).await;
    for partition in [0, 2] {
        let message = Message::new().partition(partition).value(&[1; 524_000]);
        topic.send(message).await.unwrap();
    }
    flush(&producer).await;
    assert!(bench.largest_request() < HOSTED_LIMIT);

    let largest = Message::new().value(&[1; (1 << 20) - 100]);
    topic.send(largest).await.unwrap();
    flush(&producer).await;
}
