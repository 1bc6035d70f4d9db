//! Linux and macOS.

use tensmith_kernel::{Emitter, Type, Val};

use super::{Action, MONITOR_BYTES, Mapping, System, int, run};

const SEEK_END: i32 = 2;
const PROT_READ: i32 = 1;
const MAP_PRIVATE: i32 = 2;
const MADV_DONTNEED: i32 = 4;

/// The constants that differ.
pub struct Posix {
    o_nonblock: i32,
    o_cloexec: i32,
}

pub const LINUX: Posix = Posix { o_nonblock: 0o4000, o_cloexec: 0o2_000_000 };
pub const MACOS: Posix = Posix { o_nonblock: 0x4, o_cloexec: 0x100_0000 };

impl System for Posix {
    fn map_file<'e>(&self, path: Val<'e>) -> Mapping<'e> {
        let f = path.emitter();
        let (address, bytes) = (f.var(f.index(0)), f.var(f.index(-1)));
        // Opening a pipe must not wait for a writer.
        let file = f.symbol("open").call(&[path, int(f, self.o_nonblock | self.o_cloexec)], Type::I32);
        f.when(file.ge(0), || {
            bytes.set(f.symbol("lseek").call(&[file, f.index(0), int(f, SEEK_END)], Type::Index));
            f.when(bytes.get().gt(0), || {
                let arguments =
                    [f.index(0), bytes.get(), int(f, PROT_READ), int(f, MAP_PRIVATE), file, f.index(0)];
                let mapped = f.symbol("mmap").call(&arguments, Type::Index);
                address.set(mapped.ne(-1).select(mapped, 0));
            });
            run("close", &[file]);
        });
        Mapping { address: address.get(), bytes: bytes.get() }
    }

    fn forget(&self, Mapping { address, bytes }: Mapping<'_>) {
        address.emitter().symbol("madvise").run(&[address, bytes, int(address.emitter(), MADV_DONTNEED)]);
    }

    fn unmap(&self, file: Mapping<'_>) {
        run("munmap", &[file.address, file.bytes]);
    }

    fn start_thread<'e>(&self, handle: Val<'e>, body: Val<'e>, argument: Val<'e>) -> Val<'e> {
        let f = handle.emitter();
        f.symbol("pthread_create").call(&[handle, f.index(0), body, argument], Type::I32).eq(0)
    }

    fn join_thread(&self, thread: Val<'_>) {
        run("pthread_join", &[thread, thread.like(0)]);
    }

    fn yield_processor(&self, f: &Emitter) {
        f.symbol("sched_yield").run(&[]);
    }

    /// The largest mutex is that of macOS, with 64 bytes.
    fn monitor(&self, action: Action, mutex: Val<'_>) {
        let condition = || mutex + MONITOR_BYTES / 2;
        match action {
            Action::Create => {
                run("pthread_mutex_init", &[mutex, mutex.like(0)]);
                run("pthread_cond_init", &[condition(), mutex.like(0)]);
            }
            Action::Destroy => {
                run("pthread_cond_destroy", &[condition()]);
                run("pthread_mutex_destroy", &[mutex]);
            }
            Action::Lock => run("pthread_mutex_lock", &[mutex]),
            Action::Unlock => run("pthread_mutex_unlock", &[mutex]),
            Action::Wait => run("pthread_cond_wait", &[condition(), mutex]),
            Action::WakeAll => run("pthread_cond_broadcast", &[condition()]),
        }
    }
}
