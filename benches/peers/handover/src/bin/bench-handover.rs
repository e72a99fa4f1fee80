//! handover with its default features.

fn main() -> workload::Result {
    bench_handover::serve()
}
