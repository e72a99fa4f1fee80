//! Share groups on real Kafka.

mod bed;
mod faults;
mod locks;
mod mixed;
mod queue;
mod runner;
