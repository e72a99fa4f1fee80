//! What handover's contender and the floor share.

use handover::Compression;
use workload::Fields;

pub fn codec(job: &Fields) -> Compression {
    match job.text("codec") {
        "lz4" => Compression::Lz4,
        "zstd" => Compression::Zstd,
        _ => Compression::None,
    }
}
