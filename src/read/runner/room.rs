//! Dividing a runner's memory among partitions, so that a stuck one keeps no other waiting. No I/O.

use std::collections::{HashMap, HashSet};

use crate::base::types::TopicPartition;

/// Half of the records are a pool that any partition may fill. Past that each has a share of its own.
pub(super) struct Room {
    max_records: usize,
    max_bytes: usize,
    pub partitions: usize,
    taken: HashMap<TopicPartition, usize>,
    records: usize,
    bytes: usize,
    held: HashSet<TopicPartition>,
}

impl Room {
    pub fn new(max_records: usize, max_bytes: usize) -> Self {
        Self {
            max_records,
            max_bytes,
            partitions: 1,
            taken: HashMap::new(),
            records: 0,
            bytes: 0,
            held: HashSet::new(),
        }
    }

    /// The most records that the next delivery may have.
    pub fn delivery_size(&self) -> usize {
        self.pool().max(self.share())
    }

    /// True if the partition must now be held.
    pub fn take(&mut self, partition: &TopicPartition, records: usize, bytes: usize) -> bool {
        *self.taken.entry(partition.clone()).or_default() += records;
        (self.records, self.bytes) = (self.records + records, self.bytes + bytes);
        let full = self.is_full(partition);
        if full {
            self.held.insert(partition.clone());
        }
        full
    }

    pub fn give_back(&mut self, partition: &TopicPartition, bytes: usize) {
        (self.records, self.bytes) = (self.records - 1, self.bytes - bytes);
        match self.taken.get_mut(partition) {
            Some(taken) if *taken > 1 => *taken -= 1,
            _ => drop(self.taken.remove(partition)),
        }
    }

    /// The held partitions that have room again.
    pub fn release(&mut self) -> Vec<TopicPartition> {
        let free = Vec::from_iter(self.held.iter().filter(|p| !self.is_full(p)).cloned());
        for partition in &free {
            self.held.remove(partition);
        }
        free
    }

    fn is_full(&self, partition: &TopicPartition) -> bool {
        self.pool() == 0 && self.taken.get(partition) >= Some(&self.share())
    }

    fn pool(&self) -> usize {
        match self.bytes < self.max_bytes {
            true => (self.max_records / 2).saturating_sub(self.records),
            false => 0,
        }
    }

    /// A partition is held only after the delivery that fills its share, so it can get twice this.
    fn share(&self) -> usize {
        match self.bytes < self.max_bytes {
            true => (self.max_records / 4 / self.partitions.max(1)).max(1),
            false => 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stuck_partitions_leave_room_for_the_last() {
        let mut room = Room::new(1000, usize::MAX);
        room.partitions = 10;
        for number in 0..9 {
            let partition = TopicPartition::new("t", number);
            while !room.take(&partition, room.delivery_size(), 0) {}
        }
        assert!(room.records + room.delivery_size() <= 1000);
        let last = TopicPartition::new("t", 9);
        assert!(room.take(&last, room.delivery_size(), 0) && room.release().is_empty());
        room.give_back(&last, 0);
        assert_eq!(room.release(), [last]);
    }

    #[test]
    fn over_the_byte_budget_a_partition_gets_one_record_at_a_time() {
        let (mut room, partition) = (Room::new(1000, 100), TopicPartition::new("t", 0));
        assert!(room.take(&partition, 2, 120));
        assert_eq!((room.delivery_size(), room.release()), (1, vec![]));
        room.give_back(&partition, 60);
        assert_eq!(room.release(), [partition]);
    }
}
