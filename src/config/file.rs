//! Reading a file that settings name, with a limit on its size.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Fails if the file has more than `most_mib` MiB, without reading the rest. It blocks.
pub(crate) fn read_limited(path: &Path, most_mib: u64) -> io::Result<Vec<u8>> {
    let (mut bytes, limit) = (Vec::new(), most_mib << 20);
    let size = File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    if size as u64 > limit {
        let problem = format!("it is larger than {most_mib} MiB");
        return Err(io::Error::other(problem));
    }
    Ok(bytes)
}
