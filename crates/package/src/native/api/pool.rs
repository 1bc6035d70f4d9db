//! The built-in parallel-for: the caller does task 0, and offers each of the others to a thread of its own.
//!
//! A thread watches its mailbox for a while, since the next step is usually microseconds away, and then sleeps.
//! When the caller has done its task it takes back the offers that are still there, so it never waits for a
//! thread that is waking up or has no processor.

use tensmith_kernel::{FunctionId, ModuleBuilder, Type, Val, abi};

use super::record::{self, Field, Record};
use super::system::{Action, MONITOR_BYTES, System};
use super::{NO_THREAD, leave_if, status};

/// How often a thread looks into its mailbox before it sleeps: for some tenths of a millisecond.
const SPINS_BEFORE_SLEEP: usize = 1 << 14;
/// There may be more threads than processors.
const SPINS_BEFORE_YIELD: usize = 1 << 9;

/// Each part of a pool has two cache lines to itself: its own fields, the monitor, and then the mailboxes.
const PART_BYTES: usize = MONITOR_BYTES;

/// Not 0 if a thread may be asleep. It changes only under the monitor's lock.
const SLEEPERS: Field = Field(0);
/// How many threads have been started, counting the caller's.
const THREADS: Field = Field(1);

// A mailbox.
/// 1 while a task is offered. Whoever takes it from 1 to 0 does the task.
const OFFER: Field = Field(0);
/// Not 0 until the thread has done the task.
const PENDING: Field = Field(1);
/// Null tells the thread to end.
const TASK: Field = Field(2);
const ARGUMENT: Field = Field(3);
const NUMBER: Field = Field(4);
const POOL: Field = Field(5);
const THREAD: Field = Field(6);

pub struct Pool {
    /// `(threads, result) -> status`. After a failure, too, a result that is not null must be destroyed.
    pub create: FunctionId,
    /// `(pool)`
    pub destroy: FunctionId,
    /// `(pool, count, task, argument)`
    pub parallel_for: FunctionId,
}

impl Pool {
    pub fn new(module: &ModuleBuilder, system: &dyn System) -> Self {
        Self {
            create: create(module, system),
            destroy: destroy(module, system),
            parallel_for: parallel_for(module, system),
        }
    }
}

fn monitor(system: &dyn System, pool: Record<'_>, action: Action) {
    system.monitor(action, pool.0 + PART_BYTES);
}

fn locked(system: &dyn System, pool: Record<'_>, body: impl FnOnce()) {
    monitor(system, pool, Action::Lock);
    body();
    monitor(system, pool, Action::Unlock);
}

/// Visits the mailboxes of the threads from 1 to just below `count`, with their numbers.
fn for_each_mailbox<'e>(pool: Record<'e>, count: Val<'e>, body: impl FnOnce(Record<'e>, Val<'e>)) {
    count.emitter().for_range(1, count, 1, |number| body(Record(pool.0 + (number + 1) * PART_BYTES), number));
}

fn is_offered(mailbox: Record<'_>) -> Val<'_> {
    mailbox.address(OFFER).atomic_load().gt(0)
}

fn take_offer(mailbox: Record<'_>) -> Val<'_> {
    mailbox.address(OFFER).atomic_add(-1).eq(1)
}

/// A thread sets [`SLEEPERS`] before its last look at its mailbox, and this reads it after making the offers. So
/// either the thread sees its offer, or it is woken.
fn offer<'e>(system: &dyn System, pool: Record<'e>, count: Val<'e>, task: Val<'e>, argument: Val<'e>) {
    for_each_mailbox(pool, count, |mailbox, _| {
        mailbox.set(TASK, task);
        mailbox.set(ARGUMENT, argument);
        mailbox.set(PENDING, 1);
        mailbox.address(OFFER).atomic_store(1);
    });
    count.emitter().when(pool.address(SLEEPERS).atomic_load().ne(0), || {
        locked(system, pool, || pool.address(SLEEPERS).atomic_store(0));
        monitor(system, pool, Action::WakeAll);
    });
}

/// One turn of a loop that waits. `spins` counts the turns, from 1.
fn spin(system: &dyn System, spins: Val<'_>) {
    let f = spins.emitter();
    f.if_else((spins & (SPINS_BEFORE_YIELD - 1)).eq(0), || system.yield_processor(f), || f.spin());
}

fn parallel_for(module: &ModuleBuilder, system: &dyn System) -> FunctionId {
    module.procedure("parallel_for", |f| {
        let [pool, count, task, argument] = f.parameters();
        offer(system, Record(pool), count, task, argument);
        task.run(&[argument, f.index(0)]);
        for_each_mailbox(Record(pool), count, |mailbox, number| {
            let spins = f.var(f.index(1));
            let wait = || {
                f.while_loop(
                    || mailbox.address(PENDING).atomic_load().ne(0),
                    || spin(system, spins.advance(1)),
                )
            };
            f.if_else(take_offer(mailbox), || task.run(&[argument, number]), wait);
        });
    })
}

/// `(mailbox) -> null` is the life of a thread.
fn serve(module: &ModuleBuilder, system: &dyn System) -> FunctionId {
    module.function("serve", |f| {
        let mailbox = Record(f.parameter(Type::Index));
        let pool = Record(mailbox.get(POOL));
        f.repeat(|| {
            let spins = f.var(f.index(1));
            f.while_loop(
                || !is_offered(mailbox) & spins.get().lt(SPINS_BEFORE_SLEEP),
                || spin(system, spins.advance(1)),
            );
            f.when(spins.get().eq(SPINS_BEFORE_SLEEP), || {
                locked(system, pool, || {
                    pool.address(SLEEPERS).atomic_store(1);
                    f.when(!is_offered(mailbox), || monitor(system, pool, Action::Wait));
                });
            });
            f.when(take_offer(mailbox), || {
                f.return_if(mailbox.get(TASK).eq(0), Some(f.index(0)));
                mailbox.get(TASK).run(&[mailbox.get(ARGUMENT), mailbox.get(NUMBER)]);
                mailbox.address(PENDING).atomic_store(0);
            });
            f.boolean(true)
        });
        Some(f.index(0))
    })
}

fn create(module: &ModuleBuilder, system: &dyn System) -> FunctionId {
    let serve = serve(module, system);
    module.function("create_pool", |f| {
        let [threads, result] = f.parameters();
        let pool = Record::allocate(f, (threads + 1) * (PART_BYTES / f.machine().index_bytes));
        leave_if(pool.is_null(), abi::OUT_OF_MEMORY);
        monitor(system, pool, Action::Create);
        result.store(0, pool.0);
        for_each_mailbox(pool, threads, |mailbox, number| {
            mailbox.set(NUMBER, number);
            mailbox.set(POOL, pool.0);
            leave_if(
                !system.start_thread(mailbox.address(THREAD), f.address_of(serve), mailbox.0),
                NO_THREAD,
            );
            pool.set(THREADS, number + 1);
        });
        Some(status(f, abi::DONE))
    })
}

fn destroy(module: &ModuleBuilder, system: &dyn System) -> FunctionId {
    module.procedure("destroy_pool", |f| {
        let pool = Record(f.parameter(Type::Index));
        offer(system, pool, pool.get(THREADS), f.index(0), f.index(0));
        for_each_mailbox(pool, pool.get(THREADS), |mailbox, _| system.join_thread(mailbox.get(THREAD)));
        monitor(system, pool, Action::Destroy);
        record::release(pool.0);
    })
}
