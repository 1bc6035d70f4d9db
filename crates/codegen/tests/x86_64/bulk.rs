//! Copies and fills of every size to beyond where the C library takes over.

use tensmith_kernel::{Module, ModuleBuilder, Op, Type};
use tensmith_target::Machine;

use crate::host::{Host, PAGE, Pages};
use crate::machine_code::sizes::{BYTE, MOST};
use crate::programs::{Target, pattern};

/// Exports `copy(to, from, bytes)` and `fill(to, byte, bytes)`, which ignore an argument if they know it.
fn functions(machine: Machine, known: Option<usize>) -> Module {
    let builder = ModuleBuilder::new(machine);
    let copy = builder.procedure("copy", |e| {
        let [to, from, bytes] = e.parameters();
        e.copy(to, from, known.map_or(bytes, |known| e.index(known)));
    });
    let fill = builder.procedure("fill", |e| {
        let operands = [Type::Index, Type::I32, Type::Index].map(|ty| e.parameter(ty));
        match known {
            Some(bytes) => e.fill(operands[0], BYTE, bytes),
            None => drop(e.inst(Op::Fill, &operands, None)),
        }
    });
    builder.export("copy", copy);
    builder.export("fill", fill);
    builder.finish()
}

#[test]
fn every_size_at_every_alignment_between_guard_pages() {
    let (mut to, mut from, source) = (Pages::new(PAGE), Pages::new(PAGE), pattern(PAGE));
    from.bytes().copy_from_slice(&source);
    for host in Host::all() {
        let general = host.load(&functions(host.machine(), None));
        for bytes in 0..=MOST {
            let special = host.load(&functions(host.machine(), Some(bytes)));
            let last = PAGE - bytes;
            // Each range starts or ends at a guard page in turn, while the other takes every alignment.
            let starts = (0..64).flat_map(|gap| [(gap, 0), (last - gap, last), (0, gap), (last, last - gap)]);
            for (code, (start, origin)) in starts.flat_map(|starts| [(&general, starts), (&special, starts)])
            {
                let (to, mut expected) = (to.bytes(), [0; PAGE]);
                let address = to[start..].as_mut_ptr() as usize;
                code.call("copy", &[address, from.bytes()[origin..].as_ptr() as usize, bytes]);
                expected[start..][..bytes].copy_from_slice(&source[origin..][..bytes]);
                assert!(*to == expected, "{:?}: a copy of {bytes} bytes from {origin} to {start}", host.0);
                code.call("fill", &[address, !0xff | usize::from(BYTE), bytes]);
                expected[start..][..bytes].fill(BYTE);
                assert!(*to == expected, "{:?}: a fill of {bytes} bytes at {start}", host.0);
                to.fill(0);
            }
        }
    }
}
