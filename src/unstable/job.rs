//! The fuzz targets for what typed jobs store, and for the commit cycle. They panic on a fault.

use std::fmt::Debug;

use crate::stream::simulation::strike_as_told;
use crate::stream::{Data, Window, fuzz_envelopes, fuzz_outline};

/// Reads the input as envelopes, as an outline and as stored values of each built-in shape.
pub fn stored(data: &[u8]) {
    fuzz_envelopes(data);
    fuzz_outline(&[data, &crc32c::crc32c(data).to_be_bytes()].concat());
    round_trip::<(String, i64, bool)>(data);
    round_trip::<Vec<Option<(u32, Vec<String>)>>>(data);
    round_trip::<Vec<()>>(data);
    round_trip::<Window<String, Option<u64>>>(data);
}

fn round_trip<T: Data + Debug + PartialEq>(data: &[u8]) {
    if let Ok(value) = T::decode(data) {
        let mut bytes = Vec::new();
        value
            .encode(&mut bytes)
            .expect("what was read can be written");
        assert_eq!(T::decode(&bytes).ok(), Some(value));
    }
}

/// Strikes two simulated copies of a job as the input says, and checks the cycle's invariants.
pub fn cycle(data: &[u8]) {
    strike_as_told(data);
}
