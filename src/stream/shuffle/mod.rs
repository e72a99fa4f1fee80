//! Repartitioning by key through a Kafka topic, with event time intact and Flink's bytes.
//!
//! | To | Use |
//! |---|---|
//! | Shuffle topics | [`ShuffleStage`] |
//! | Shuffle any other input | [`ShuffleWriter`] and its [`Lane`]s |
//! | Read a shuffle, in a group or a fixed share | [`ShuffleReader`] |
//! | Read a topic that is already partitioned by key | [`KeyedReader`] |
//!
//! `docs/shuffle.md` has examples, the rules of the merge and the format.

mod announcer;
mod event;
pub mod flink;
mod frame;
mod inbox;
mod inboxes;
mod key;
mod keyed;
mod lanes;
mod lease;
mod marker;
mod merge;
mod outbox;
mod ration;
mod reader;
mod recall;
mod records;
mod saved;
mod stage;
mod topic;
#[cfg(test)]
mod vectors;
mod writer;

pub(crate) use announcer::Announcer;
pub use event::ShuffleEvent;
pub(crate) use frame::Frame;
pub(crate) use inbox::{Inbox, Layout, Portion};
pub use key::{Key, KeyGroups};
pub use keyed::{KeyedReader, KeyedReaderBuilder, Placement};
pub(crate) use lanes::{LaneSettings, Lanes, Rises};
pub(crate) use marker::check_lanes;
pub use reader::{ShuffleReader, ShuffleReaderBuilder};
pub use records::{ShuffleBatch, ShuffleRecord, ShuffleRecords};
pub(crate) use saved::SavedProgress;
pub use stage::{Emitter, ShuffleStage, ShuffleStageBuilder, StageStats};
pub use topic::ShuffleTopic;
pub use writer::{Lane, ShuffleWriter, ShuffleWriterBuilder};
#[cfg(feature = "unstable")]
pub(crate) use {marker::HEADER_NAME, outbox::Promise};
#[cfg(any(test, feature = "unstable"))]
pub(crate) use {
    marker::{Header as MarkerHeader, LaneState, Marker},
    merge::Merge,
    outbox::Outbox,
};
