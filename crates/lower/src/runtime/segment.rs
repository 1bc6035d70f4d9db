//! Encodes a segment: its rows of the step table, and the step that enters it. That step checks the guards,
//! evaluates the open dimensions into slots, and gives the buffers their addresses.

use rustc_hash::FxHashMap;
use tensmith_ir::{Dim, Error, Location, Result};
use tensmith_kernel::abi::{self, ALIGNMENT};
use tensmith_kernel::{FunctionId, ModuleBuilder, Type, Val};

use super::heap::Heap;
use super::instance::{Instance, SLOT_BYTES, Slot};
use super::shapes::Shapes;
use super::table::{StepTable, Sum, word, words};
use super::team::Team;
use crate::StepInfo;
use crate::arena::{ArenaBlock, arrange};
use crate::plan::{Argument, BufferId, Kernel, Plan, Segment, Storage};
use crate::view::Base;

/// What an instance allocates, as far as shapes are fixed.
#[derive(Default)]
pub struct Memory {
    arena: u64,
    scratch: u64,
    cells: u64,
    is_open: bool,
    /// Each segment's bytes of arena, and of scratch memory.
    pub segments: Vec<[u64; 2]>,
}

impl Memory {
    pub fn certain(&self) -> u64 {
        self.arena.saturating_add(self.scratch).saturating_add(self.cells)
    }

    pub fn total(&self) -> Option<u64> {
        (!self.is_open).then(|| self.certain())
    }

    fn fixed(&mut self, bytes: &Dim) -> u64 {
        self.is_open |= bytes.constant().is_none();
        bytes.as_usize().unwrap_or(0) as u64
    }
}

/// A dimension that the segment evaluates on entry.
struct Evaluated {
    dim: Dim,
    slot: Slot,
    is_size: bool,
}

struct Encoder<'a> {
    plan: &'a mut Plan,
    largest: i64,
    evaluated: Vec<Evaluated>,
    positions: FxHashMap<Dim, usize>,
}

impl Encoder<'_> {
    /// `base + dim`. If `is_size`, the dimension must fit into an index.
    fn sum(&mut self, base: Slot, dim: &Dim, is_size: bool) -> Result<Sum> {
        if !dim.is_valid()
            || (is_size && dim.constant().is_some_and(|value| value.unsigned_abs() > self.largest as u64))
        {
            let limit = self.largest >> 20;
            return Err(Error::limit(format!(
                "a tensor is larger than this target's {limit} MiB; use smaller shapes"
            )));
        }
        if let Some(constant) = dim.constant().and_then(|value| i32::try_from(value).ok()) {
            return Ok(Sum::Constant(base, constant));
        }
        let position = *self.positions.entry(dim.clone()).or_insert_with(|| {
            self.evaluated.push(Evaluated { dim: dim.clone(), slot: self.plan.slots(1), is_size });
            self.evaluated.len() - 1
        });
        self.evaluated[position].is_size |= is_size;
        Ok(Sum::Slots(base, self.evaluated[position].slot))
    }

    fn argument(&mut self, argument: &Argument, table: &StepTable) -> Result<Sum> {
        match argument {
            Argument::Size(dim) => self.sum(Slot::ZERO, dim, true),
            Argument::Integer(dim) => self.sum(Slot::ZERO, dim, false),
            Argument::Label(label) => {
                self.sum(Slot::ZERO, &table.first_step(self.plan.labels[label.0]).into(), false)
            }
            Argument::Address(address) => match address.base {
                Base::Buffer(id) => self.sum(self.plan[id].slot, &address.offset, true),
                Base::Weights => self.sum(Slot::WEIGHTS, &address.offset, false),
                Base::Derived => self.sum(Slot::DERIVED, &address.offset, false),
                Base::Constant(_) | Base::Decoded(_) => Err(Error::internal("a constant has no address")),
            },
        }
    }

    fn size_of(&mut self, id: BufferId) -> Result<[u32; 2]> {
        let (bytes, location) = (self.plan[id].bytes.clone(), self.plan[id].location.clone());
        Ok(self.sum(Slot::ZERO, &bytes, true).map_err(|error| error.at(&location))?.words())
    }

    /// The table that [`place`] reads. A buffer that takes another's place starts where that one does.
    fn arena_rows(&mut self, blocks: &[ArenaBlock]) -> Result<Vec<u32>> {
        let mut rows = Vec::new();
        for block in blocks {
            for (position, &id) in block.buffers.iter().enumerate() {
                rows.push(self.plan[id].slot.offset() as u32);
                rows.extend(self.size_of(id)?);
                let ends: Vec<Slot> = if position == 0 {
                    block
                        .above
                        .iter()
                        .map(|&lower| self.plan[blocks[lower].buffers[0]].slot.plus(1))
                        .collect()
                } else {
                    vec![self.plan[block.buffers[0]].slot]
                };
                rows.push(4 * ends.len() as u32);
                rows.extend(ends.iter().map(|slot| slot.offset() as u32));
            }
        }
        Ok(rows)
    }
}

/// `(instance, rows, bytes) -> status` places buffers in the arena. A row has a buffer's slot, its size as a
/// sum, and a list of slots; the buffer starts at the highest of their values. Its second slot gets its end.
fn place(module: &ModuleBuilder, heap: &Heap) -> FunctionId {
    const LIST: usize = 16;
    module.function("place", |f| {
        let [instance, rows, bytes] = f.parameters();
        let for_each_row = |body: &dyn Fn(_, _)| {
            let row = f.var(rows);
            f.repeat(|| {
                body(row.get(), instance + word(row.get(), 0));
                row.advance(word(row.get(), 3) + LIST);
                row.get().ne(rows + bytes)
            });
        };
        let top = f.var(f.constant(Type::I64, 0));
        for_each_row(&|row, slot| {
            let start = f.var(f.constant(Type::I64, 0));
            f.for_range(0, word(row, 3), 4, |at| {
                start.set(start.get().max(instance.load(Type::I64, word(row + at, LIST / 4))));
            });
            let size = (Sum::decode(Instance(instance), row + 4) + (ALIGNMENT - 1)) & -(ALIGNMENT as i64);
            // No allocation of the size at which this saturates can succeed.
            let end = (start.get() + size).min(1_i64 << 60);
            slot.store(0, start.get());
            slot.store(SLOT_BYTES, end);
            top.set(top.get().max(end));
        });
        let instance = Instance(instance);
        let status = f.call(heap.reserve, &[instance.0, instance.place(Slot::ARENA), top.get()]);
        for_each_row(&|_, slot| slot.store(0, slot.load(Type::I64, 0) + instance.get(Slot::ARENA)));
        Some(status)
    })
}

/// `(instance, rows, bytes) -> status` reserves cells. A row has a cell's slot, and its size as a sum.
fn reserve_cells(module: &ModuleBuilder, heap: &Heap) -> FunctionId {
    module.function("reserve_cells", |f| {
        let [instance, rows, bytes] = f.parameters();
        f.for_range(0, bytes, 4 + Sum::BYTES, |at| {
            let size = Sum::decode(Instance(instance), rows + at + 4);
            let status = f.call(heap.reserve, &[instance, instance + word(rows + at, 0), size]);
            f.return_if(status.ne(abi::DONE), Some(status));
        });
        Some(f.constant(Type::I32, abi::DONE))
    })
}

pub fn encode(
    module: &ModuleBuilder,
    heap: &Heap,
    team: Option<Team>,
    plan: &mut Plan,
    number: usize,
    table: &mut StepTable,
    memory: &mut Memory,
) -> Result<()> {
    let segment = std::mem::take(&mut plan.segments[number]);
    let (blocks, arena_bytes) = arrange(plan, &segment);
    let (evaluated, positions) = Default::default();
    let mut encoder = Encoder { plan, largest: super::largest_size(module), evaluated, positions };
    let arena_rows = encoder.arena_rows(&blocks)?;
    let mut cell_rows = Vec::new();
    let mut arena_is_fixed = true;
    for &id in &segment.buffers {
        let buffer = &encoder.plan[id];
        let bytes = memory.fixed(&buffer.bytes);
        match buffer.storage {
            Storage::Arena => arena_is_fixed &= buffer.bytes.constant().is_some(),
            Storage::Input => {}
            Storage::Carried => memory.cells = memory.cells.saturating_add(bytes),
            Storage::Cell => {
                memory.cells = memory.cells.saturating_add(bytes);
                cell_rows.push(buffer.slot.offset() as u32);
                cell_rows.extend(encoder.size_of(id)?);
            }
        }
    }
    memory.arena = memory.arena.max(if arena_is_fixed { arena_bytes } else { 0 });

    let (mut rows, mut scratch) = (Vec::new(), 0);
    for step in &segment.steps {
        let work = &step.work;
        let counts = [Argument::Size(work.items.clone()), Argument::Integer(work.cost.clone())];
        let sums = counts.iter().chain(&work.arguments).map(|argument| encoder.argument(argument, table));
        rows.push(sums.collect::<Result<Vec<Sum>>>().map_err(|error| error.at(&step.location))?);
        encoder.sum(Slot::ZERO, &work.scratch, true).map_err(|error| error.at(&step.location))?;
        scratch = memory.fixed(&work.scratch).max(scratch);
    }
    memory.scratch = memory.scratch.max(scratch);
    memory.segments.push([arena_bytes, scratch]);

    let tables = [(place(module, heap), arena_rows), (reserve_cells(module, heap), cell_rows)];
    let enter = enter(module, heap, team, &encoder, &segment, &tables);
    let info =
        |kernel: &str, location, multiply_adds| StepInfo { kernel: kernel.into(), location, multiply_adds };
    let once = [Sum::Constant(Slot::ZERO, 1), Sum::Constant(Slot::ZERO, 0)];
    table.push(Kernel::Serial(enter), &once, info("shapes", Location::default(), Dim::ZERO));
    for (step, sums) in segment.steps.into_iter().zip(rows) {
        table.push(step.kernel, &sums, info(step.name, step.location, step.work.multiply_adds));
    }
    Ok(())
}

/// The kernel that enters a segment. It ends by calling each function of `tables` on its rows.
fn enter(
    module: &ModuleBuilder,
    heap: &Heap,
    team: Option<Team>,
    encoder: &Encoder<'_>,
    segment: &Segment,
    tables: &[(FunctionId, Vec<u32>)],
) -> FunctionId {
    module.function("shapes", |f| {
        let [_, _, instance] = f.parameters();
        let instance = Instance(instance);
        let mut shapes = Shapes::new(encoder.plan, instance);
        for (check, location) in &segment.guards {
            let values: Vec<_> = check.values.iter().map(|dim| shapes.value(dim)).collect();
            instance.fail_at(
                !shapes.holds(&check.condition),
                abi::FAILED,
                &location.prefix(),
                &check.message,
                &values,
            );
        }

        let mut too_large = f.boolean(false);
        for Evaluated { dim, slot, is_size } in &encoder.evaluated {
            let (value, range) = (shapes.value(dim), dim.range());
            instance.set(*slot, value);
            if *is_size && (range.max > encoder.largest || range.min < -encoder.largest) {
                too_large = too_large | !(value + encoder.largest).below(2 * encoder.largest);
            }
        }
        let mut scratch = f.constant(Type::I64, 0);
        for bytes in
            segment.steps.iter().map(|step| &step.work.scratch).collect::<std::collections::BTreeSet<_>>()
        {
            scratch = scratch.max(shapes.value(bytes));
        }
        let text = "these inputs make a tensor too large to address; use smaller ones";
        instance.fail_at(too_large | instance.get(Slot::OVERFLOW).ne(0), abi::OUT_OF_MEMORY, "", text, &[]);

        let succeed = |status: Val<'_>| f.return_if(status.ne(abi::DONE), Some(status));
        if scratch.constant() != Some(0) {
            let scratch = team.map_or(scratch, |team| team.divide_scratch(instance, scratch));
            succeed(f.call(heap.reserve, &[instance.0, instance.place(Slot::SCRATCH), scratch]));
        }
        for (function, rows) in tables.iter().filter(|(_, rows)| !rows.is_empty()) {
            succeed(f.call(*function, &[instance.0, words(f, rows), f.index(4 * rows.len())]));
        }
        Some(f.constant(Type::I32, abi::DONE))
    })
}
