#![no_main]

libfuzzer_sys::fuzz_target!(
    // The store turns its tree's panics into errors, and libFuzzer's hook would abort first. A panic
    // that gets out still aborts.
    init: drop(std::panic::take_hook()),
    |data: &[u8]| handover::unstable::store::damaged(data, tempfile::tempdir().unwrap().path())
);
