//! Any system, through functions that a package in C defines itself.

use tensmith_kernel::{Emitter, Type, Val};

use super::{Action, Mapping, System, run};

pub struct Portable;

impl System for Portable {
    fn map_file<'e>(&self, path: Val<'e>) -> Mapping<'e> {
        let f = path.emitter();
        let (address, bytes) = (f.var(f.index(0)), f.var(f.index(-1)));
        let file = f.symbol("open_file").call(&[path], Type::Index);
        f.when(file.ne(0), || {
            bytes.set(f.symbol("file_bytes").call(&[file], Type::Index));
            f.when(bytes.get().gt(0), || {
                address.set(f.symbol("map_file").call(&[file, bytes.get()], Type::Index))
            });
            run("close_file", &[file]);
        });
        Mapping { address: address.get(), bytes: bytes.get() }
    }

    fn forget(&self, file: Mapping<'_>) {
        run("forget_file", &[file.address, file.bytes]);
    }

    fn unmap(&self, file: Mapping<'_>) {
        run("unmap_file", &[file.address, file.bytes]);
    }

    fn start_thread<'e>(&self, handle: Val<'e>, body: Val<'e>, argument: Val<'e>) -> Val<'e> {
        handle.emitter().symbol("start_thread").call(&[handle, body, argument], Type::I32).eq(0)
    }

    fn join_thread(&self, thread: Val<'_>) {
        run("join_thread", &[thread]);
    }

    fn yield_processor(&self, f: &Emitter) {
        f.symbol("yield_processor").run(&[]);
    }

    fn monitor(&self, action: Action, monitor: Val<'_>) {
        let function = match action {
            Action::Create => "create_monitor",
            Action::Destroy => "destroy_monitor",
            Action::Lock => "lock_monitor",
            Action::Unlock => "unlock_monitor",
            Action::Wait => "wait_monitor",
            Action::WakeAll => "wake_monitor",
        };
        run(function, &[monitor]);
    }
}
