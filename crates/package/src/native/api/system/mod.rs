//! All that the C API asks of the operating system, besides memory.

mod portable;
mod posix;
mod windows;

use tensmith_kernel::{Emitter, Type, Val};

pub use portable::Portable;

use crate::native::Os;

pub fn of(os: Os) -> &'static dyn System {
    match os {
        Os::Linux => &posix::LINUX,
        Os::Macos => &posix::MACOS,
        Os::Windows => &windows::Windows,
    }
}

/// A file in memory, read-only.
#[derive(Clone, Copy)]
pub struct Mapping<'e> {
    pub address: Val<'e>,
    pub bytes: Val<'e>,
}

/// What can be done to a monitor: a mutex and a condition variable, in [`MONITOR_BYTES`] that start as zeros.
#[derive(Clone, Copy)]
pub enum Action {
    Create,
    Destroy,
    Lock,
    Unlock,
    /// With the lock held. It may return without having been woken.
    Wait,
    WakeAll,
}

pub const MONITOR_BYTES: usize = 128;

pub trait System {
    /// After a failure the address is null, and then `bytes` is 0 only if the file is empty.
    fn map_file<'e>(&self, path: Val<'e>) -> Mapping<'e>;

    /// Gives up the pages that have been read so far. They come back from the file's cache when they are needed.
    fn forget(&self, file: Mapping<'_>);

    fn unmap(&self, file: Mapping<'_>);

    /// Starts `body(argument)`, and keeps the thread in the word at `handle`. Returns whether it could.
    fn start_thread<'e>(&self, handle: Val<'e>, body: Val<'e>, argument: Val<'e>) -> Val<'e>;

    fn join_thread(&self, thread: Val<'_>);

    fn yield_processor(&self, f: &Emitter);

    fn monitor(&self, action: Action, monitor: Val<'_>);
}

fn int(f: &Emitter, value: i32) -> Val<'_> {
    f.constant(Type::I32, value)
}

/// Calls a function that has an argument at least, and drops its result.
fn run(function: &str, arguments: &[Val<'_>]) {
    arguments[0].emitter().symbol(function).run(arguments);
}
