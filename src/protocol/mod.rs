//! Kafka's bytes: frames, versions, the reply guard, record batches and codecs.

pub(crate) mod record;
pub(crate) mod trace;
pub(crate) mod wire;
