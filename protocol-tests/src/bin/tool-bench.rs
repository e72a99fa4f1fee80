//! The tool's CPU time in both directions, beside kcat and beside the library on the same records.
//!
//! `cargo run --release -p protocol-tests --bin tool-bench`

use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::process::{Command, Stdio};

use handover::{BoxError, Client, Isolation, Message, Producer};
use protocol_tests::{PATIENCE, handover_cli, kafka};

const RECORDS: usize = 10_000_000;
const VALUE: [u8; 100] = [b'x'; 100];
const PARTITIONS: i32 = 16;
const ROUNDS: usize = 5;

fn main() -> Result<(), BoxError> {
    match &Vec::from_iter(std::env::args().skip(1))[..] {
        [brokers, topic, input] => handover::block_on(produce(brokers, topic, input == "stdin")),
        _ => tokio::runtime::Runtime::new()?.block_on(compare()),
    }
}

/// The library at its cheapest: it looks for no delimiter and keeps no receipt.
async fn produce(brokers: &str, topic: &str, reads: bool) -> Result<(), BoxError> {
    let producer = Producer::builder(&Client::connect(brokers).await?).build()?;
    let (topic, mut lines) = (producer.topic(topic).await?, [[0; VALUE.len() + 1]; 625]);
    for _ in 0..RECORDS / lines.len() {
        if reads {
            std::io::stdin().read_exact(lines.as_flattened_mut())?;
        }
        for line in &lines {
            let value = if reads { &line[..VALUE.len()] } else { &VALUE };
            topic.send(Message::new().value(value)).await?;
        }
    }
    Ok(producer.close(PATIENCE).await?)
}

async fn compare() -> Result<(), BoxError> {
    let (kafka, input) = (kafka().await, tempfile::NamedTempFile::new()?);
    let (brokers, line) = (kafka.direct_bootstrap(), [&VALUE[..], b"\n"].concat());
    let mut writer = BufWriter::new(input.as_file());
    (0..RECORDS).try_for_each(|_| writer.write_all(&line))?;
    writer.flush()?;

    let tool = handover_cli().await.get_program().to_owned();
    let (this, kcat) = (std::env::current_exe()?.into_os_string(), "kcat".into());
    let idempotent = "-X enable.idempotence=true -X linger.ms=20 -X batch.num.messages=100000";
    let roomy = "-X fetch.wait.max.ms=10 -X queued.min.messages=10000000 -X queued.max.messages.kbytes=2000000";
    let contenders = [
        (
            "Produce, the library with no input",
            &this,
            "BROKERS TOPIC none".into(),
        ),
        (
            "Produce, the library on the same file",
            &this,
            "BROKERS TOPIC stdin".into(),
        ),
        (
            "Produce, kcat",
            &kcat,
            format!("-P -b BROKERS -t TOPIC {idempotent}"),
        ),
        (
            "Produce, `handover`",
            &tool,
            "produce -b BROKERS -t TOPIC".into(),
        ),
        (
            "Consume, kcat",
            &kcat,
            format!("-C -e -q -b BROKERS -t TOPIC {roomy}"),
        ),
        (
            "Consume, `handover`",
            &tool,
            "consume -e -b BROKERS -t TOPIC".into(),
        ),
    ];
    let mut results = contenders.each_ref().map(|_| Vec::new());
    let mut topic = kafka.topic(PARTITIONS).await;
    for _ in 0..ROUNDS {
        for ((name, program, words), results) in contenders.iter().zip(&mut results) {
            let produces = name.starts_with("Produce");
            if produces {
                kafka.delete_topic(&topic).await;
                topic = kafka.topic(PARTITIONS).await;
            }
            let words = words.replace("BROKERS", &brokers).replace("TOPIC", &topic);
            let mut command = Command::new(program);
            command.args(words.split(' ')).stdout(Stdio::piped());
            let (before, began) = (children_cpu()?, std::time::Instant::now());
            let mut child = command.stdin(File::open(input.path())?).spawn()?;
            let mut output = child.stdout.take().ok_or("no pipe")?;
            let printed = std::io::copy(&mut output, &mut std::io::sink())?;
            assert!(child.wait()?.success(), "{name}");
            results.push([children_cpu()? - before, began.elapsed().as_secs_f64()]);

            let ends = kafka.end_offsets(&topic, Isolation::ReadCommitted).await;
            assert_eq!(ends.iter().sum::<i64>(), RECORDS as i64, "{name}");
            assert!(
                produces || printed as usize == RECORDS * line.len(),
                "{name}"
            );
        }
    }
    println!("| Work | CPU per record | Records per second |\n|---|---|---|");
    for ((name, ..), results) in contenders.iter().zip(results) {
        let [cpu, wall] = [0, 1].map(|column| {
            let mut seconds = Vec::from_iter(results.iter().map(|result| result[column]));
            seconds.sort_by(f64::total_cmp);
            seconds[ROUNDS / 2] / RECORDS as f64
        });
        println!("| {name} | {:.0} ns | {:.1} M |", cpu * 1e9, 1e-6 / wall);
    }
    Ok(())
}

/// The CPU seconds of the child processes that have ended.
fn children_cpu() -> Result<f64, BoxError> {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let after_name = stat.rsplit(") ").next().unwrap_or_default();
    let ticks = after_name
        .split(' ')
        .skip(13)
        .take(2)
        .map(str::parse::<f64>);
    Ok(ticks.sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
}
