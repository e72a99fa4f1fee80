//! `handover metadata`.

use std::io::{self, Write};

use handover::{Client, Metadata};
use serde_json::json;

use crate::args;
use crate::console::Exit;

pub async fn show(client: &Client, args: &args::Metadata) -> Result<(), Exit> {
    let topics: Vec<_> = args.topics.iter().map(String::as_str).collect();
    let metadata = match topics[..] {
        [] => client.all_metadata().await?,
        _ => client.metadata(&topics).await?,
    };
    let mut out = io::BufWriter::new(io::stdout());
    if args.listing.json {
        writeln!(out, "{}", as_json(&metadata))?;
    } else {
        write_text(&mut out, &metadata)?;
    }
    Ok(out.flush()?)
}

fn write_text(out: &mut impl Write, metadata: &Metadata) -> io::Result<()> {
    writeln!(
        out,
        "cluster {}",
        metadata.cluster_id().unwrap_or("-").escape_debug()
    )?;
    for broker in metadata.brokers() {
        write!(
            out,
            "broker {} at {}",
            broker.id(),
            address(broker).escape_debug()
        )?;
        match broker.rack() {
            Some(rack) => writeln!(out, " in rack {}", rack.escape_debug())?,
            None => writeln!(out)?,
        }
    }
    for topic in metadata.topics() {
        let internal = if topic.is_internal() {
            " (internal)"
        } else {
            ""
        };
        writeln!(out, "topic {}{internal}", topic.name().escape_debug())?;
        for partition in topic.partitions() {
            writeln!(
                out,
                "  partition {}: leader {}, replicas {:?}, in sync {:?}",
                partition.id(),
                partition
                    .leader()
                    .map_or("none".into(), |id| id.to_string()),
                partition.replicas(),
                partition.in_sync_replicas(),
            )?;
        }
    }
    Ok(())
}

fn address(broker: &handover::BrokerMetadata) -> String {
    match broker.host() {
        host if host.contains(':') => format!("[{host}]:{}", broker.port()),
        host => format!("{host}:{}", broker.port()),
    }
}

/// The shape of `kcat -L -J`.
fn as_json(metadata: &Metadata) -> serde_json::Value {
    let ids = |ids: &[i32]| ids.iter().map(|id| json!({ "id": id })).collect::<Vec<_>>();
    let brokers = (metadata.brokers().iter())
        .map(|broker| json!({ "id": broker.id(), "name": address(broker), "rack": broker.rack() }));
    let topics = metadata.topics().iter().map(|topic| {
        let partitions = topic.partitions().iter().map(|partition| {
            json!({
                "partition": partition.id(),
                "leader": partition.leader().unwrap_or(-1),
                "replicas": ids(partition.replicas()),
                "isrs": ids(partition.in_sync_replicas()),
            })
        });
        json!({
            "topic": topic.name(),
            "internal": topic.is_internal(),
            "partitions": partitions.collect::<Vec<_>>(),
        })
    });
    json!({
        "cluster_id": metadata.cluster_id(),
        "brokers": brokers.collect::<Vec<_>>(),
        "topics": topics.collect::<Vec<_>>(),
    })
}
