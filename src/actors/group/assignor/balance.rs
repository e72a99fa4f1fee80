//! The most even shares; of those, the most local; and of those, the ones that move least.
//!
//! The result is an optimum, so it stands when members claim any part of it back. That is why a
//! cooperative rebalance ends after two rounds, even beside members that let go of everything.
//!
//! ```text
//! source -> kind of unit -> pool (all who may take it, or those in one rack) -> member -> sink
//!                `-------------------- those that it had ----------------------^
//! ```

use std::collections::{BTreeMap, HashMap, VecDeque};

use super::flow::{Network, SINK, SOURCE};

/// Units of work that the same members may take, such as the partitions of one topic.
pub(super) struct Class<'a> {
    /// Not empty unless the class has no units.
    pub eligible: Vec<usize>,
    pub units: Vec<Unit<'a>>,
}

pub(super) struct Unit<'a> {
    pub previous: Option<usize>,
    /// In order. A rack is named once for each of the unit's partitions that has a replica there.
    pub racks: Vec<&'a str>,
}

/// A class, and a unit in it.
type Place = (usize, usize);

/// Units that differ only in who had them.
struct Kind {
    places: Vec<Place>,
    /// Each former owner, its units, and the edge that carries those that it keeps.
    owners: Vec<(usize, Vec<Place>, usize)>,
    /// Each pool that the others may go to, and the edge there.
    pools: Vec<(usize, usize)>,
}

/// The owner of each unit of each class. `racks` has every member's.
pub(super) fn balance(classes: &[Class<'_>], racks: &[Option<&str>]) -> Vec<Vec<usize>> {
    let total: usize = classes.iter().map(|class| class.units.len()).sum();
    let mut plan = Plan {
        network: Network::new(),
        members: Vec::new(),
        pools: BTreeMap::new(),
        kinds: Vec::new(),
        total,
    };
    plan.members = racks.iter().map(|_| plan.network.add_node()).collect();
    let mut audiences: BTreeMap<&[usize], Vec<usize>> = BTreeMap::new();
    for (index, class) in classes.iter().enumerate() {
        audiences.entry(&class.eligible).or_default().push(index);
    }
    for (eligible, indexes) in audiences {
        plan.add(eligible, &indexes, classes, racks);
    }

    // Nobody gets another unit while a member with fewer could.
    let outlets: Vec<_> = (plan.members.iter())
        .map(|member| plan.network.add_edge(*member, SINK, 0, 0))
        .collect();
    loop {
        outlets.iter().for_each(|edge| plan.network.widen(*edge));
        if plan.network.fill() == 0 {
            return plan.owners(classes);
        }
    }
}

struct Plan {
    network: Network,
    /// Each member's node.
    members: Vec<usize>,
    /// For each pool's node, its members and the edges to them.
    pools: BTreeMap<usize, Vec<(usize, usize)>>,
    kinds: Vec<Kind>,
    total: usize,
}

impl Plan {
    /// Adds the classes at `indexes`, which all go to the `eligible` members.
    fn add(
        &mut self,
        eligible: &[usize],
        indexes: &[usize],
        classes: &[Class<'_>],
        racks: &[Option<&str>],
    ) {
        let mut pools = BTreeMap::new();
        let mut may_take = vec![false; racks.len()];
        for &member in eligible {
            may_take[member] = true;
            for rack in racks[member].map(Some).into_iter().chain([None]) {
                let pool = *pools.entry(rack).or_insert_with(|| self.network.add_node());
                let edge = (self.network).add_edge(pool, self.members[member], self.total, 0);
                self.pools.entry(pool).or_default().push((member, edge));
            }
        }
        let mut kinds: BTreeMap<&[&str], Vec<Place>> = BTreeMap::new();
        for &class in indexes {
            for (number, unit) in classes[class].units.iter().enumerate() {
                kinds.entry(&unit.racks).or_default().push((class, number));
            }
        }
        for (near, places) in kinds {
            // One more local partition is worth more than any number of moves, which cost 1 each.
            let miss = self.total as i64 + 1;
            let cost = |rack| miss * near.iter().filter(|r| Some(**r) != rack).count() as i64;
            let node = self.network.add_node();
            self.network.add_edge(SOURCE, node, places.len(), 0);

            let mut had: BTreeMap<usize, Vec<Place>> = BTreeMap::new();
            for &(class, number) in &places {
                if let Some(member) = classes[class].units[number].previous {
                    had.entry(member).or_default().push((class, number));
                }
            }
            had.retain(|member, _| may_take[*member]);
            let owners = had.into_iter().map(|(member, had)| {
                let (to, cost) = (self.members[member], cost(racks[member]));
                let edge = self.network.add_edge(node, to, had.len(), cost);
                (member, had, edge)
            });
            let owners = owners.collect();
            let pools = (pools.iter())
                .filter(|(rack, _)| rack.is_none_or(|rack| near.contains(&rack)))
                .map(|(rack, pool)| {
                    let cost = cost(*rack) + 1;
                    (*pool, self.network.add_edge(node, *pool, self.total, cost))
                })
                .collect();
            self.kinds.push(Kind {
                places,
                owners,
                pools,
            });
        }
    }

    /// The flow says how many units of a kind each member has. They are picked so that each class is spread.
    fn owners(self, classes: &[Class<'_>]) -> Vec<Vec<usize>> {
        const NOBODY: usize = usize::MAX;
        let flow = |edge: &usize| self.network.flow(*edge);
        let mut queues = HashMap::new();
        for (pool, members) in &self.pools {
            let takers = members.iter();
            let takers = takers.flat_map(|(member, edge)| vec![*member; flow(edge)]);
            queues.insert(*pool, in_turns(takers));
        }
        let mut owners: Vec<_> = (classes.iter())
            .map(|class| vec![NOBODY; class.units.len()])
            .collect();
        for kind in self.kinds {
            for (member, mut had, edge) in kind.owners {
                had.sort_by_key(|(class, number)| {
                    ((*number as u64) << 32) / classes[*class].units.len() as u64
                });
                for (class, number) in had.into_iter().take(flow(&edge)) {
                    owners[class][number] = member;
                }
            }
            let mut takers = Vec::new();
            for (pool, edge) in &kind.pools {
                takers.extend(queues.entry(*pool).or_default().drain(..flow(edge)));
            }
            let mut free = kind.places;
            free.retain(|(class, number)| owners[*class][*number] == NOBODY);
            for ((class, number), member) in free.into_iter().zip(in_turns(takers)) {
                owners[class][number] = member;
            }
        }
        owners
    }
}

/// Everybody's first turn, then everybody's second, and so on.
fn in_turns(members: impl IntoIterator<Item = usize>) -> VecDeque<usize> {
    let mut seen = HashMap::new();
    let mut turns: Vec<(usize, usize)> = (members.into_iter())
        .map(|member| {
            (
                *seen.entry(member).and_modify(|n| *n += 1).or_default(),
                member,
            )
        })
        .collect();
    turns.sort_by_key(|(turn, _)| *turn);
    turns.into_iter().map(|(_, member)| member).collect()
}
