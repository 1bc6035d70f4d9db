//! Loaded weights: checked, with the derived ones prepared, and with a variant chosen. Only their count of
//! users ever changes.

use tensmith_kernel::{FunctionId, Type, Val, abi};

use super::record::{self, Field, Record};
use super::system::Mapping;
use super::{Api, INVALID_ARGUMENT, UNREADABLE_WEIGHTS, UNSUPPORTED_CPU, leave_if};
use crate::native::link::EMBEDDED_WEIGHTS;

/// The caller, until it unloads them, and each instance.
pub const USERS: Field = Field(0);
pub const CPU: Field = Field(1);
pub const DATA: Field = Field(2);
const BYTES: Field = Field(3);
pub const DERIVED: Field = Field(4);
/// Not 0 if the data is a file's mapping.
const IS_MAPPED: Field = Field(5);
/// An aligned copy of the caller's bytes, or null.
const COPY: Field = Field(6);
const WORDS: usize = 7;

fn mapping(weights: Record<'_>) -> Mapping<'_> {
    Mapping { address: weights.get(DATA), bytes: weights.get(BYTES) }
}

impl Api<'_> {
    /// Returns the function that unloads them.
    pub fn export_weights(&self, embedded_bytes: Option<u64>) -> FunctionId {
        let unload = self.export("unload", |f| {
            let weights = Record(f.parameter(Type::Index));
            f.return_if(weights.is_null(), None);
            f.return_if(weights.address(USERS).atomic_add(-1).ne(1), None);
            f.when(weights.get(IS_MAPPED).ne(0), || self.system.unmap(mapping(weights)));
            [weights.get(COPY), weights.get(DERIVED), weights.0].into_iter().for_each(record::release);
            None
        });
        let load_bytes = self.export_load_bytes(unload);
        self.export("load", |f| {
            let [path, options, result] = f.parameters();
            f.when(path.eq(0), || {
                let (data, bytes) =
                    embedded_bytes.map_or((path, 0), |bytes| (f.symbol(EMBEDDED_WEIGHTS), bytes as i64));
                f.return_if(
                    f.boolean(true),
                    Some(f.call(load_bytes, &[data, f.index(bytes), options, result])),
                );
            });
            leave_if(result.eq(0), INVALID_ARGUMENT);
            result.store(0, f.index(0));
            let file = self.system.map_file(path);
            leave_if(file.bytes.eq(0), abi::FOREIGN_WEIGHTS);
            leave_if(file.address.eq(0), UNREADABLE_WEIGHTS);
            let outcome = f.call(load_bytes, &[file.address, file.bytes, options, result]);
            let adopt = || {
                Record(result.load(Type::Index, 0)).set(IS_MAPPED, 1);
                // What the derived weights were made from is not read again.
                self.system.forget(file);
            };
            f.if_else(outcome.eq(abi::DONE), adopt, || self.system.unmap(file));
            Some(outcome)
        });
        self.export("cpu", |f| {
            let weights = Record(f.parameter(Type::Index));
            f.return_if(weights.is_null(), Some(weights.0));
            Some(weights.get(CPU))
        });
        unload
    }

    fn export_load_bytes(&self, unload: FunctionId) -> FunctionId {
        let prepare = self.prepare();
        self.export("load_bytes", |f| {
            let [data, bytes, options, result] = f.parameters();
            leave_if(result.eq(0), INVALID_ARGUMENT);
            result.store(0, f.index(0));
            leave_if(data.eq(0), INVALID_ARGUMENT);
            let [wanted] = record::options(options);
            let cpu = self.choose(wanted);
            leave_if(cpu.eq(0), UNSUPPORTED_CPU);
            let checked = self.variant(cpu, "check_weights").call(&[data, bytes], Type::I32);
            f.return_if(checked.ne(abi::DONE), Some(checked));

            let weights = Record::allocate(f, WORDS);
            leave_if(weights.is_null(), abi::OUT_OF_MEMORY);
            [(USERS, f.index(1)), (CPU, cpu), (DATA, data), (BYTES, bytes)]
                .into_iter()
                .for_each(|(field, value)| weights.set(field, value));
            let outcome = f.call(prepare, &[weights.0]);
            f.if_else(outcome.eq(abi::DONE), || result.store(0, weights.0), || f.run(unload, &[weights.0]));
            Some(outcome)
        })
    }

    /// The code of the best variant that can run and that is `wanted`, as all are for 0. Failing that, 0.
    fn choose<'e>(&self, wanted: Val<'e>) -> Val<'e> {
        let f = wanted.emitter();
        let candidates = self.variants.iter().zip((self.supports)(f));
        candidates.fold(f.index(0), |lower, (&(_, code), can_run)| {
            (can_run & (wanted.eq(0) | wanted.eq(code))).select(f.index(code), lower)
        })
    }

    /// `(weights) -> status` aligns the data, and fills the derived weights.
    fn prepare(&self) -> FunctionId {
        self.module.function("prepare", |f| {
            let weights = Record(f.parameter(Type::Index));
            let variant = |export| self.variant(weights.get(CPU), export);
            f.when((weights.get(DATA) & (abi::ALIGNMENT - 1)).ne(0), || {
                let copy = record::allocate(weights.get(BYTES));
                leave_if(copy.eq(0), abi::OUT_OF_MEMORY);
                f.copy(copy, weights.get(DATA), weights.get(BYTES));
                weights.set(COPY, copy);
                weights.set(DATA, copy);
            });
            let derived_bytes = variant("derived_bytes").call(&[], Type::Index);
            leave_if(derived_bytes.eq(0), abi::DONE);
            weights.set(DERIVED, record::allocate(derived_bytes));
            leave_if(weights.get(DERIVED).eq(0), abi::OUT_OF_MEMORY);
            let instance = variant("create").call(&[weights.get(DATA), weights.get(DERIVED)], Type::Index);
            leave_if(instance.eq(0), abi::OUT_OF_MEMORY);
            variant("prepare").run(&[instance]);
            let outcome = variant("step").call(&[instance, f.constant(Type::I32, abi::UNLIMITED)], Type::I32);
            variant("destroy").run(&[instance]);
            Some(outcome)
        })
    }
}
