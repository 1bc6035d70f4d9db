//! Runs code in this process, on memory that lies between guard pages.
#![expect(unsafe_code, reason = "it maps memory and calls generated code")]

use std::ffi::CString;

use tensmith_codegen::Object;
use tensmith_codegen::x86_64::Isa;
use tensmith_kernel::{Module, Type};
use tensmith_target::Machine;

use crate::compile;
use crate::machine_code::link::{export, link};
use crate::programs::{Outcome, Target, assert_same};

pub const PAGE: usize = 4096;

/// Whole pages, with one that cannot be touched on either side.
pub struct Pages {
    start: *mut u8,
    bytes: usize,
}

impl Pages {
    pub fn new(bytes: usize) -> Self {
        let (bytes, flags) = (bytes.next_multiple_of(PAGE), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping affects no other memory.
        let mapping =
            unsafe { libc::mmap(std::ptr::null_mut(), bytes + 2 * PAGE, libc::PROT_NONE, flags, -1, 0) };
        assert_ne!(mapping, libc::MAP_FAILED);
        let pages = Self { start: mapping.cast::<u8>().wrapping_add(PAGE), bytes };
        pages.protect(libc::PROT_READ | libc::PROT_WRITE);
        pages
    }

    fn protect(&self, protection: i32) {
        // SAFETY: the range is within this mapping.
        assert_eq!(unsafe { libc::mprotect(self.start.cast(), self.bytes, protection) }, 0);
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the pages are mapped as long as `self` is borrowed, and only those of code are ever read-only.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.bytes) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and nothing borrows it.
        unsafe { libc::munmap(self.start.wrapping_sub(PAGE).cast(), self.bytes + 2 * PAGE) };
    }
}

pub struct Code {
    object: Object,
    pages: Pages,
}

impl Code {
    pub fn new(object: Object, resolve: impl Fn(&str) -> u64) -> Self {
        let image = link(&object, resolve);
        let mut pages = Pages::new(image.len());
        pages.bytes()[..image.len()].copy_from_slice(&image);
        pages.protect(libc::PROT_READ | libc::PROT_EXEC);
        Self { object, pages }
    }

    pub fn export(&self, name: &str) -> *const u8 {
        self.pages.start.wrapping_add(export(&self.object, name))
    }

    /// Calls an export that takes up to ten words. A fault in it ends the process.
    pub fn call(&self, name: &str, arguments: &[usize]) -> usize {
        type Function =
            extern "C" fn(usize, usize, usize, usize, usize, usize, usize, usize, usize, usize) -> usize;
        let [a, b, c, d, e, f, g, h, i, j] = std::array::from_fn(|n| arguments.get(n).copied().unwrap_or(0));
        // SAFETY: an export follows the C convention, under which it ignores further arguments. That it stays within
        // the memory that it is given is what is being tested.
        let function: Function = unsafe { std::mem::transmute(self.export(name)) };
        function(a, b, c, d, e, f, g, h, i, j)
    }
}

pub struct Host(pub Isa);

impl Host {
    /// The instruction sets that this processor has. It must have AVX2.
    pub fn all() -> impl Iterator<Item = Self> {
        assert!(is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"), "these tests need AVX2");
        let avx512 = is_x86_feature_detected!("avx512dq") && is_x86_feature_detected!("avx512vl");
        let bf16 = is_x86_feature_detected!("avx512bf16");
        let all = [
            (Isa::Baseline, true),
            (Isa::Avx2, true),
            (Isa::AvxVnni, is_x86_feature_detected!("avxvnni")),
            (Isa::Avx512, avx512),
            (Isa::Avx512Vnni, is_x86_feature_detected!("avx512vnni")),
            (Isa::Avx512Bf16, bf16),
        ];
        all.into_iter().filter(|choice| choice.1).map(|choice| Self(choice.0))
    }

    pub fn load(&self, module: &Module) -> Code {
        Code::new(compile(module, self.0), |name| {
            let name = CString::new(name).unwrap();
            // SAFETY: the name ends with a zero, and outlives the call.
            unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) as u64 }
        })
    }
}

impl Target for Host {
    fn machine(&self) -> Machine {
        self.0.machine()
    }

    fn has(&self, ty: Type) -> bool {
        crate::has(self.0, ty)
    }

    fn expect(&self, module: &Module, buffer: &[u8], expected: &Outcome) {
        let mut pages = Pages::new(buffer.len());
        let start = pages.bytes - buffer.len();
        let memory = &mut pages.bytes()[start..];
        memory.copy_from_slice(buffer);
        let result = self.load(module).call("run", &[memory.as_mut_ptr() as usize]);
        assert_same(&format!("{:?}", self.0), module, expected, &(result as u64, memory.to_vec()));
    }
}
