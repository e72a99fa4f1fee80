//! The window count's input, and the results that it must give.

use std::collections::HashMap;

use serde_json::json;
use workload::Result;

use crate::expected::Expected;
use crate::input::{DISORDER, Feed, MINUTE, TRAILING_KEYS, recent_start};

const WINDOWS: i64 = 6;

pub async fn write(feed: &Feed<'_>, count: u64, keys: u32) -> Result<Expected> {
    let (topic, first) = (feed.topic("").await?, recent_start(WINDOWS * MINUTE));
    let (mut rng, mut counts) = (fastrand::Rng::with_seed(1), HashMap::<_, u64>::new());
    let event = |key: u32, time: i64, n: u64| {
        format!(
            r#"{{"carrier":"key-{key}","ts":{time},"origin":"EWR","dest":"IAH","flight":{},"delay":{}}}"#,
            n % 9000,
            n % 97
        )
    };
    for n in 0..count {
        let (key, due) = (rng.u32(..keys), n as i64 * WINDOWS * MINUTE / count as i64);
        let time = first + (due - rng.i64(0..DISORDER)).max(0);
        *counts.entry((time - time % MINUTE, key)).or_default() += 1;
        topic.deal(n, &event(key, time, n)).await?;
    }
    for key in 0..TRAILING_KEYS {
        let trailing = event(key, first + (WINDOWS + 1) * MINUTE, 0);
        topic.send_to_all(&trailing).await?;
    }
    let results = counts.into_iter().map(
        |((start, key), count)| json!({ "key": format!("key-{key}"), "window_start": start, "count": count }),
    );
    Ok(results.collect())
}
