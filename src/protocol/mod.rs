//! Kafka's bytes: frames, versions, the reply guard, record batches, codecs and trace headers.

pub(crate) mod record;
pub(crate) mod trace;
pub(crate) mod wire;
