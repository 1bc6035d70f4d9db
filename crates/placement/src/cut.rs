//! The minimum cut of a network, by Dinic's method.

use std::collections::VecDeque;

/// No sum of finite capacities reaches it, and no sum of these overflows.
pub const UNCUTTABLE: u128 = 1 << 96;

pub const SOURCE: usize = 0;
pub const SINK: usize = 1;

pub struct Network {
    /// The head and the remaining capacity. An edge and its reverse differ in their lowest bit.
    edges: Vec<(usize, u128)>,
    leaving: Vec<Vec<usize>>,
}

impl Network {
    pub fn new() -> Self {
        Self { edges: Vec::new(), leaving: vec![Vec::new(); 2] }
    }

    pub fn vertex(&mut self) -> usize {
        self.leaving.push(Vec::new());
        self.leaving.len() - 1
    }

    /// It costs this much to have `from` on the source's side and `to` on the sink's.
    pub fn edge(&mut self, from: usize, to: usize, cost: u128) {
        for (from, to, cost) in [(from, to, cost), (to, from, 0)] {
            self.leaving[from].push(self.edges.len());
            self.edges.push((to, cost));
        }
    }

    /// Which vertices are on the source's side. Of the cheapest cuts it is the one with the fewest there.
    pub fn cut(mut self) -> Vec<bool> {
        loop {
            let levels = self.levels();
            if levels[SINK].is_none() {
                return levels.iter().map(Option::is_some).collect();
            }
            self.saturate(&levels);
        }
    }

    /// The distances from the source over edges that have room.
    fn levels(&self) -> Vec<Option<usize>> {
        let (mut levels, mut queue) = (vec![None; self.leaving.len()], VecDeque::from([(SOURCE, 0)]));
        levels[SOURCE] = Some(0);
        while let Some((vertex, level)) = queue.pop_front() {
            for &(head, room) in self.leaving[vertex].iter().map(|&edge| &self.edges[edge]) {
                if room > 0 && levels[head].is_none() {
                    levels[head] = Some(level + 1);
                    queue.push_back((head, level + 1));
                }
            }
        }
        levels
    }

    /// Fills every shortest path.
    fn saturate(&mut self, levels: &[Option<usize>]) {
        let (mut tried, mut path) = (vec![0; self.leaving.len()], Vec::<usize>::new());
        loop {
            let vertex = path.last().map_or(SOURCE, |&edge| self.edges[edge].0);
            if vertex == SINK {
                let flow = path.iter().map(|&edge| self.edges[edge].1).min().unwrap_or(0);
                for edge in path.drain(..) {
                    self.edges[edge].1 -= flow;
                    self.edges[edge ^ 1].1 += flow;
                }
            } else if let Some(&edge) = self.leaving[vertex].get(tried[vertex]) {
                let (head, room) = self.edges[edge];
                if room > 0 && levels[head] == Some(path.len() + 1) {
                    path.push(edge);
                } else {
                    tried[vertex] += 1;
                }
            } else if let Some(dead_end) = path.pop() {
                tried[self.edges[dead_end ^ 1].0] += 1;
            } else {
                return;
            }
        }
    }
}
