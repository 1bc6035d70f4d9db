//! Windows 8 and later, through `kernel32`.

use tensmith_kernel::{Emitter, Type, Val};

use super::{Action, MONITOR_BYTES, Mapping, System, int, run};
use crate::native::api::record;

const CP_UTF8: i32 = 65001;
const MB_ERR_INVALID_CHARS: i32 = 8;
const GENERIC_READ: i32 = i32::MIN;
/// `FILE_SHARE_READ` and `FILE_SHARE_DELETE`: others may read the file and rename it, but not write to it.
const SHARING: i32 = 1 | 4;
const OPEN_EXISTING: i32 = 3;
const INVALID_HANDLE_VALUE: i32 = -1;
const PAGE_READONLY: i32 = 2;
const FILE_MAP_READ: i32 = 4;
const INFINITE: i32 = -1;

/// The most units of UTF-16 in a path, with its zero.
const LONGEST_PATH: i32 = 1 << 15;

pub struct Windows;

/// `buffer` has room for the path in UTF-16.
fn open<'e>(path: Val<'e>, buffer: Val<'e>) -> Val<'e> {
    let f = path.emitter();
    let [encoding, strictly, to_its_zero, room] =
        [CP_UTF8, MB_ERR_INVALID_CHARS, -1, LONGEST_PATH].map(|it| int(f, it));
    let length = f
        .symbol("MultiByteToWideChar")
        .call(&[encoding, strictly, path, to_its_zero, buffer, room], Type::I32);
    let file = f.var(f.index(INVALID_HANDLE_VALUE));
    f.when(length.gt(0), || {
        let arguments = [buffer, int(f, GENERIC_READ), int(f, SHARING), int(f, OPEN_EXISTING), f.index(0)];
        file.set(f.symbol("CreateFile2").call(&arguments, Type::Index));
    });
    file.get()
}

/// A view keeps its file open by itself.
fn view(file: Val<'_>) -> Val<'_> {
    let (f, null) = (file.emitter(), file.like(0));
    let arguments = [file, null, int(f, PAGE_READONLY), int(f, 0), int(f, 0), null];
    let (section, address) = (f.symbol("CreateFileMappingW").call(&arguments, Type::Index), f.var(null));
    f.when(section.ne(0), || {
        let arguments = [section, int(f, FILE_MAP_READ), int(f, 0), int(f, 0), null];
        address.set(f.symbol("MapViewOfFile").call(&arguments, Type::Index));
        run("CloseHandle", &[section]);
    });
    address.get()
}

impl System for Windows {
    fn map_file<'e>(&self, path: Val<'e>) -> Mapping<'e> {
        let f = path.emitter();
        let (address, bytes) = (f.var(f.index(0)), f.var(f.index(-1)));
        let buffer = record::allocate(f.index(2 * LONGEST_PATH));
        f.when(buffer.ne(0), || {
            let file = open(path, buffer);
            f.when(file.ne(INVALID_HANDLE_VALUE), || {
                let has_size = f.symbol("GetFileSizeEx").call(&[file, buffer], Type::I32).ne(0);
                f.when(has_size, || bytes.set(buffer.load(Type::Index, 0)));
                f.when(bytes.get().gt(0), || address.set(view(file)));
                run("CloseHandle", &[file]);
            });
            record::release(buffer);
        });
        Mapping { address: address.get(), bytes: bytes.get() }
    }

    /// Pages that are unlocked without having been locked leave the working set.
    fn forget(&self, file: Mapping<'_>) {
        run("VirtualUnlock", &[file.address, file.bytes]);
    }

    fn unmap(&self, file: Mapping<'_>) {
        run("UnmapViewOfFile", &[file.address]);
    }

    fn start_thread<'e>(&self, handle: Val<'e>, body: Val<'e>, argument: Val<'e>) -> Val<'e> {
        let (f, null) = (handle.emitter(), handle.like(0));
        let thread =
            f.symbol("CreateThread").call(&[null, null, body, argument, int(f, 0), null], Type::Index);
        handle.store(0, thread);
        thread.ne(0)
    }

    fn join_thread(&self, thread: Val<'_>) {
        run("WaitForSingleObject", &[thread, int(thread.emitter(), INFINITE)]);
        run("CloseHandle", &[thread]);
    }

    fn yield_processor(&self, f: &Emitter) {
        f.symbol("SwitchToThread").run(&[]);
    }

    fn monitor(&self, action: Action, lock: Val<'_>) {
        let (f, condition) = (lock.emitter(), lock + MONITOR_BYTES / 2);
        match action {
            // Both start as zeros, and own nothing.
            Action::Create | Action::Destroy => {}
            Action::Lock => run("AcquireSRWLockExclusive", &[lock]),
            Action::Unlock => run("ReleaseSRWLockExclusive", &[lock]),
            Action::Wait => run("SleepConditionVariableSRW", &[condition, lock, int(f, INFINITE), int(f, 0)]),
            Action::WakeAll => run("WakeAllConditionVariable", &[condition]),
        }
    }
}
