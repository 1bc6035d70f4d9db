//! Copies and fills of every size to beyond where the C library takes over.

use tensmith_kernel::{Emitter, Type, Val};

use crate::programs::{Target, pattern, program};

pub const MOST: usize = 1100;
pub const BYTE: u8 = 0x9c;

/// For a target that cannot be called a million times: each size once, with the range at the end of memory.
pub fn every_constant_size(target: &dyn Target) {
    (0..=MOST).for_each(|bytes| at_the_end(target, bytes, |e, _| e.index(bytes)));
}

pub fn every_size_at_run_time(target: &dyn Target) {
    (0..=MOST).for_each(|bytes| at_the_end(target, bytes, |_, base| base.load(Type::Index, 0)));
}

fn at_the_end(target: &dyn Target, bytes: usize, size: impl for<'e> Fn(&'e Emitter, Val<'e>) -> Val<'e>) {
    let module = program(target.machine(), |e, base| {
        let [first, second, third, last] = [0, 1, 2, 3].map(|number| base + (8 + number * (bytes + 1)));
        e.copy(first, last, size(e, base));
        e.fill(last, BYTE, size(e, base));
        e.copy(second, last, size(e, base));
        e.copy(last, third, size(e, base));
    });
    target.check(&module, &[&bytes.to_le_bytes()[..], &pattern(4 * bytes + 3)].concat());
}
