//! handover with the C zstd library.

fn main() -> workload::Result {
    bench_handover::serve()
}
