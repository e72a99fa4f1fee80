//! `handover topic` and `handover lag`.

use std::io::{self, Write};

use handover::{Admin, Client, NewTopic, PartitionLag};

use crate::args::{Lag, Topic};
use crate::console::Exit;
use crate::table::cell;

pub async fn topic(client: &Client, args: &Topic) -> Result<(), Exit> {
    let admin = Admin::new(client);
    match args {
        Topic::Create {
            topic,
            partitions,
            replication,
            configs,
            ..
        } => {
            let mut new = NewTopic::new(topic);
            if let Some(count) = *partitions {
                new = new.partitions(count);
            }
            if let Some(factor) = *replication {
                new = new.replication(factor);
            }
            for (name, value) in configs {
                new = new.config(name, value);
            }
            admin.create_topic(new).await?;
        }
        Topic::Delete { topic, .. } => admin.delete_topic(topic).await?,
    }
    Ok(())
}

pub async fn lag(client: &Client, args: &Lag) -> Result<(), Exit> {
    let lags = Admin::new(client).lag(&args.group).await?;
    let mut out = io::BufWriter::new(io::stdout());
    if args.json {
        for lag in &lags {
            let line = serde_json::json!({
                "topic": lag.partition().topic(),
                "partition": lag.partition().partition(),
                "committed": lag.committed(),
                "end": lag.end(),
                "lag": lag.lag(),
                "client_id": lag.client_id(),
            });
            writeln!(out, "{line}")?;
        }
    } else {
        write_table(&mut out, &lags)?;
    }
    Ok(out.flush()?)
}

fn write_table(out: &mut impl Write, lags: &[PartitionLag]) -> io::Result<()> {
    let titles = ["TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "CLIENT"];
    let mut rows = vec![titles.map(String::from)];
    rows.extend(lags.iter().map(|lag| {
        [
            lag.partition().topic().into(),
            lag.partition().partition().to_string(),
            cell(lag.committed()),
            lag.end().to_string(),
            cell(lag.lag()),
            cell(lag.client_id().map(str::escape_debug)),
        ]
    }));
    let width = rows.iter().map(|row| row[0].len()).max().unwrap_or(0);
    rows.iter()
        .try_for_each(|[topic, partition, committed, end, lag, client]| {
            writeln!(
                out,
                "{topic:width$} {partition:>9} {committed:>13} {end:>13} {lag:>13}  {client}"
            )
        })
}
