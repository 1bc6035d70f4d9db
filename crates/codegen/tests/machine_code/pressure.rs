//! Programs that need more registers than there are.

use tensmith_kernel::{Module, Type, Val};
use tensmith_target::Machine;

use crate::programs::{Target, canonical, program};

const FLOATS: usize = 8192;

fn floats() -> Vec<u8> {
    (0..FLOATS).flat_map(|number| ((number * 7 % 23) as f32 / 8.0 - 1.0).to_le_bytes()).collect()
}

/// Adds the product of an element and a weight to a sum. All three are typed as floats.
pub type MultiplyAdd = for<'e> fn(Val<'e>, Val<'e>, Val<'e>) -> Val<'e>;

pub const FLOAT: MultiplyAdd = |element, weight, sum| element.mul_add(weight, sum);
pub const BYTES: MultiplyAdd =
    |element, weight, sum| element.bitcast().dot_bytes(weight.bitcast(), sum.bitcast()).bitcast();
pub const HALVES: MultiplyAdd =
    |element, weight, sum| (element.bitcast().dot_halves(weight.bitcast()) + sum.bitcast()).bitcast();

/// The loops of an indirect convolution, with many more values alive round them than there are registers.
pub fn product(machine: Machine, rows: usize, vectors: usize, multiply_add: MultiplyAdd) -> Module {
    program(machine, |e, base| {
        let number = |position: usize| base.load(Type::Index, position) >> 29 & 0xfc;
        let (bystanders, width): (Vec<Val<'_>>, _) = ((0..20).map(number).collect(), machine.vector_bytes());
        e.for_range(0, 2048, 1024, |tile| {
            let starts: Vec<_> = (0..rows).map(|row| base + tile + number(row + 20)).collect();
            let sums = (0..rows * vectors).map(|sum| e.var(base.load(Type::VecF32, sum % vectors * width)));
            let (sums, panel): (Vec<_>, _) = (sums.collect(), e.var(base));
            e.for_each(3, |run| {
                let (offset, end) = (e.var(run * 64), run * 64 + (number(40) & 31) + 4);
                e.repeat(|| {
                    let (at, weights) = (offset.advance(4), panel.advance(vectors * width));
                    let weights: Vec<_> =
                        (0..vectors).map(|vector| weights.load(Type::VecF32, vector * width)).collect();
                    for (&start, sums) in starts.iter().zip(sums.chunks(vectors)) {
                        let element = (start + at).load_splat(0);
                        sums.iter()
                            .zip(&weights)
                            .for_each(|(sum, &weight)| sum.set(multiply_add(element, weight, sum.get())));
                    }
                    offset.get().ne(end)
                });
            });
            for (position, sum) in sums.iter().enumerate() {
                (base + tile * 2)
                    .store(16384 + position * width, canonical((sum.get() + 3).max(0).min(6) * sum.get()));
            }
        });
        bystanders.iter().enumerate().for_each(|(position, &value)| base.store(8 * position, value));
    })
}

pub fn products(target: &dyn Target) {
    for (rows, vectors) in [(6, 2), (8, 2), (4, 3), (6, 4), (14, 2), (12, 1)] {
        if target.has(Type::VecF32) {
            for multiply_add in [FLOAT, BYTES, HALVES] {
                target.check(&product(target.machine(), rows, vectors, multiply_add), &floats());
            }
        }
    }
}

/// Keeps five pages of vectors alive.
pub fn reversal(machine: Machine) -> Module {
    program(machine, |_, base| {
        let offsets = (0..5 * 4096 + 1024).step_by(machine.vector_bytes());
        let vectors: Vec<_> = offsets.clone().map(|offset| base.load(Type::VecF32, offset)).collect();
        let spilled = vectors.into_iter().rev().zip(offsets);
        spilled.for_each(|(vector, offset)| base.store(offset, vector));
    })
}

pub fn large_frames(target: &dyn Target) {
    if target.has(Type::VecF32) {
        target.check(&reversal(target.machine()), &floats());
    }
}
