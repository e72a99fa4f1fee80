//! The builder methods that every kind of reader shares.

/// Expands, inside a builder's `impl`, to setters for the `ConsumerSettings` at `self.$path`.
macro_rules! fetch_setters {
    ($($path:ident).+) => {
        /// What to do when there is no position, or it is not in the log.
        /// Default [`Earliest`](crate::OffsetReset::Earliest).
        pub fn offset_reset(mut self, reset: $crate::OffsetReset) -> Self {
            self.$($path).+.offset_reset = reset;
            self
        }

        $crate::actors::fetch::fetch_setters!(@without_reset $($path).+);
    };
    (@without_reset $($path:ident).+) => {
        /// Which transactional records are seen. Default [`ReadCommitted`](crate::Isolation::ReadCommitted).
        pub fn isolation(mut self, isolation: $crate::Isolation) -> Self {
            self.$($path).+.isolation = isolation;
            self
        }

        /// The budget for everything fetched and not yet delivered. On top of it come one oversized
        /// batch per broker and one decompressed batch. Default 32 MiB.
        pub fn buffer_bytes(mut self, bytes: usize) -> Self {
            self.$($path).+.buffer_bytes = bytes;
            self
        }

        /// How much a broker should gather before it answers a fetch. Default 1.
        pub fn fetch_min_bytes(mut self, bytes: usize) -> Self {
            self.$($path).+.fetch_min_bytes = bytes;
            self
        }

        /// The most to ask of one broker at a time; the budget may lower it. Default 50 MiB.
        pub fn fetch_max_bytes(mut self, bytes: usize) -> Self {
            self.$($path).+.fetch_max_bytes = bytes;
            self
        }

        /// The most to ask of one partition at a time. A larger batch still arrives. Default 4 MiB.
        pub fn partition_fetch_bytes(mut self, bytes: usize) -> Self {
            self.$($path).+.partition_fetch_bytes = bytes;
            self
        }

        /// How long a broker may hold a fetch while it waits for data. Default 500 ms.
        pub fn fetch_max_wait(mut self, wait: ::std::time::Duration) -> Self {
            self.$($path).+.fetch_max_wait = wait;
            self
        }

        /// The most records in one delivered batch. By default there is no limit.
        pub fn max_poll_records(mut self, records: usize) -> Self {
            self.$($path).+.max_poll_records = records;
            self
        }

        /// The most that one record batch may inflate to. Default 256 MiB.
        pub fn max_decompressed_bytes(mut self, bytes: usize) -> Self {
            self.$($path).+.max_decompressed_bytes = bytes;
            self
        }

        /// This reader's rack, so that brokers can send it to a nearby follower (KIP-392).
        pub fn rack(mut self, rack: impl Into<String>) -> Self {
            self.$($path).+.rack = Some(rack.into());
            self
        }
    };
}

pub(crate) use fetch_setters;
