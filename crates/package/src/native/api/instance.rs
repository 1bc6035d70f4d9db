//! An instance: a variant's own, with its threads and what the C API remembers between calls.

use tensmith_kernel::{Emitter, FunctionId, Type, Val, abi};

use super::pool::Pool;
use super::record::{self, Field, Record};
use super::{Api, HOST_FAILED, INVALID_ARGUMENT, PROFILE_STEP, leave_if, status, text, weights};
use crate::Manifest;

const WEIGHTS: Field = Field(0);
const CPU: Field = Field(1);
/// The variant's instance.
const INNER: Field = Field(2);
/// The built-in pool, or null.
const POOL: Field = Field(3);
const STATE: Field = Field(4);
/// Why the last call failed, or null.
const MESSAGE: Field = Field(5);
/// The application's callbacks, and their argument.
const HOST_START: Field = Field(6);
const HOST_FINISH: Field = Field(7);
const HOST_CONTEXT: Field = Field(8);
const WORDS: usize = 9;

const IDLE: usize = 0;
const RUNNING: usize = 1;
const FINISHED: usize = 2;

/// The function's first parameter. A null one is refused.
fn instance_parameter(f: &Emitter) -> Record<'_> {
    let instance = Record(f.parameter(Type::Index));
    leave_if(instance.is_null(), INVALID_ARGUMENT);
    instance
}

fn fail_if<'e>(instance: Record<'e>, condition: Val<'e>, code: i32, message: &str) {
    let f = condition.emitter();
    f.when(condition, || instance.set(MESSAGE, text(f, message)));
    leave_if(condition, code);
}

fn forget_run(instance: Record<'_>) {
    instance.set(STATE, IDLE);
    instance.set(MESSAGE, 0);
}

impl Api<'_> {
    pub fn export_instances(&self, manifest: &Manifest, unload: FunctionId) {
        self.export_lifecycle(unload);
        self.export_runs(manifest.inputs.len(), !manifest.host_ops.is_empty());
        self.export_results(manifest.outputs.len());
        self.export_state(manifest.state.len());
    }

    /// Calls one of the variant's exports on its instance.
    fn ask<'e>(&self, instance: Record<'e>, export: &str, arguments: &[Val<'e>], result: Type) -> Val<'e> {
        self.variant(instance.get(CPU), export).call(&[&[instance.get(INNER)], arguments].concat(), result)
    }

    fn export_lifecycle(&self, unload: FunctionId) {
        let pool = Pool::new(&self.module, self.system);
        let destroy = self.export("destroy", |f| {
            let instance = Record(f.parameter(Type::Index));
            f.return_if(instance.is_null(), None);
            f.when(instance.get(POOL).ne(0), || f.run(pool.destroy, &[instance.get(POOL)]));
            f.when(instance.get(INNER).ne(0), || {
                self.variant(instance.get(CPU), "destroy").run(&[instance.get(INNER)]);
            });
            f.run(unload, &[instance.get(WEIGHTS)]);
            record::release(instance.0);
            None
        });
        let equip = self.equip(&pool);
        self.export("create", |f| {
            let [weights, options, result] = f.parameters();
            leave_if(result.eq(0), INVALID_ARGUMENT);
            result.store(0, f.index(0));
            let [threads, parallel_for, context, host @ ..] = record::options::<6>(options);
            leave_if(weights.eq(0) | !threads.below(abi::MOST_WORKERS + 1), INVALID_ARGUMENT);
            let instance = Record::allocate(f, WORDS);
            leave_if(instance.is_null(), abi::OUT_OF_MEMORY);
            Record(weights).address(weights::USERS).atomic_add(1);
            instance.set(WEIGHTS, weights);
            [HOST_START, HOST_FINISH, HOST_CONTEXT]
                .into_iter()
                .zip(host)
                .for_each(|(field, value)| instance.set(field, value));
            instance.set(CPU, Record(weights).get(weights::CPU));
            let outcome = f.call(equip, &[instance.0, threads, parallel_for, context]);
            f.if_else(
                outcome.eq(abi::DONE),
                || result.store(0, instance.0),
                || f.run(destroy, &[instance.0]),
            );
            Some(outcome)
        });
    }

    /// `(instance, threads, parallel_for, context) -> status` makes the variant's instance, and the pool.
    fn equip(&self, pool: &Pool) -> FunctionId {
        self.module.function("equip", |f| {
            let [instance, threads, parallel_for, context] = f.parameters();
            let (instance, parallel_for, context) = (Record(instance), f.var(parallel_for), f.var(context));
            let memory =
                [weights::DATA, weights::DERIVED].map(|field| Record(instance.get(WEIGHTS)).get(field));
            instance.set(INNER, self.variant(instance.get(CPU), "create").call(&memory, Type::Index));
            leave_if(instance.get(INNER).eq(0), abi::OUT_OF_MEMORY);
            leave_if(threads.le(1), abi::DONE);
            f.when(parallel_for.get().eq(0), || {
                let started = f.call(pool.create, &[threads, instance.address(POOL)]);
                f.return_if(started.ne(abi::DONE), Some(started));
                parallel_for.set(f.address_of(pool.parallel_for));
                context.set(instance.get(POOL));
            });
            Some(self.ask(instance, "share", &[threads, parallel_for.get(), context.get()], Type::I32))
        })
    }

    fn export_runs(&self, inputs: usize, calls_host: bool) {
        let start = self.export("start", |f| {
            self.begin(f, "start", "inputs", inputs).set(STATE, RUNNING);
            Some(status(f, abi::DONE))
        });
        let advance = self.module.function("advance", |f| {
            let (instance, budget) = (instance_parameter(f), f.parameter(Type::I32));
            let message = "no run is in progress: start one first";
            fail_if(instance, instance.get(STATE).ne(RUNNING), abi::NOT_RUNNING, message);
            let outcome = if calls_host {
                self.step_with_host(instance, budget)
            } else {
                self.ask(instance, "step", &[budget], Type::I32)
            };
            leave_if(outcome.eq(abi::PAUSED), abi::PAUSED);
            instance.set(STATE, outcome.eq(abi::DONE).select(f.index(FINISHED), IDLE));
            f.when(outcome.ne(abi::DONE), || self.keep_message(instance));
            Some(outcome)
        });
        self.export("step", |f| {
            let [instance, budget] = f.parameters();
            let budget = budget.below(i32::MAX).select(budget, i32::MAX);
            Some(f.call(advance, &[instance, budget.to(Type::I32)]))
        });
        self.export("run", |f| {
            let arguments @ [instance, _, _] = f.parameters();
            let outcome = f.call(start, &arguments);
            f.return_if(outcome.ne(abi::DONE), Some(outcome));
            Some(f.call(advance, &[instance, outcome.like(abi::UNLIMITED)]))
        });
        self.export(PROFILE_STEP, |f| {
            let (instance, [position]) = (instance_parameter(f), f.parameters());
            position.store(0, self.ask(instance, "position", &[], Type::I32).to(Type::Index));
            Some(f.call(advance, &[instance.0, f.constant(Type::I32, abi::ONE_STEP)]))
        });
    }

    /// Steps, and serves the calls to the application on the way. With a budget, it pauses after each.
    fn step_with_host<'e>(&self, instance: Record<'e>, budget: Val<'e>) -> Val<'e> {
        let f = budget.emitter();
        let outcome = f.var(status(f, abi::DONE));
        f.repeat(|| {
            outcome.set(self.ask(instance, "step", &[budget], Type::I32));
            f.when(outcome.get().ge(abi::SENT), || {
                let (call, is_waiting) =
                    (self.ask(instance, "call", &[], Type::Index), outcome.get().eq(abi::WAITING));
                let callback = is_waiting.select(instance.get(HOST_FINISH), instance.get(HOST_START));
                // A failure from here on ends the run.
                instance.set(STATE, IDLE);
                let message = "the model has host ops, so the instance's options need a host_finish";
                fail_if(instance, instance.get(HOST_FINISH).eq(0), HOST_FAILED, message);
                f.when(callback.ne(0), || {
                    let answer = callback.call(&[instance.get(HOST_CONTEXT), call], Type::I32);
                    fail_if(instance, answer.ne(0), HOST_FAILED, "the callback for a host op has failed");
                });
                self.succeed(instance, "resume", Record(call).get(Field(abi::CALL_RESULTS)));
                instance.set(STATE, RUNNING);
                outcome.set(abi::PAUSED);
            });
            outcome.get().eq(abi::PAUSED) & budget.eq(abi::UNLIMITED)
        });
        outcome.get()
    }

    fn export_state(&self, states: usize) {
        self.export("reset", |f| {
            let instance = instance_parameter(f);
            forget_run(instance);
            self.variant(instance.get(CPU), "reset").run(&[instance.get(INNER)]);
            Some(status(f, abi::DONE))
        });
        self.export("save_state", |f| {
            let (instance, [result]) = (instance_parameter(f), f.parameters());
            forget_run(instance);
            fail_if(instance, result.eq(0), INVALID_ARGUMENT, "the place for the state is null");
            result.store(0, f.index(0));
            self.variant(instance.get(CPU), "save").run(&[instance.get(INNER)]);
            self.succeed(instance, "step", status(f, abi::UNLIMITED));
            result.store(0, self.ask(instance, "saved", &[], Type::Index));
            Some(status(f, abi::DONE))
        });
        self.export("restore_state", |f| {
            let instance = self.begin(f, "restore", "state tensors", states);
            self.succeed(instance, "step", status(f, abi::UNLIMITED));
            Some(status(f, abi::DONE))
        });
    }

    /// Passes the parameters `(instance, tensors, count)` to an export that begins a run.
    fn begin<'e>(&self, f: &'e Emitter, export: &str, what: &str, wanted: usize) -> Record<'e> {
        let (instance, [tensors, count]) = (instance_parameter(f), f.parameters());
        forget_run(instance);
        fail_if(
            instance,
            count.ne(wanted),
            abi::INVALID_INPUT,
            &format!("the count of {what} must be {wanted}"),
        );
        fail_if(
            instance,
            tensors.eq(0) & count.ne(0),
            INVALID_ARGUMENT,
            &format!("the array of {what} is null"),
        );
        self.succeed(instance, export, tensors);
        instance
    }

    /// Calls an export, and leaves the function with its status unless that is `DONE`.
    fn succeed<'e>(&self, instance: Record<'e>, export: &str, argument: Val<'e>) {
        let (f, outcome) = (argument.emitter(), self.ask(instance, export, &[argument], Type::I32));
        f.when(outcome.ne(abi::DONE), || self.keep_message(instance));
        f.return_if(outcome.ne(abi::DONE), Some(outcome));
    }

    fn keep_message(&self, instance: Record<'_>) {
        instance.set(MESSAGE, self.ask(instance, "message", &[], Type::Index));
    }

    fn export_results(&self, outputs: usize) {
        self.export("output", |f| {
            let (instance, [index]) = (Record(f.parameter(Type::Index)), f.parameters());
            f.return_if(instance.is_null() | !index.below(outputs), Some(f.index(0)));
            f.return_if(instance.get(STATE).ne(FINISHED), Some(f.index(0)));
            let tensor_bytes = abi::TENSOR_WORDS * f.machine().index_bytes;
            Some(self.ask(instance, "outputs", &[], Type::Index) + index * tensor_bytes)
        });
        self.export("message", |f| {
            let instance = Record(f.parameter(Type::Index));
            f.return_if(instance.is_null(), Some(text(f, "the instance is null")));
            Some(instance.get(MESSAGE).ne(0).select(instance.get(MESSAGE), text(f, "")))
        });
    }
}
