//! Memory: the host's allocator or a small one of our own, and the cells that hold an instance's buffers.

use tensmith_kernel::abi::{self, ALIGNMENT};
use tensmith_kernel::{Emitter, FunctionId, Import, ModuleBuilder, Sign, Type, Val};
use tensmith_target::Heap as Host;

use super::instance::{Instance, SLOT_BYTES};
use crate::Placement;

pub struct Heap {
    /// `(bytes) -> address`
    pub allocate: FunctionId,
    /// `(address)`
    pub release: FunctionId,
    /// `(instance, cell, bytes: I64) -> status` gives a cell at least that much memory. Its contents are lost.
    pub reserve: FunctionId,
}

impl Heap {
    pub fn new(module: &ModuleBuilder, placement: Placement) -> Self {
        let (allocate, release) = match module.machine().heap {
            Host::Linear | Host::Shared => {
                let release = linear_release(module);
                (linear_allocate(module, release), release)
            }
            Host::Libc => (
                module.function("allocate", |f| {
                    let [bytes] = f.parameters();
                    f.import(Import::Allocate, bytes.eq(0).select(f.index(1), bytes))
                }),
                module.procedure("release", |f| {
                    f.import(Import::Release, f.parameter(Type::Index));
                }),
            ),
        };
        Self { allocate, release, reserve: reserve(module, allocate, release, placement) }
    }
}

fn reserve(
    module: &ModuleBuilder,
    allocate: FunctionId,
    release: FunctionId,
    placement: Placement,
) -> FunctionId {
    let largest = 2 * super::largest_size(module);
    module.function("reserve", |f| {
        let [instance, cell] = f.parameters();
        let (needed, capacity) = (f.parameter(Type::I64), cell.load(Type::I64, SLOT_BYTES));
        let enough = if placement == Placement::Separate { needed.eq(capacity) } else { needed.le(capacity) };
        f.return_if(enough, Some(f.constant(Type::I32, abi::DONE)));
        f.run(release, &[cell.load(Type::Index, 0)]);

        // A cell that keeps growing does so by a quarter at least, if that much can be had.
        let generous =
            if placement == Placement::Separate { needed } else { needed.max(capacity + (capacity >> 2)) };
        let (size, address) = (f.var(generous), f.var(f.index(0)));
        f.repeat(|| {
            f.when(size.get().le(largest), || address.set(f.call(allocate, &[size.get().to(Type::Index)])));
            let again = address.get().eq(0) & size.get().ne(needed);
            size.set(again.select(needed, size.get()));
            again
        });
        let failed = address.get().eq(0);
        cell.store(0, address.get().convert(Type::I64, Sign::Unsigned));
        cell.store(SLOT_BYTES, failed.select(needed.like(0), size.get()));
        let text = "out of memory: these inputs need a block of {} bytes; use smaller ones";
        Instance(instance).fail_at(failed, abi::OUT_OF_MEMORY, "", text, &[needed]);
        Some(f.constant(Type::I32, abi::DONE))
    })
}

// A linear memory is cut into blocks. Each has a header of ALIGNMENT bytes, with these two fields. The free ones
// form a list in address order, so that neighbours merge. The globals act as a header before the first.
const NEXT: usize = 0;
const SIZE: usize = 8;
/// In the globals: where the memory ends.
const END: usize = 16;

fn list_head(f: &Emitter) -> Val<'_> {
    f.globals(END + 8)
}

fn field(block: Val<'_>, field: usize) -> Val<'_> {
    block.load(Type::Index, field)
}

fn linear_release(module: &ModuleBuilder) -> FunctionId {
    module.procedure("release", |f| {
        let [address] = f.parameters();
        f.return_if(address.eq(0), None);
        let (block, before) = (address - ALIGNMENT, f.var(list_head(f)));
        let next = || field(before.get(), NEXT);
        f.while_loop(|| next().ne(0) & next().below(block), || before.set(next()));
        block.store(NEXT, next());
        before.get().store(NEXT, block);
        for lower in [block, before.get()] {
            let upper = field(lower, NEXT);
            f.when(upper.ne(0) & (lower + field(lower, SIZE)).eq(upper), || {
                lower.store(SIZE, field(lower, SIZE) + field(upper, SIZE));
                lower.store(NEXT, field(upper, NEXT));
            });
        }
    })
}

/// Takes the first block that fits, and grows the memory by what is missing if none does.
fn linear_allocate(module: &ModuleBuilder, release: FunctionId) -> FunctionId {
    module.function("allocate", |f| {
        let ([bytes], head, none) = (f.parameters(), list_head(f), Some(f.index(0)));
        f.return_if(!bytes.below(-2 * Import::PAGE as i64), none);
        let size = (bytes + (2 * ALIGNMENT - 1)) & -(ALIGNMENT as i64);
        let (before, block) = (f.var(head), f.var(head));
        f.repeat(|| {
            before.set(head);
            f.repeat(|| {
                block.set(field(before.get(), NEXT));
                let too_small = f.var(f.boolean(false));
                f.when(block.get().ne(0), || too_small.set(field(block.get(), SIZE).below(size)));
                before.set(too_small.get().select(block.get(), before.get()));
                too_small.get()
            });
            let missing = block.get().eq(0);
            f.when(missing, || {
                let (last, last_size) = (before.get(), field(before.get(), SIZE));
                let spare = (last + last_size).eq(field(head, END)).select(last_size, 0);
                let growth = (size - spare + (Import::PAGE - 1)) & -(Import::PAGE as i64);
                let fresh = f.import(Import::Grow, growth).expect("it gives an address");
                f.return_if(fresh.eq(0), none);
                head.store(END, fresh + growth);
                fresh.store(SIZE, growth);
                f.run(release, &[fresh + ALIGNMENT]);
            });
            missing
        });

        let (block, next) = (block.get(), f.var(field(block.get(), NEXT)));
        f.when(field(block, SIZE).ne(size), || {
            let rest = block + size;
            rest.store(SIZE, field(block, SIZE) - size);
            rest.store(NEXT, next.get());
            block.store(SIZE, size);
            next.set(rest);
        });
        before.get().store(NEXT, next.get());
        Some(block + ALIGNMENT)
    })
}
