//! An application's ordinary day on real Kafka: handlers that fail, dawdle or are cancelled, quotas,
//! restarts and deleted topics. No record is lost or repeated, and the work gets done.

mod bed;
mod cancellation;
mod endings;
mod fencing;
mod firing;
mod inputs;
mod pace;
mod settings;
mod stores;
mod unfinished;
