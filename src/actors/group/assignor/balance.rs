//! Even shares that move as little as possible.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

/// Units of work that the same members may take, such as the partitions of one topic.
pub(super) struct Class {
    /// Not empty unless the class has no units.
    pub eligible: Vec<usize>,
    /// Who had each unit.
    pub previous: Vec<Option<usize>>,
}

/// The owner of each unit of each class. No unit is left where moving it to another eligible
/// member would make the two more even.
pub(super) fn balance(classes: &[Class], members: usize) -> Vec<Vec<usize>> {
    let mut table = Table {
        classes,
        held: vec![BTreeMap::new(); members],
        load: vec![0; members],
    };
    let mut free = Vec::new();
    for (class, Class { eligible, previous }) in classes.iter().enumerate() {
        let eligible: HashSet<_> = eligible.iter().collect();
        for (unit, previous) in previous.iter().enumerate() {
            match previous.filter(|member| eligible.contains(member)) {
                Some(member) => table.give(member, class, unit),
                None => free.push((class, unit)),
            }
        }
    }
    // The units with the least choice go first, which leaves less to put right afterwards.
    free.sort_by_key(|(class, _)| classes[*class].eligible.len());
    for (class, unit) in free {
        if let Some(member) = table.lightest(class) {
            table.give(member, class, unit);
        }
    }
    // Each move lowers the sum of the squared loads, so this ends.
    while let Some((from, to, class)) = table.next_move() {
        if let Some(unit) = table.held[from].get_mut(&class).and_then(Vec::pop) {
            table.load[from] -= 1;
            table.give(to, class, unit);
        }
    }

    let mut owners: Vec<_> = classes.iter().map(|c| vec![0; c.previous.len()]).collect();
    for (member, held) in table.held.iter().enumerate() {
        for (class, units) in held {
            units.iter().for_each(|unit| owners[*class][*unit] = member);
        }
    }
    owners
}

struct Table<'a> {
    classes: &'a [Class],
    /// Each member's units by class; those it had before come first, and so leave last.
    held: Vec<BTreeMap<usize, Vec<usize>>>,
    load: Vec<usize>,
}

impl Table<'_> {
    fn give(&mut self, member: usize, class: usize, unit: usize) {
        self.held[member].entry(class).or_default().push(unit);
        self.load[member] += 1;
    }

    fn lightest(&self, class: usize) -> Option<usize> {
        let eligible = self.classes[class].eligible.iter().copied();
        eligible.min_by_key(|member| self.load[*member])
    }

    /// Takes from the heaviest member that can give, out of its largest class, so that each topic
    /// ends up spread as well.
    fn next_move(&self) -> Option<(usize, usize, usize)> {
        let mut givers: Vec<usize> = (0..self.load.len()).collect();
        givers.sort_by_key(|member| Reverse(self.load[*member]));
        givers.into_iter().find_map(|from| {
            let mut held: Vec<_> = self.held[from]
                .iter()
                .filter(|(_, u)| !u.is_empty())
                .collect();
            held.sort_by_key(|(_, units)| Reverse(units.len()));
            held.into_iter().find_map(|(class, _)| {
                let to = self.lightest(*class)?;
                (self.load[from] > self.load[to] + 1).then_some((from, to, *class))
            })
        })
    }
}
