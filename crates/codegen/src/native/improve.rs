//! Removes what selection left unused, and steps loop counters last.
//!
//! ```text
//! add next, i, 32; load a, [i]; cmp next, n   =>   load a, [i]; add next, i, 32; cmp next, n
//! ```

use super::program::{Block, Loop, Node, Program};
use super::{Architecture, BackEnd};

pub fn improve<B: BackEnd>(program: &mut Program<B::Mnemonic>, isa: B) {
    let mut uses = vec![0; program.variables.len()];
    program.body.for_each_use(&mut |var| uses[var.index()] += 1);
    sweep(&mut program.body, &mut uses);
    isa.fold_loads(&mut program.body, &mut uses);
    sweep(&mut program.body, &mut uses);
    step_last::<B>(&mut program.body);
}

fn sweep<M: Copy>(block: &mut Block<M>, uses: &mut [u32]) {
    let (mut kept, mut next_is_dead) = (Vec::with_capacity(block.nodes.len()), false);
    while let Some(mut node) = block.nodes.pop() {
        node.blocks_mut().iter_mut().for_each(|inner| sweep(inner, uses));
        next_is_dead = match &node {
            _ if node.is_compare() => next_is_dead,
            Node::Plain(plain) => plain.result().is_some_and(|result| uses[result.index()] == 0),
            _ => false,
        };
        if next_is_dead {
            node.for_each_use(&mut |var| uses[var.index()] -= 1);
        } else {
            kept.push(node);
        }
    }
    kept.reverse();
    block.nodes = kept;
}

fn step_last<A: Architecture>(block: &mut Block<A::Mnemonic>) {
    for node in &mut block.nodes {
        node.blocks_mut().iter_mut().for_each(step_last::<A>);
        if let Node::Loop(repeat) = node {
            (0..repeat.parameters.len()).for_each(|number| sink_step::<A>(repeat, number));
        }
    }
}

/// Moves the addition that gives a parameter's next value down to its first use, so that the two share a register.
fn sink_step<A: Architecture>(repeat: &mut Loop<A::Mnemonic>, number: usize) {
    let (parameter, next, nodes) =
        (repeat.parameters[number], repeat.body.yields[number], &mut repeat.body.nodes);
    let is_step = |node: &Node<A::Mnemonic>| {
        matches!(node, Node::Plain(plain) if plain.result() == Some(next)
            && A::STEPS.contains(&plain.instruction.mnemonic)
            && !plain.instruction.has_memory()
            && plain.sources().any(|source| source == parameter))
    };
    let Some(start) = nodes.iter().position(is_step) else { return };
    let uses_next = |node: &Node<A::Mnemonic>| {
        let mut found = false;
        node.for_each_use(&mut |var| found |= var == next);
        found
    };
    let end = nodes[start..].iter().position(uses_next).map_or(nodes.len(), |distance| start + distance);
    let end = end - usize::from(nodes[end - 1].is_compare());
    nodes[start..end].rotate_left(1);
}
