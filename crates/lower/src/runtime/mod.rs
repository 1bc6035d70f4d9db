//! All of a compiled model that is not a kernel: the driver, shape arithmetic, input checks and the allocator.
//! It is generated in the kernel IR, so that every target gets it from this one source.

mod driver;
mod feedback;
mod footprint;
mod grow;
mod heap;
mod inputs;
mod instance;
mod message;
mod segment;
mod shapes;
mod state;
mod table;
mod team;

use tensmith_ir::{Error, Result};
use tensmith_kernel::{ModuleBuilder, Type, abi};

pub use footprint::Footprint;
pub use grow::grow;
pub use inputs::Input;
pub use instance::{IDLE, Instance, SLOT_BYTES, Slot};
pub use message::c_string;

use crate::host::Resumption;
use crate::plan::{Plan, Storage};
use crate::planner::Planner;
use crate::state::Maintenance;
use crate::weights::{HEADER_BYTES, Weights};
use crate::{Placement, Program};

/// Turns a finished plan into a module with the exports of [`abi`]. `outputs` holds the array of output tensors.
pub fn assemble(
    planner: Planner,
    inputs: &[Input],
    outputs: Slot,
    maintenance: &Maintenance,
    placement: Placement,
) -> Result<Program> {
    let Planner { module, states, resumptions, mut plan, weights, .. } = planner;
    if placement == Placement::Separate {
        let shared = plan.buffers.iter_mut().filter(|buffer| buffer.storage == Storage::Arena);
        shared.for_each(|buffer| buffer.storage = Storage::Cell);
    }

    let heap = heap::Heap::new(&module, placement);
    let team = team::Team::new(&module, &mut plan);
    let feedback =
        is_native(&module).then(|| feedback::Feedback::new(&mut plan, inputs.len().max(states.len())));
    let mut table = table::StepTable::new(&plan);
    let mut memory = segment::Memory::default();
    for number in 0..plan.segments.len() {
        segment::encode(&module, &heap, team, &mut plan, number, &mut table, &mut memory)?;
    }
    check_address_space(&module, [weights.size(), plan.derived_bytes, memory.certain()])?;

    let arguments = plan.slots(table.most_arguments());
    let instance_bytes = plan.slots(0).offset();
    module.export("allocate", heap.allocate);
    module.export("release", heap.release);
    export_weights(&module, &weights, plan.derived_bytes);
    let mut cells = activation_cells(&plan);
    cells.extend(states.iter().map(|kept| plan[kept.cell].slot.offset() as u32));
    let detach = feedback.as_ref().map(|it| (it, it.detach(&module, &heap, &cells)));
    cells.extend(feedback.iter().flat_map(|it| &it.copies).map(|slot| slot.offset() as u32));
    if let Some(team) = team {
        module.export("share", team.share(&module, &heap));
        cells.push(team.ranges.offset() as u32);
    }
    export_lifecycle(&module, &heap, &cells, instance_bytes);
    export_accessors(&module, outputs, maintenance.saved);
    for (name, role, inputs, states, segment) in [
        ("start", "input", inputs, &states[..], Plan::RUN),
        ("restore", "state", &maintenance.restored, &[], maintenance.restore),
    ] {
        let entry = inputs::Entry { role, inputs, states, first_step: table.first_step(segment) };
        module.export(name, inputs::start(&module, &plan, &entry, detach));
    }
    export_resume(&module, &plan, &resumptions, &table);
    state::export(&module, &plan, &states, table.first_step(maintenance.save));
    module.export("step", driver::step(&module, &table, arguments, team, feedback.as_ref()));
    let footprint = Footprint::of(&plan, &memory, instance_bytes, inputs, &states);
    let (derived_bytes, instance_bytes) = (plan.derived_bytes, memory.total());
    Ok(Program {
        module: module.finish(),
        weights,
        steps: table.into_infos(),
        derived_bytes,
        instance_bytes,
        footprint,
    })
}

fn is_native(module: &ModuleBuilder) -> bool {
    module.machine().heap == tensmith_target::Heap::Libc
}

/// The offsets of the cells that a run writes to.
fn activation_cells(plan: &Plan) -> Vec<u32> {
    let owned =
        plan.buffers.iter().filter(|buffer| matches!(buffer.storage, Storage::Cell | Storage::Carried));
    let cells = [Slot::ARENA, Slot::SCRATCH].into_iter().chain(owned.map(|buffer| buffer.slot));
    cells.map(|slot| slot.offset() as u32).collect()
}

/// The largest size that generated code accepts. It leaves room for a loop's counter to step past the end.
fn largest_size(module: &ModuleBuilder) -> i64 {
    (module.machine().largest_index() - (1 << 24)).min(1 << 56)
}

fn check_address_space(module: &ModuleBuilder, [weights, derived, instance]: [u64; 3]) -> Result<()> {
    let space = 2 * largest_size(module) as u64;
    if weights.saturating_add(derived).saturating_add(instance) <= space {
        return Ok(());
    }
    let [weights, instance, space] =
        [weights.saturating_add(derived), instance, space].map(|bytes| bytes >> 20);
    Err(Error::limit(format!(
        "the model needs {weights} MiB for weights and {instance} MiB for activations, but this target can \
         address {space} MiB; use smaller shapes or a smaller model"
    )))
}

fn export_weights(module: &ModuleBuilder, weights: &Weights, derived_bytes: u64) {
    let check = module.function("check_weights", |f| {
        let [address, bytes] = f.parameters();
        let status = |code: i32| f.constant(Type::I32, code);
        f.return_if(bytes.below(HEADER_BYTES), Some(status(abi::FOREIGN_WEIGHTS)));
        for (position, word) in weights.header().as_chunks::<8>().0.iter().enumerate() {
            let differs = address.load(Type::I64, 8 * position).ne(i64::from_le_bytes(*word));
            f.return_if(differs, Some(status(abi::FOREIGN_WEIGHTS)));
        }
        Some(bytes.eq(weights.size() as i64).select(status(abi::DONE), abi::TRUNCATED_WEIGHTS))
    });
    module.export("check_weights", check);
    module.export("derived_bytes", module.function("derived_bytes", |f| Some(f.index(derived_bytes as i64))));
}

fn export_lifecycle(module: &ModuleBuilder, heap: &heap::Heap, cells: &[u32], instance_bytes: usize) {
    let create = module.function("create", |f| {
        let [weights, derived] = f.parameters();
        let instance = Instance(f.call(heap.allocate, &[f.index(instance_bytes)]));
        f.when(instance.0.ne(0), || {
            f.fill(instance.0, 0, instance_bytes);
            instance.set_address(Slot::WEIGHTS, weights);
            instance.set_address(Slot::DERIVED, derived);
            instance.set(Slot::POSITION, IDLE);
        });
        Some(instance.0)
    });
    module.export("create", create);

    let prepare = module.procedure("prepare", |f| Instance(f.parameter(Type::Index)).begin(0));
    module.export("prepare", prepare);

    let destroy = module.procedure("destroy", |f| {
        let [instance] = f.parameters();
        let table = table::words(f, cells);
        f.for_each(cells.len(), |cell| {
            f.run(heap.release, &[instance.load(Type::Index, table::word(table + cell * 4, 0))]);
        });
        f.run(heap.release, &[instance]);
    });
    module.export("destroy", destroy);
}

fn export_resume(module: &ModuleBuilder, plan: &Plan, resumptions: &[Resumption], table: &table::StepTable) {
    let entry = |Resumption { segment, results }: &Resumption| {
        let (role, first_step) = ("the result", table.first_step(*segment));
        inputs::start(module, plan, &inputs::Entry { role, inputs: results, states: &[], first_step }, None)
    };
    let entries: Vec<_> = resumptions.iter().map(entry).collect();
    let resume = module.function("resume", |f| {
        let arguments @ [instance, _] = f.parameters();
        let status = f.var(f.constant(Type::I32, abi::NOT_RUNNING));
        if !entries.is_empty() {
            let number = Instance(instance).get(Slot::RESUMPTION).to(Type::I32);
            f.switch(number, entries.len(), |case| status.set(f.call(entries[case], &arguments)));
        }
        Some(status.get())
    });
    module.export("resume", resume);
    module.export(
        "call",
        module.function("call", |f| Some(Instance(f.parameter(Type::Index)).index(Slot::CALL))),
    );
}

fn export_accessors(module: &ModuleBuilder, outputs: Slot, saved: Slot) {
    for (name, slot) in [("outputs", outputs), ("saved", saved), ("message", Slot::MESSAGE)] {
        module.export(name, module.function(name, |f| Some(Instance(f.parameter(Type::Index)).place(slot))));
    }
    let position = module
        .function("position", |f| Some(Instance(f.parameter(Type::Index)).get(Slot::POSITION).to(Type::I32)));
    module.export("position", position);
}
