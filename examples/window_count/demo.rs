//! The run with no arguments: an in-memory cluster, skewed events, the job, and a check of its result.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::Instant;

use clap::Parser;
use handover::testing::Cluster;
use handover::{Client, Error, Message, Producer, Result};
use serde_json::json;

use crate::args::Args;
use crate::common::CLOSE_TIMEOUT;
use crate::common::job::read_results;

const HOUR: i64 = 3_600_000;
const DAYS: i64 = 7;
/// The start of 2024.
const FIRST: i64 = 1_704_067_200_000;
/// Events in each input partition. All cover the same days, so the last would race ahead unaligned.
const EVENTS: [i64; 3] = [100_000, 10_000, 1_000];
const SENSORS: [&str; 5] = ["north", "south", "east", "west", "roof"];

type Counts = BTreeMap<(String, i64), i64>;

pub async fn run() -> Result<()> {
    let cluster = Cluster::start()?;
    cluster.create_topic("events", EVENTS.len() as i32)?;
    let client = Client::connect(cluster.bootstrap()).await?;
    eprintln!("1/3 writing {EVENTS:?} events to three partitions, up to 10 minutes out of order");
    let expected = generate(&client).await?;
    eprintln!("2/3 counting them for each sensor and hour");

    let state = tempfile::tempdir().map_err(Error::application)?;
    let words = "window_count --app demo --input events --output counts --key-field sensor --disorder 10m --bounded";
    let places = [
        "--bootstrap".as_ref(),
        cluster.bootstrap().as_ref(),
        "--state-dir".as_ref(),
        state.path().as_os_str(),
    ];
    let began = Instant::now();
    crate::run(&Args::parse_from(
        words.split(' ').map(AsRef::as_ref).chain(places),
    ))
    .await?;
    let took = began.elapsed();

    eprintln!("3/3 checking the counts");
    let results = Vec::from_iter(read_results(&client, "counts").await?.iter().map(|result| {
        let (key, number) = (result["key"].as_str(), |name| {
            result[name].as_i64().unwrap_or_default()
        });
        (
            (key.unwrap_or_default().to_owned(), number("window_start")),
            number("count"),
        )
    }));
    if results.len() != expected.len() || Counts::from_iter(results.iter().cloned()) != expected {
        return Err(Error::application(format!(
            "the {} results differ from the {} expected",
            results.len(),
            expected.len()
        )));
    }
    let mut summary = format!(
        "{:<8}{:>9}{:>9}{:>14}\n",
        "sensor", "events", "windows", "busiest hour"
    );
    for sensor in SENSORS {
        let counts: Vec<_> = results
            .iter()
            .filter(|((key, _), _)| key == sensor)
            .map(|(_, count)| *count)
            .collect();
        let (total, busiest) = (
            counts.iter().sum::<i64>(),
            counts.iter().max().unwrap_or(&0),
        );
        summary += &format!("{sensor:<8}{total:>9}{:>9}{busiest:>14}\n", counts.len());
    }
    summary += &format!(
        "All {} hourly counts are right, each written once, in {took:.1?}.\n",
        results.len()
    );
    // A closed pipe is no failure of the job.
    let _ = std::io::stdout().write_all(summary.as_bytes());
    Ok(())
}

async fn generate(client: &Client) -> Result<Counts> {
    let producer = Producer::builder(client).batch_bytes(8 << 10).build()?;
    let topic = producer.topic("events").await?;
    let (mut expected, mut rng) = (Counts::new(), fastrand::Rng::with_seed(1));
    for (partition, events) in (0..).zip(EVENTS) {
        for event in 0..events {
            let time = FIRST + event * DAYS * 24 * HOUR / events + rng.i64(0..HOUR / 6);
            let sensor = SENSORS[rng.usize(..SENSORS.len()).min(rng.usize(..SENSORS.len()))];
            *expected
                .entry((sensor.into(), time - time % HOUR))
                .or_default() += 1;
            let value = json!({ "sensor": sensor, "ts": time }).to_string();
            topic
                .send(Message::new().partition(partition).value(&value))
                .await?;
        }
    }
    producer.close(CLOSE_TIMEOUT).await?;
    Ok(expected)
}
