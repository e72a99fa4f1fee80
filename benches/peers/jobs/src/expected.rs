//! The results that a run must give, in any order.

use std::collections::HashMap;

use serde_json::Value;
use workload::Result;

use crate::run::Seen;

/// How often each result is due. They are kept as text with sorted fields, which is far smaller than a `Value`.
pub struct Expected {
    times: HashMap<String, u32>,
    pub total: usize,
}

impl FromIterator<Value> for Expected {
    fn from_iter<I: IntoIterator<Item = Value>>(results: I) -> Self {
        let (mut times, mut total) = (HashMap::new(), 0);
        for result in results {
            *times.entry(canonical(result)).or_default() += 1;
            total += 1;
        }
        Self { times, total }
    }
}

impl Expected {
    /// Fails on a result that is wrong or repeated. So `total` results that pass are exactly those due.
    pub fn allows(&self, results: &[Seen]) -> Result {
        let mut left: HashMap<_, _> = self.times.iter().map(|(text, n)| (text, *n)).collect();
        for record in results.iter().flat_map(|seen| &seen.batch) {
            let result = canonical(serde_json::from_slice(record.value().unwrap_or_default())?);
            match left.get_mut(&result) {
                None => return Err(format!("it wrote {result}, which is wrong").into()),
                Some(0) => return Err(format!("it wrote {result} too often").into()),
                Some(times) => *times -= 1,
            }
        }
        Ok(())
    }
}

fn canonical(mut result: Value) -> String {
    result.sort_all_objects();
    result.to_string()
}
