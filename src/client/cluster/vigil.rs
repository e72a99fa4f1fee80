//! What the metadata worker reports: a cluster that does not answer, and partitions with no leader.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::snapshot::ClusterSnapshot;
use crate::base::error::{Error, ErrorKind};
use crate::base::health::Trouble;

/// How long the worker waits before it looks at the cluster unasked.
pub(super) const QUIET: Duration = Duration::from_secs(5);
const REACH: &str = "reach the cluster";

pub(super) struct Vigil {
    contact: Trouble,
    /// By topic.
    unserved: HashMap<String, Trouble>,
}

impl Vigil {
    pub fn new(contact: Trouble) -> Self {
        let mut vigil = Self {
            contact,
            unserved: HashMap::new(),
        };
        vigil.asking();
        vigil
    }

    /// Silence counts from the question, so a frozen cluster is noticed before any request times out.
    pub fn asking(&mut self) {
        if !self.contact.is_noted() {
            self.failed(&Error::new(ErrorKind::Timeout, "no broker has answered"));
        }
    }

    pub fn failed(&mut self, cause: &Error) {
        self.contact.holds(Instant::now(), REACH, cause);
    }

    pub fn answered(&mut self) {
        self.contact.clear();
    }

    pub fn review(&mut self, snapshot: &ClusterSnapshot) {
        let mut before = std::mem::take(&mut self.unserved);
        for (name, cause) in snapshot.unserved() {
            let known = before.remove(name);
            let mut trouble = known.unwrap_or_else(|| self.contact.clone());
            // The leader may be back at once, and nobody may ask until the next look.
            trouble.holds(Instant::now() + QUIET, "use every partition", &cause);
            self.unserved.insert(name.into(), trouble);
        }
    }

    /// Whether only a full refresh can tell that some trouble is over.
    pub fn awaits_leaders(&self) -> bool {
        !self.unserved.is_empty()
    }
}
