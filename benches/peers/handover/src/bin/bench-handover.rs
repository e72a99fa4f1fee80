//! handover with its default zstd, which is written in Rust.

fn main() -> workload::Result {
    bench_handover::serve()
}
