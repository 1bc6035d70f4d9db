//! Linux and macOS.

#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;
use std::{io, slice};

use nix::sys::signal::{SigSet, SigmaskHow};

use super::Permission;

/// While this lives, signals are not delivered to the thread that made it. They wait, if no other thread takes them.
pub struct Signals(nix::Result<SigSet>);

impl Signals {
    pub fn hold() -> Self {
        Self(SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK))
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        let _ = self.0.and_then(|earlier| earlier.thread_set_mask());
    }
}

/// The address of a function of the C library that generated code may call.
pub fn import(name: &str) -> Option<usize> {
    macro_rules! functions {
        ($($function:ident)+) => {
            match name {
                $(stringify!($function) => Some(libc::$function as *const () as usize),)+
                _ => None,
            }
        };
    }
    #[cfg(target_os = "linux")]
    if let Some(address) = functions!(getauxval) {
        return Some(address);
    }
    functions!(
        aligned_alloc free memmove memset open lseek close mmap munmap madvise sched_yield
        pthread_create pthread_join pthread_mutex_init pthread_mutex_destroy pthread_mutex_lock
        pthread_mutex_unlock pthread_cond_init pthread_cond_destroy pthread_cond_wait pthread_cond_broadcast
    )
}

/// Private pages, all of which can be read.
pub struct Pages {
    address: *mut u8,
    length: usize,
}

// SAFETY: the pages belong to this value, and are written only through `&mut self`.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Pages {
    /// Pages that `fill` has written, and that are then read-only.
    pub fn filled(length: usize, fill: impl FnOnce(&mut [u8]) -> io::Result<()>) -> io::Result<Self> {
        let mut pages = Self::map(length, libc::MAP_ANONYMOUS, -1)?;
        // SAFETY: the range is this mapping, and the advice changes no contents. Weights are read from end to
        // end in every run, so larger pages save misses in the TLB.
        #[cfg(target_os = "linux")]
        unsafe {
            libc::madvise(pages.address.cast(), length, libc::MADV_HUGEPAGE)
        };
        pages.edit(0..length, fill)?;
        Ok(pages)
    }

    /// The file must not be written to while they last.
    pub fn of_file(file: &File) -> io::Result<Self> {
        Self::map(file.metadata()?.len() as usize, 0, file.as_raw_fd())
    }

    fn map(length: usize, flags: i32, file: i32) -> io::Result<Self> {
        // SAFETY: a new mapping at an address of the system's choice disturbs nothing.
        let address =
            unsafe { libc::mmap(null_mut(), length, libc::PROT_READ, libc::MAP_PRIVATE | flags, file, 0) };
        if address == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { address: address.cast(), length })
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the mapping has this length, is readable, and lasts as long as `self`.
        unsafe { slice::from_raw_parts(self.address, self.length) }
    }

    /// Lets `edit` write to a range that starts on a page. Afterwards it is read-only.
    pub fn edit(
        &mut self,
        range: Range<usize>,
        edit: impl FnOnce(&mut [u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        self.protect(range.clone(), Permission::Write)?;
        // SAFETY: `protect` has checked the range and made it writable, and `self` is borrowed exclusively.
        edit(unsafe { slice::from_raw_parts_mut(self.address.add(range.start), range.len()) })?;
        self.protect(range, Permission::Read)
    }

    pub fn protect(&mut self, range: Range<usize>, permission: Permission) -> io::Result<()> {
        let part = self.bytes().get(range).ok_or(io::ErrorKind::InvalidData)?;
        #[cfg(all(target_os = "linux", target_arch = "aarch64"))]
        if let Permission::Execute = permission {
            show_to_instruction_cache(part);
        }
        let more = match permission {
            Permission::Read => 0,
            Permission::Write => libc::PROT_WRITE,
            Permission::Execute => libc::PROT_EXEC,
        };
        // SAFETY: the range is inside this mapping, and stays readable.
        let outcome =
            unsafe { libc::mprotect(part.as_ptr().cast_mut().cast(), part.len(), libc::PROT_READ | more) };
        if outcome == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and nothing borrows it any more.
        unsafe { libc::munmap(self.address.cast(), self.length) };
    }
}

/// On aarch64, instructions are not fetched from what the data cache holds.
#[cfg(all(target_os = "linux", target_arch = "aarch64"))]
fn show_to_instruction_cache(code: &[u8]) {
    use std::arch::asm;
    let geometry: usize;
    // SAFETY: Linux lets a process read this register, and maintain the caches for memory that it can read.
    unsafe {
        asm!("mrs {}, ctr_el0", out(reg) geometry);
        code.chunks(4 << (geometry >> 16 & 15)).for_each(|line| asm!("dc cvau, {}", in(reg) line.as_ptr()));
        asm!("dsb ish");
        code.chunks(4 << (geometry & 15)).for_each(|line| asm!("ic ivau, {}", in(reg) line.as_ptr()));
        asm!("dsb ish", "isb");
    }
}
