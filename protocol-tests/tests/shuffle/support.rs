//! What the shuffle's tests share.

use handover::Client;
use handover::shuffle::{Lane, ShuffleEvent, ShuffleReader, ShuffleTopic, ShuffleWriter};
use protocol_tests::{PATIENCE, kafka, unique, within};

pub async fn client() -> Client {
    protocol_tests::init_tracing();
    Client::connect(kafka().await.bootstrap()).await.unwrap()
}

pub fn new_topic(partitions: u32) -> ShuffleTopic {
    ShuffleTopic::new(unique("shuffle"), partitions).unwrap()
}

/// A writer on a fresh topic, with all its lanes open.
pub async fn open<const LANES: usize>(
    client: &Client,
    partitions: u32,
) -> (ShuffleTopic, ShuffleWriter, [Lane; LANES]) {
    let topic = new_topic(partitions);
    let writer = ShuffleWriter::builder(client, topic.clone(), LANES as u32);
    let writer = writer.build().await.unwrap();
    let mut lanes = Vec::new();
    for index in 0..LANES as u32 {
        lanes.push(writer.lane(index, None).await.unwrap());
    }
    (topic, writer, lanes.try_into().unwrap())
}

pub async fn next(reader: &mut ShuffleReader) -> ShuffleEvent {
    within(PATIENCE, reader.poll()).await.unwrap()
}

/// The events up to the word `last`. `5` is a record's time, `5!` a late one's, `w5` the reader's
/// watermark and `end` its final one.
pub async fn read_to(reader: &mut ShuffleReader, last: &str) -> String {
    let mut words: Vec<String> = Vec::new();
    while !words.iter().any(|word| word == last) {
        match next(reader).await {
            ShuffleEvent::Records(batch) => words.extend(batch.iter().map(|record| {
                let flag = if record.is_late() { "!" } else { "" };
                format!("{}{flag}", record.event_time())
            })),
            ShuffleEvent::Watermark(i64::MAX) => words.push("end".into()),
            ShuffleEvent::Watermark(watermark) => words.push(format!("w{watermark}")),
            ShuffleEvent::NewRun { run, .. } => words.push(format!("run{run}")),
            ShuffleEvent::Finished => words.push("finished".into()),
            _ => {}
        }
    }
    words.join(" ")
}

/// The first error that polling gives.
pub async fn failure(reader: &mut ShuffleReader) -> String {
    loop {
        if let Err(error) = within(PATIENCE, reader.poll()).await {
            return error.to_string();
        }
    }
}

#[track_caller]
pub fn assert_mentions(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in {message:?}");
    }
}
