//! Stateful tasks, the level below typed jobs: prints each customer's basket once they have stopped
//! ordering for a second.

mod common;

use clap::Parser;
use common::{CLOSE_TIMEOUT, Kafka};
use handover::task::{Context, InMemory, Input, Processor, Tasks, TimeDomain, Timer};
use handover::{Admin, Consumer, Event, Message, NewTopic, Result, Start, Stop};

const QUIET_MS: i64 = 1000;

#[derive(Parser)]
struct Args {
    #[command(flatten)]
    kafka: Kafka,
}

/// The store has each customer's deadline, followed by their orders.
struct Baskets;

impl Processor for Baskets {
    async fn record(&mut self, order: Input<'_>, context: &mut Context) -> Result<()> {
        let customer = order.key().unwrap_or_default();
        let now = std::time::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_millis() as i64;
        let mut baskets = context.store("baskets").await?;
        let old = baskets.get(customer)?.unwrap_or_default();
        let (deadline, orders) = old.split_first_chunk().unwrap_or((&[0; 8], &[]));
        let new = [
            &(now + QUIET_MS).to_be_bytes(),
            orders,
            b"/",
            order.value().unwrap_or_default(),
        ];
        baskets.put(customer, new.concat());
        context.cancel_timer(TimeDomain::Wall, i64::from_be_bytes(*deadline), customer)?;
        context.set_timer(TimeDomain::Wall, now + QUIET_MS, customer)
    }

    async fn timer(&mut self, timer: Timer, context: &mut Context) -> Result<()> {
        let mut baskets = context.store("baskets").await?;
        let basket = baskets.get(timer.key())?.unwrap_or_default();
        baskets.delete(timer.key());
        context.send(
            "baskets",
            Message::new()
                .key(timer.key())
                .optional_value(basket.get(9..)),
        );
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut kafka = Args::parse().kafka;
    let client = kafka.connect().await?;
    Admin::new(&client)
        .ensure_topic(NewTopic::new("baskets"))
        .await?;
    let tasks = Tasks::builder(&client, "plain-tasks", |_task| Baskets).topics(["orders"]);
    let mut tasks = tasks
        .store("baskets", InMemory::new())
        .timers(InMemory::new())
        .build()
        .await?;

    let mut results = Consumer::builder(&client).build()?;
    results
        .assign_topic("baskets", Start::Earliest, Stop::Never)
        .await?;
    let print = async {
        // The in-memory cluster has three customers, and no more will come.
        let mut left = if kafka.is_in_memory() { 3 } else { usize::MAX };
        while left > 0 {
            if let Event::Records(batch) = results.poll().await? {
                for basket in &batch {
                    let [customer, orders] = [basket.key(), basket.value()]
                        .map(|bytes| String::from_utf8_lossy(bytes.unwrap_or_default()));
                    println!("{customer}: {orders}");
                }
                left = left.saturating_sub(batch.len());
            }
        }
        Result::Ok(())
    };
    tokio::select! {
        ended = tasks.run() => ended?,
        printed = print => printed?,
        () = common::signal() => {}
    }
    tasks.close(CLOSE_TIMEOUT).await
}
