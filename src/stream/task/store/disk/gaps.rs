//! Stretches of keys that scans have found empty.
//!
//! Deletions stay in the tiers until a merge. A store that is used as a queue, or scanned from its
//! start for windows to close, would otherwise pass all of them again in every scan.

use std::ops::Bound;
use std::time::Duration;

use crate::base::error::Result;
use crate::stream::task::store::changes::Changes;
use crate::stream::task::store::engine::Entry;
use crate::stream::task::store::order::is_empty;

const MOST_GAPS: usize = 16;
/// A scan that finds its first entry sooner has passed too little to remember.
const WORTH_A_NOTE: Duration = Duration::from_micros(20);

/// Each is a first key and an end, with `None` for no end. The most recently used is last.
#[derive(Default)]
pub(super) struct Gaps(Vec<(Vec<u8>, Option<Vec<u8>>)>);

impl Gaps {
    /// Has `scan` start past the gap that `from` lies in. It also gives the time to its first entry.
    pub fn scan(
        &mut self,
        from: Bound<&[u8]>,
        to: Bound<&[u8]>,
        scan: impl FnOnce(Bound<&[u8]>) -> Result<(Vec<Entry>, Duration)>,
    ) -> Result<Vec<Entry>> {
        let from = match from {
            Bound::Unbounded => Vec::new(),
            Bound::Included(key) => key.to_vec(),
            Bound::Excluded(key) => after(key),
        };
        let known = (self.0.iter()).rposition(|(start, end)| {
            *start <= from && end.as_ref().is_none_or(|end| from <= *end)
        });
        let resume = known.map_or(Some(&from), |index| self.0[index].1.as_ref());
        let resume = resume.map(|key| Bound::Included(&key[..]));
        let Some(resume) = resume.filter(|resume| !is_empty(*resume, to)) else {
            return Ok(Vec::new());
        };
        let (entries, took) = scan(resume)?;
        if known.is_some() || took >= WORTH_A_NOTE {
            let end = match (entries.first(), to) {
                (Some((key, _)), _) => Some(key.clone()),
                (None, Bound::Included(key)) => Some(after(key)),
                (None, Bound::Excluded(key)) => Some(key.to_vec()),
                (None, Bound::Unbounded) => None,
            };
            let start = known.map_or(from, |index| self.0.remove(index).0);
            self.0.drain(..(self.0.len() + 1).saturating_sub(MOST_GAPS));
            self.0.push((start, end));
        }
        Ok(entries)
    }

    /// Ends each gap at the first key that is put into it.
    pub fn fill(&mut self, changes: &Changes) {
        for (start, end) in &mut self.0 {
            let to = end.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
            let mut within = changes.range(Bound::Included(start), to);
            if let Some((key, _)) = within.find(|(_, value)| value.is_some()) {
                *end = Some(key.to_vec());
            }
        }
    }
}

/// The next key that there can be.
fn after(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scan_starts_where_the_last_found_its_first_entry_or_where_one_was_put_since() {
        let mut gaps = Gaps::default();
        let start_of = |gaps: &mut Gaps, first: &[u8]| {
            let mut start = Vec::new();
            let scan = |from: Bound<&[u8]>| {
                from.map(|key| start = key.to_vec());
                Ok((vec![(first.to_vec(), Vec::new())], WORTH_A_NOTE))
            };
            gaps.scan(Bound::Unbounded, Bound::Unbounded, scan).unwrap();
            start
        };
        assert_eq!(start_of(&mut gaps, b"k"), b"");
        assert_eq!(start_of(&mut gaps, b"m"), b"k");
        let mut changes = Changes::default();
        changes.set(b"a", None);
        changes.set(b"c", Some(b""));
        gaps.fill(&changes);
        assert_eq!(start_of(&mut gaps, b"c"), b"c");
    }
}
