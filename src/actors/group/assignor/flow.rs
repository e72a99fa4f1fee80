//! The cheapest flow through a network, by successive shortest paths.

use std::collections::VecDeque;

pub(super) const SOURCE: usize = 0;
pub(super) const SINK: usize = 1;
const UNREACHED: i64 = i64::MAX;

pub(super) struct Network {
    /// Edge `e ^ 1` is the way back along edge `e`.
    edges: Vec<Edge>,
    /// The edges that leave each node.
    leaving: Vec<Vec<usize>>,
}

struct Edge {
    to: usize,
    room: usize,
    cost: i64,
}

impl Network {
    pub fn new() -> Self {
        Self {
            edges: Vec::new(),
            leaving: vec![Vec::new(); 2],
        }
    }

    pub fn add_node(&mut self) -> usize {
        self.leaving.push(Vec::new());
        self.leaving.len() - 1
    }

    /// Among equally cheap edges, those added first are used first.
    pub fn add_edge(&mut self, from: usize, to: usize, room: usize, cost: i64) -> usize {
        for (from, to, room, cost) in [(from, to, room, cost), (to, from, 0, -cost)] {
            self.leaving[from].push(self.edges.len());
            self.edges.push(Edge { to, room, cost });
        }
        self.edges.len() - 2
    }

    /// Makes room for one more on an edge into the sink.
    pub fn widen(&mut self, edge: usize) {
        self.edges[edge].room += 1;
    }

    pub fn flow(&self, edge: usize) -> usize {
        self.edges[edge ^ 1].room
    }

    /// Sends as much more as fits, and says how much. Nothing that has reached the sink is taken back.
    pub fn fill(&mut self) -> usize {
        let mut sent = 0;
        loop {
            let distances = self.distances();
            if distances[SINK] == UNREACHED {
                return sent;
            }
            sent += self.send_along(&distances);
        }
    }

    /// Bellman-Ford. Flow only ever takes shortest paths, so no cycle is negative.
    fn distances(&self) -> Vec<i64> {
        let mut distances = vec![UNREACHED; self.leaving.len()];
        let mut queued = vec![false; self.leaving.len()];
        let mut queue = VecDeque::from([SOURCE]);
        distances[SOURCE] = 0;
        while let Some(node) = queue.pop_front() {
            queued[node] = false;
            for &edge in &self.leaving[node] {
                let Edge { to, room, cost } = self.edges[edge];
                if room > 0 && distances[node] + cost < distances[to] {
                    distances[to] = distances[node] + cost;
                    if to != SINK && !std::mem::replace(&mut queued[to], true) {
                        queue.push_back(to);
                    }
                }
            }
        }
        distances
    }

    /// Sends one along each shortest path that a single depth-first walk finds, which is at least one.
    fn send_along(&mut self, distances: &[i64]) -> usize {
        let mut next = vec![0; self.leaving.len()];
        let mut on_path = vec![false; self.leaving.len()];
        let (mut path, mut sent) = (Vec::<usize>::new(), 0);
        on_path[SOURCE] = true;
        loop {
            let node = path.last().map_or(SOURCE, |edge| self.edges[*edge].to);
            if node == SINK {
                for edge in path.drain(..) {
                    self.edges[edge].room -= 1;
                    self.edges[edge ^ 1].room += 1;
                    on_path[self.edges[edge].to] = false;
                }
                sent += 1;
            } else if let Some(&edge) = self.leaving[node].get(next[node]) {
                let Edge { to, room, cost } = self.edges[edge];
                if room > 0 && !on_path[to] && distances[to] == distances[node] + cost {
                    on_path[to] = true;
                    path.push(edge);
                } else {
                    next[node] += 1;
                }
            } else if let Some(edge) = path.pop() {
                on_path[node] = false;
                next[self.edges[edge ^ 1].to] += 1;
            } else {
                return sent;
            }
        }
    }
}
