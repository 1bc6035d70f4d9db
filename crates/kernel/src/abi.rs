//! How bindings call a compiled model. It is private to a package, whose code and bindings are made together.
//!
//! A *word* is an address or an index of the target's width. A status is an `i32`.
//!
//! | Export | Does |
//! | --- | --- |
//! | `allocate(bytes) -> address` | Memory aligned to [`ALIGNMENT`], or 0 |
//! | `release(address)` | Frees it; 0 is allowed |
//! | `check_weights(weights, bytes) -> status` | [`DONE`], [`FOREIGN_WEIGHTS`] or [`TRUNCATED_WEIGHTS`] |
//! | `derived_bytes() -> word` | The size of the weights that are computed at load, which may be 0 |
//! | `create(weights, derived) -> instance` | A new instance, or 0. Both addresses are aligned and outlive it |
//! | `prepare(instance)` | Begins a run that fills `derived`. One must finish before any instance's `start` |
//! | `start(instance, inputs) -> status` | Checks an array of tensors and begins a run; an unfinished one is dropped |
//! | `step(instance, budget: i32) -> status` | Goes on until [`DONE`], an error, or [`PAUSED`] |
//! | `position(instance) -> i32` | The number of the plan's step that runs next, for profiles |
//! | `outputs(instance) -> address` | After [`DONE`], an array of tensors that is valid until the next run begins |
//! | `call(instance) -> address` | After [`SENT`] or [`WAITING`], the call to the application: [`CALL_WORDS`] words |
//! | `resume(instance, results) -> status` | Lets `step` go on. After [`WAITING`], it takes tensors as `start` does |
//! | `reset(instance)` | Drops any run, and gives the state its initial value |
//! | `save(instance)` | Begins a run that copies the state out |
//! | `saved(instance) -> address` | After that is [`DONE`], an array of tensors that is valid as outputs are |
//! | `restore(instance, tensors) -> status` | Like `start`, for a run that makes these tensors the state |
//! | `message(instance) -> address` | After an error from `start` or `step`, UTF-8 text ended by a zero |
//! | `destroy(instance)` | Frees the instance and all that it has allocated |
//!
//! `step` does at least one work item, and pauses once it has spent `budget` units of [`BUDGET_UNIT`]
//! multiply-adds or their like. So a budget of 1 pauses after every item. With [`UNLIMITED`] it never pauses.
//!
//! On a `Libc` heap there is one more export, `share(instance, workers, parallel_for, context) -> status`, for an
//! instance that has not run yet. Then `parallel_for(context, count, task, argument)` must call
//! `task(argument, number)` for each number below `count`, which is at most `workers`, and return when all have.
//! Each worker has the whole budget. There, too, `start` checks addresses, and an output may be the next input.
//!
//! On a `Shared` heap it is `share(instance, workers) -> status`. The code imports `parallel_for(instance, count)`,
//! which must call the export `work(instance, number)` for each number below `count`.
//!
//! A tensor is [`TENSOR_WORDS`] words; arrays of them are in the model's order. An input's data must be aligned
//! to its elements, and must stay in place and unchanged until the outputs have been read. After any error the
//! instance is still usable. The state changes only in the `step` that returns [`DONE`].

/// Of allocations and of the weights.
pub const ALIGNMENT: usize = 64;

pub const BUDGET_UNIT: i64 = 1024;
pub const UNLIMITED: i32 = 0;
/// A budget that lasts to the end of the plan's present step.
pub const ONE_STEP: i32 = -1;
pub const MOST_WORKERS: usize = 1024;

pub const DONE: i32 = 0;
pub const PAUSED: i32 = 1;
/// An input has the wrong type, shape or length.
pub const INVALID_INPUT: i32 = 2;
/// A guard failed, or an index was out of range.
pub const FAILED: i32 = 3;
pub const OUT_OF_MEMORY: i32 = 4;
/// The weights are another model's, or no weights at all.
pub const FOREIGN_WEIGHTS: i32 = 5;
/// The weights are this model's, but their length is wrong.
pub const TRUNCATED_WEIGHTS: i32 = 6;
/// `step` was called with no run in progress.
pub const NOT_RUNNING: i32 = 7;
/// The run is suspended: the application may begin a call, or must give its results.
pub const SENT: i32 = 100;
pub const WAITING: i32 = 101;

/// The positions of a tensor's words. First, its code in [`ELEMENT_TYPES`].
pub const TENSOR_TYPE: usize = 0;
pub const TENSOR_RANK: usize = 1;
/// The address of `rank` values of `i64`.
pub const TENSOR_DIMS: usize = 2;
/// The address of its elements, in row-major order.
pub const TENSOR_DATA: usize = 3;
/// The length of its data in bytes.
pub const TENSOR_BYTES: usize = 4;
pub const TENSOR_WORDS: usize = 5;

/// The positions of a call's words. First, three texts that end with a zero; the attributes are a JSON object.
pub const CALL_OP: usize = 0;
pub const CALL_NODE: usize = 1;
pub const CALL_ATTRIBUTES: usize = 2;
/// An array of tensors, which lasts until the call has its results.
pub const CALL_OPERANDS: usize = 3;
pub const CALL_OPERAND_COUNT: usize = 4;
/// Room for an array of tensors, filled with zeros.
pub const CALL_RESULTS: usize = 5;
pub const CALL_RESULT_COUNT: usize = 6;
pub const CALL_WORDS: usize = 7;

/// The code (which is ONNX's), numpy's name and the size of each element type. Strings have one more axis, along
/// which their bytes run.
pub const ELEMENT_TYPES: [(usize, &str, usize); 13] = [
    (1, "float32", 4),
    (2, "uint8", 1),
    (3, "int8", 1),
    (4, "uint16", 2),
    (5, "int16", 2),
    (6, "int32", 4),
    (7, "int64", 8),
    (8, "string", 1),
    (9, "bool", 1),
    (10, "float16", 2),
    (11, "float64", 8),
    (12, "uint32", 4),
    (13, "uint64", 8),
];

/// The code for one of numpy's names.
pub fn type_code(name: &str) -> Option<usize> {
    ELEMENT_TYPES.iter().find(|entry| entry.1 == name).map(|entry| entry.0)
}
