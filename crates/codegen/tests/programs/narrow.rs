//! Bytes and halves in the lanes of vectors.

use tensmith_kernel::{Access, Sign, Type, math};

use super::ops::{CELL, store};
use super::{Target, pattern, program};

const SIGNS: [Sign; 2] = [Sign::Signed, Sign::Unsigned];

pub fn narrow_accesses_at_the_end_of_memory(target: &dyn Target) {
    let lanes = target.machine().lanes;
    let counts = (1..=lanes + 1).chain([256]).filter(|_| target.has(Type::VecI32));
    for (count, known) in counts.flat_map(|count| [(count, true), (count, false)]) {
        for access in SIGNS.into_iter().flat_map(|sign| [Access::Byte(sign), Access::Half(sign)]) {
            let module = program(target.machine(), |e, base| {
                let count = if known { e.index(count) } else { base.load(Type::Index, 0) };
                base.store(CELL, base.load_narrow(access, 3 * CELL, count));
                base.store_narrow(access, 3 * CELL, count, base.load(Type::VecI32, 2 * CELL));
            });
            let mut buffer = pattern(3 * CELL + count.min(lanes) * access.narrow().unwrap().0);
            buffer[..8].copy_from_slice(&(count as u64).to_le_bytes());
            target.check(&module, &buffer);
        }
    }
}

/// Most bytes are extreme, so that an instruction that saturates, or mistakes a sign, is seen.
pub fn products_of_bytes_and_halves(target: &dyn Target) {
    if !target.has(Type::VecI32) {
        return;
    }
    let mut random = fastrand::Rng::with_seed(1);
    let byte = |_| [0, 127, 128, 255, random.u8(..)][random.usize(..5)];
    let buffer: Vec<u8> = (0..200 * 6 * CELL).map(byte).collect();
    let module = program(target.machine(), |e, base| {
        e.for_range(0, buffer.len(), 6 * CELL, |position| {
            let record = base + position;
            let [a, b, sum] = [0, 1, 2].map(|cell| record.load(Type::VecI32, cell * CELL));
            let widened =
                [false, true].into_iter().flat_map(|upper| SIGNS.map(|sign| a.widen_pair(upper, sign)));
            for (cell, result) in widened
                .chain([
                    a.dot_bytes(b, sum) ^ a.dot_signed_bytes(sum, b),
                    a.dot_halves(b) ^ (b + sum.dot_halves(a)),
                ])
                .enumerate()
            {
                record.store(cell * CELL, result);
            }
        });
    });
    target.check(&module, &buffer);
}

pub fn halves_widen_to_floats(target: &dyn Target) {
    if !target.has(Type::VecI32) {
        return;
    }
    let fractions = |exponent: u16| [0, 1, 0x200, 0x3ff].map(|fraction| exponent << 10 | fraction);
    let halves: Vec<u8> = (0..64).flat_map(fractions).flat_map(u16::to_le_bytes).collect();
    let module = program(target.machine(), |e, base| {
        e.for_range(0, halves.len(), 2 * e.machine().lanes, |position| {
            let bits = (base + position).load_as(Access::Half(Sign::Signed), Type::VecI32, 0);
            store(base + position * 2, halves.len(), math::f16_to_f32(bits));
        });
    });
    target.check(&module, &halves.repeat(3));
}
