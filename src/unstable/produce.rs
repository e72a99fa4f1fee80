//! The producer's counters near their limits.

use crate::ProducerBuilder;

/// Starts every partition of an idempotent producer at this epoch and sequence.
pub fn starting_at(builder: ProducerBuilder, epoch: i16, sequence: i32) -> ProducerBuilder {
    builder.starting_at(epoch, sequence)
}

/// Makes the producer forget a dropped topic's sequences at once, as it does when they are many.
pub fn forgetful(builder: ProducerBuilder) -> ProducerBuilder {
    builder.forgetful()
}
