//! The driver: it walks the table of steps, keeps its position in the instance, and can return after any item.

use tensmith_kernel::{Access, FunctionId, ModuleBuilder, Sign, Type, abi};

use super::feedback::Feedback;
use super::instance::{IDLE, Instance, SLOT_BYTES, Slot};
use super::table::{StepTable, Sum, word, words};
use super::team::Team;
use crate::plan::Kernel;

/// `(kernel: I32, instance, item, scratch) -> status`. A switch needs no function pointers, and so no relocations.
fn dispatch(module: &ModuleBuilder, kernels: &[Kernel], arguments: Slot) -> FunctionId {
    module.function("dispatch", |f| {
        let (number, [instance, item, scratch]) = (f.parameter(Type::I32), f.parameters());
        let arguments = Instance(instance).place(arguments);
        let status = f.var(number.like(abi::DONE));
        f.switch(number, kernels.len(), |case| match kernels[case] {
            Kernel::Parallel(kernel) => f.run(kernel, &[arguments, item, scratch]),
            Kernel::Serial(kernel) => status.set(f.call(kernel, &[arguments, item, instance])),
        });
        Some(status.get())
    })
}

/// The `step` export. `decoded` is where the present step's sums are kept.
pub fn step(
    module: &ModuleBuilder,
    table: &StepTable,
    decoded: Slot,
    team: Option<Team>,
    feedback: Option<&Feedback>,
) -> FunctionId {
    let (items, cost, arguments) = (decoded, decoded.plus(1), decoded.plus(2));
    let dispatch = dispatch(module, &table.kernels, arguments);
    let shared = team.map(|team| (team, team.spread(module, dispatch)));
    let are_parallel: Vec<u8> =
        table.kernels.iter().map(|kernel| matches!(kernel, Kernel::Parallel(_)).into()).collect();
    module.function("step", |f| {
        let (instance, budget) = (Instance(f.parameter(Type::Index)), f.parameter(Type::I32));
        let status = |code: i32| Some(f.constant(Type::I32, code));
        f.return_if(instance.get(Slot::POSITION).eq(IDLE), status(abi::NOT_RUNNING));
        let fuel = f.var(budget.gt(abi::UNLIMITED).select(budget.to(Type::I64) * abi::BUDGET_UNIT, i64::MAX));
        f.repeat(|| {
            let header = words(f, &table.headers) + instance.index(Slot::POSITION) * StepTable::HEADER_BYTES;
            let item = f.var(instance.index(Slot::ITEM));
            f.when(item.get().eq(0), || {
                let (sums, slot) = (words(f, &table.sums), f.var(instance.place(decoded)));
                f.for_range(word(header, 0), word(header, 2), Sum::BYTES, |at| {
                    slot.advance(SLOT_BYTES).store(0, Sum::decode(instance, sums + at));
                });
                instance.set(Slot::NEXT, instance.get(Slot::POSITION) + 1);
            });

            let (items, cost) = (instance.index(items), instance.get(cost).max(abi::BUDGET_UNIT));
            let kernel = || header.load(Type::I32, 4);
            if let Some((team, spread)) = shared {
                let flag = f.data(&are_parallel, 1) + kernel().to(Type::Index);
                let is_parallel = flag.load_as(Access::Byte(Sign::Unsigned), Type::I32, 0).ne(0);
                let workers = team.workers(instance);
                f.while_loop(
                    || is_parallel & workers.gt(1) & (item.get() + 1).lt(items) & fuel.get().gt(0),
                    || {
                        let left = items - item.get();
                        let rounds = ((fuel.get() - 1) / cost + 1).min(left.div_ceil(workers).to(Type::I64));
                        let count = (rounds.to(Type::Index) * workers).min(left);
                        item.advance(f.call(spread, &[instance.0, kernel(), item.get(), count]));
                        fuel.set(fuel.get() - rounds * cost);
                    },
                );
            }
            f.while_loop(
                || item.get().lt(items) & fuel.get().gt(0),
                || {
                    let scratch = instance.index(Slot::SCRATCH);
                    let outcome = f.call(dispatch, &[kernel(), instance.0, item.advance(1), scratch]);
                    f.when(outcome.ne(abi::DONE), || instance.set(Slot::POSITION, IDLE));
                    f.return_if(outcome.ne(abi::DONE), Some(outcome));
                    fuel.set(fuel.get() - cost);
                },
            );
            f.when(item.get().ge(items), || {
                item.set(0);
                instance.set(Slot::POSITION, instance.get(Slot::NEXT));
            });
            instance.set_address(Slot::ITEM, item.get());
            let is_done = instance.get(Slot::POSITION).eq(IDLE);
            if let Some(feedback) = feedback {
                f.when(is_done, || instance.set(feedback.has_outputs, 1));
            }
            f.return_if(is_done, status(abi::DONE));
            fuel.get().gt(0) & budget.ne(abi::ONE_STEP)
        });
        status(abi::PAUSED)
    })
}
