//! What the GPU does, as data.

use tensmith_ir::{Condition, DType, Dim, Symbol};

/// What a shader binds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    /// One of its cluster's.
    Buffer(usize),
    Weights(usize),
    /// Two words: the number of the run, and whether an index was out of range.
    Status,
}

/// One dispatch.
pub struct Step {
    pub shader: usize,
    pub workgroups: Dim,
    /// Chooses among the steps for different sizes. It is an `AtMost`.
    pub only_if: Option<Condition>,
    /// From binding 1 on. Binding 0 holds the arguments.
    pub bindings: Vec<Resource>,
    pub arguments: Vec<Dim>,
}

pub struct Output {
    pub buffer: usize,
    pub dtype: DType,
    pub count: Dim,
}

/// One submission.
#[derive(Default)]
pub struct Cluster {
    /// With their typical values.
    pub symbols: Vec<(Symbol, i64)>,
    /// For each buffer, the bytes of the tensors that take turns in it.
    pub buffers: Vec<Vec<Dim>>,
    /// The buffer of each parameter.
    pub inputs: Vec<usize>,
    pub outputs: Vec<Output>,
    pub steps: Vec<Step>,
}

/// A run of bytes in the weights file.
pub struct Part {
    pub position: u64,
    pub bytes: u64,
}

#[derive(Default)]
pub struct Plan {
    pub(crate) shaders: Vec<String>,
    /// Each buffer of weights is its parts, one after the other. The first holds all the small constants.
    pub(crate) weights: Vec<Vec<Part>>,
    pub(crate) clusters: Vec<Cluster>,
}

impl Plan {
    /// The WGSL modules.
    pub fn shaders(&self) -> &[String] {
        &self.shaders
    }
}

impl Cluster {
    /// Lets tensors whose lifetimes do not meet share a buffer. Before this each has its own.
    pub(crate) fn share_buffers(&mut self, typical: impl Fn(&Dim) -> u64) {
        let tensors: Vec<Dim> = std::mem::take(&mut self.buffers).into_iter().flatten().collect();
        // Time 0 is the upload, and each step takes one more.
        let mut lifetimes: Vec<Option<(usize, usize)>> = vec![None; tensors.len()];
        self.for_each_use(|&mut tensor, time| lifetimes[tensor].get_or_insert((time, time)).1 = time);
        let mut order: Vec<_> = lifetimes.iter().zip(0..).filter_map(|(it, at)| Some(((*it)?, at))).collect();
        order.sort_unstable();

        // Of each buffer, the last time that it is used and its typical size.
        let mut states: Vec<(usize, u64)> = Vec::new();
        let mut homes = vec![usize::MAX; tensors.len()];
        for ((first, last), tensor) in order {
            let size = typical(&tensors[tensor]);
            let free = (0..states.len()).filter(|&buffer| states[buffer].0 < first);
            let best = free.min_by_key(|&buffer| (states[buffer].1 < size, states[buffer].1.abs_diff(size)));
            let home = best.unwrap_or_else(|| {
                states.push((0, 0));
                self.buffers.push(Vec::new());
                states.len() - 1
            });
            states[home] = (last, states[home].1.max(size));
            if !self.buffers[home].iter().any(|other| tensors[tensor].is_at_most(other)) {
                self.buffers[home].push(tensors[tensor].clone());
            }
            homes[tensor] = home;
        }
        self.for_each_use(|tensor, _| *tensor = homes[*tensor]);
    }

    /// In the order of time.
    fn for_each_use(&mut self, mut visit: impl FnMut(&mut usize, usize)) {
        self.inputs.iter_mut().for_each(|buffer| visit(buffer, 0));
        for (step, time) in self.steps.iter_mut().zip(1..) {
            for binding in &mut step.bindings {
                if let Resource::Buffer(buffer) = binding {
                    visit(buffer, time);
                }
            }
        }
        self.outputs.iter_mut().for_each(|output| visit(&mut output.buffer, usize::MAX));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_takes_turns_in_two_buffers_and_keeps_what_is_still_read() {
        let shared = |operands: &[&[usize]]| {
            let step = |(result, operands): (usize, &&[usize])| Step {
                shader: 0,
                workgroups: Dim::ONE,
                only_if: None,
                bindings: operands.iter().chain([&result]).map(|&it| Resource::Buffer(it)).collect(),
                arguments: Vec::new(),
            };
            let mut cluster = Cluster {
                buffers: vec![vec![Dim::from(64)]; operands.len() + 1],
                inputs: vec![0],
                outputs: vec![Output { buffer: operands.len(), dtype: DType::F32, count: 16.into() }],
                steps: (1..).zip(operands).map(step).collect(),
                ..Cluster::default()
            };
            cluster.share_buffers(|_| 64);
            cluster.buffers.len()
        };
        assert_eq!(shared(&[&[0], &[1], &[2], &[3]]), 2);
        assert_eq!(shared(&[&[0], &[1], &[2], &[3, 0]]), 3);
    }
}
