//! The test bed: real Apache Kafka, a fault proxy and a history checker.
