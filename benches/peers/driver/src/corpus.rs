//! The values that every client sends.

use fastrand::Rng;

/// Twice the largest batch, so that no codec finds a value repeated.
pub const BYTES: usize = 2 << 20;

const ACTIONS: [&str; 6] = [
    "view",
    "click",
    "search",
    "add_to_cart",
    "purchase",
    "logout",
];
const COUNTRIES: [&str; 8] = ["US", "DE", "IN", "BR", "JP", "FR", "NG", "GB"];

/// `count` JSON-like events of exactly `size` bytes, each with a random id at [`workload::ID`].
pub fn generate(size: usize, count: usize) -> Vec<u8> {
    let mut random = Rng::with_seed(1);
    let mut time = 1_700_000_000_000_u64;
    let values = (0..count).flat_map(|_| {
        let mut value = format!(r#"{{"id":"{:08x}""#, random.u32(..));
        while value.len() < size {
            time += random.u64(..20);
            value += &format!(
                r#","time":{time},"action":"{}","country":"{}","user":{},"price":{}.99"#,
                ACTIONS[random.usize(..ACTIONS.len())],
                COUNTRIES[random.usize(..COUNTRIES.len())],
                random.u32(..100_000),
                random.u32(..200),
            );
        }
        value.into_bytes().into_iter().take(size - 1).chain(*b"}")
    });
    values.collect()
}
