//! The manual's pages, so that their samples are compiled and run.

#[doc = include_str!("../docs/embedded.md")]
mod embedded {}

#[doc = include_str!("../docs/producer.md")]
mod producer {}

#[doc = include_str!("../docs/shuffle.md")]
mod shuffle {}

#[doc = include_str!("../docs/event-time.md")]
mod event_time {}

#[doc = include_str!("../docs/source.md")]
mod source {}

#[doc = include_str!("../docs/sink.md")]
mod sink {}

#[doc = include_str!("../docs/admin.md")]
mod admin {}

#[doc = include_str!("../docs/configuration.md")]
mod configuration {}

#[doc = include_str!("../docs/from-rdkafka.md")]
mod from_rdkafka {}

#[doc = include_str!("../docs/observability.md")]
mod observability {}

#[doc = include_str!("../docs/security.md")]
mod security {}

#[doc = include_str!("../README.md")]
mod readme {}

#[doc = include_str!("../docs/consumer.md")]
mod consumer {}

#[doc = include_str!("../docs/resources.md")]
mod resources {}

#[doc = include_str!("../docs/tasks.md")]
mod tasks {}

#[doc = include_str!("../docs/groups.md")]
mod groups {}

#[doc = include_str!("../docs/transactions.md")]
mod transactions {}

#[doc = include_str!("../docs/runner.md")]
mod runner {}

#[doc = include_str!("../docs/queues.md")]
mod queues {}

#[doc = include_str!("../docs/operating.md")]
mod operating {}

#[doc = include_str!("../docs/queries.md")]
mod queries {}

#[doc = include_str!("../docs/jobs.md")]
mod jobs {}

#[cfg(feature = "avro")]
#[doc = include_str!("../docs/registry.md")]
mod registry {}
