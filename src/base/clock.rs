//! The wall clock, in Kafka's unit.

use std::time::SystemTime;

pub(crate) fn epoch_millis() -> i64 {
    let since = SystemTime::UNIX_EPOCH.elapsed();
    since.map_or(0, |since| since.as_millis() as i64)
}

/// The kernel's time at its last tick, a few milliseconds old at most. It is a plain memory read.
#[cfg(target_os = "linux")]
#[inline]
pub(crate) fn coarse_millis() -> i64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
    now.tv_sec * 1000 + i64::from(now.tv_nsec as u32 / 1_000_000)
}

#[cfg(not(target_os = "linux"))]
pub(crate) use epoch_millis as coarse_millis;
