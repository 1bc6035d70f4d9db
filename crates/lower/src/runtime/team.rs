//! Shares a parallel step's items among workers, on machines that have threads.
//!
//! Each worker gets a contiguous range, since neighbouring items read the same data, and takes items from its
//! front. A worker that has finished takes items from the back of the others' ranges. Which worker does an item
//! never changes its result.

use tensmith_kernel::{Emitter, FunctionId, ModuleBuilder, Type, Val, abi};
use tensmith_target::Heap as Host;

use super::heap::Heap;
use super::instance::{Instance, SLOT_BYTES, Slot};
use crate::plan::Plan;

/// A range has two cache lines to itself, since processors fetch lines in pairs.
const RANGE_BYTES: usize = 128;

// The slots of a range. They are all that a worker needs to know about a step, besides its arguments.
/// In its low half the count of items taken from the front, and in its high half of those from the back.
const TAKEN: usize = 0;
const FIRST: usize = SLOT_BYTES;
const LENGTH: usize = 2 * SLOT_BYTES;
const KERNEL: usize = 3 * SLOT_BYTES;
const SCRATCH: usize = 4 * SLOT_BYTES;
/// How many ranges there are.
const RANGES: usize = 5 * SLOT_BYTES;

/// The slots of the instance that describe its workers.
#[derive(Clone, Copy)]
pub struct Team {
    /// How many there are besides the caller.
    helpers: Slot,
    /// The address of `parallel_for` and its context, unless the code imports that function.
    callback: Option<[Slot; 2]>,
    /// From one worker's scratch memory to the next's.
    scratch_stride: Slot,
    /// A cell.
    pub ranges: Slot,
}

/// Bits in each half of [`TAKEN`].
fn half(f: &Emitter) -> usize {
    4 * f.machine().index_bytes
}

impl Team {
    /// `None` on a machine that has no threads.
    pub fn new(module: &ModuleBuilder, plan: &mut Plan) -> Option<Self> {
        let callback = match module.machine().heap {
            Host::Linear => return None,
            Host::Shared => None,
            Host::Libc => Some([plan.slots(1), plan.slots(1)]),
        };
        Some(Self { helpers: plan.slots(1), callback, scratch_stride: plan.slots(1), ranges: plan.slots(2) })
    }

    pub fn workers(self, instance: Instance<'_>) -> Val<'_> {
        instance.index(self.helpers) + 1
    }

    /// Gives each worker `bytes` of the scratch memory, a multiple of the alignment. Returns the `I64` total.
    pub fn divide_scratch<'e>(self, instance: Instance<'e>, bytes: Val<'e>) -> Val<'e> {
        instance.set(self.scratch_stride, bytes);
        // No allocation of the size at which this saturates can succeed.
        bytes.min(i64::MAX / abi::MOST_WORKERS as i64) * self.workers(instance).to(Type::I64)
    }

    /// The `share` export.
    pub fn share(self, module: &ModuleBuilder, heap: &Heap) -> FunctionId {
        module.function("share", |f| {
            let [instance, workers] = f.parameters();
            let callback: Vec<_> =
                self.callback.iter().flatten().map(|&slot| (slot, f.parameter(Type::Index))).collect();
            let (instance, bytes) = (Instance(instance), (workers * RANGE_BYTES).to(Type::I64));
            let status = f.call(heap.reserve, &[instance.0, instance.place(self.ranges), bytes]);
            f.return_if(status.ne(abi::DONE), Some(status));
            instance.set_address(self.helpers, workers - 1);
            callback.into_iter().for_each(|(slot, value)| instance.set_address(slot, value));
            Some(status)
        })
    }

    /// `(instance, kernel: I32, first, count) -> done` does some of the `count` items from `first` on, and nearly
    /// always all of them. `dispatch` does one.
    pub fn spread(self, module: &ModuleBuilder, dispatch: FunctionId) -> FunctionId {
        let work = self.work(module, dispatch);
        if self.callback.is_none() {
            module.export("work", work);
        }
        module.function("spread", |f| {
            let (instance, kernel) = (Instance(f.parameter(Type::Index)), f.parameter(Type::I32));
            let [first, count] = f.parameters();
            // Each worker overshoots a count of taken items by one at most, so neither half can overflow.
            let count = count.min(1_i64 << (half(f) - 1));
            let workers = self.workers(instance).min(count);
            let ((length, longer), next) = (count.div_rem(workers), f.var(first));
            f.for_each(workers, |worker| {
                let range = instance.index(self.ranges) + worker * RANGE_BYTES;
                let length = length + worker.lt(longer).to(Type::Index);
                range.store(TAKEN, f.index(0));
                range.store(FIRST, next.advance(length));
                range.store(LENGTH, length);
                range.store(KERNEL, kernel);
                range.store(
                    SCRATCH,
                    instance.index(Slot::SCRATCH) + worker * instance.index(self.scratch_stride),
                );
                range.store(RANGES, workers);
            });
            match self.callback.map(|slots| slots.map(|slot| instance.index(slot))) {
                Some([address, context]) => address.run(&[context, workers, f.address_of(work), instance.0]),
                None => f.symbol("parallel_for").run(&[instance.0, workers]),
            }
            Some(count)
        })
    }

    /// `(instance, worker)` returns when no item is left to take.
    fn work(self, module: &ModuleBuilder, dispatch: FunctionId) -> FunctionId {
        module.procedure("work", |f| {
            let [instance, worker] = f.parameters();
            let range_of = |worker| Instance(instance).index(self.ranges) + f.index(RANGE_BYTES) * worker;
            let own = range_of(worker);
            let (kernel, scratch) = (own.load(Type::I32, KERNEL), own.load(Type::Index, SCRATCH));
            let ranges = own.load(Type::Index, RANGES);
            f.for_each(ranges, |turn| {
                let (owner, is_own) = (worker + turn, turn.eq(0));
                let range = range_of(owner.lt(ranges).select(owner, owner - ranges));
                let (first, length) = (range.load(Type::Index, FIRST), range.load(Type::Index, LENGTH));
                let front = |taken| f.index((1_i64 << half(f)) - 1) & taken;
                let back = |taken| Val::binary(taken, tensmith_kernel::Binary::ShiftRightUnsigned, half(f));
                let has_more = |taken| (front(taken) + back(taken)).below(length);
                f.while_loop(
                    || has_more((range + TAKEN).atomic_load()),
                    || {
                        let taken = (range + TAKEN).atomic_add(is_own.select(f.index(1), 1_i64 << half(f)));
                        let item = first + is_own.select(front(taken), length - 1 - back(taken));
                        f.when(has_more(taken), || f.run(dispatch, &[kernel, instance, item, scratch]));
                    },
                );
            });
        })
    }
}
