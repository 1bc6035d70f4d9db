//! Runs code in `server.c`, under qemu.

use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use tensmith_codegen::Os;
use tensmith_codegen::aarch64::{self, Isa};
use tensmith_kernel::Module;
use tensmith_target::Machine;

use crate::machine_code::link::{export, link};
use crate::programs::{Outcome, Target, assert_same};

/// As in `server.c`.
const LIBRARY: [&str; 5] = ["memmove", "memset", "aligned_alloc", "free", "qsort"];

static SERVER: LazyLock<PathBuf> = LazyLock::new(|| {
    let program = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("aarch64-server");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/aarch64/server.c");
    let status =
        Command::new("aarch64-linux-gnu-gcc").args(["-O", "-static", source, "-o"]).arg(&program).status();
    assert!(status.expect("the cross compiler runs").success());
    program
});

pub struct Emulator {
    isa: Isa,
    pub os: Os,
    server: RefCell<Child>,
    library: [[u8; 8]; LIBRARY.len()],
}

impl Emulator {
    /// On a processor that refuses what came after its instruction set.
    pub fn new(isa: Isa) -> Self {
        let model = if isa == Isa::Neon { "cortex-a53" } else { "neoverse-n1" };
        let mut command = Command::new("qemu-aarch64");
        command.args(["-cpu", model]).arg(&*SERVER).stdin(Stdio::piped()).stdout(Stdio::piped());
        let (mut server, mut library) = (command.spawn().expect("qemu runs"), [[0; 8]; LIBRARY.len()]);
        server.stdout.as_mut().unwrap().read_exact(library.as_flattened_mut()).unwrap();
        Self { isa, os: Os::Linux, server: server.into(), library }
    }

    fn run(&self, module: &Module, buffer: &[u8]) -> io::Result<Outcome> {
        let object = aarch64::emit(module, self.isa, self.os).map_err(io::Error::other)?;
        let code = link(&object, |name| {
            u64::from_le_bytes(self.library[LIBRARY.iter().position(|&known| known == name).unwrap()])
        });
        let [entry, code_bytes, bytes] =
            [export(&object, "run"), code.len(), buffer.len()].map(usize::to_le_bytes);
        let (mut server, mut result, mut left) = (self.server.borrow_mut(), [0; 8], buffer.to_vec());
        server
            .stdin
            .as_mut()
            .unwrap()
            .write_all(&[&entry[..], &code_bytes, &code, &bytes, buffer].concat())?;
        server.stdout.as_mut().unwrap().read_exact(&mut result)?;
        server.stdout.as_mut().unwrap().read_exact(&mut left)?;
        Ok((u64::from_le_bytes(result), left))
    }
}

impl Drop for Emulator {
    /// That closes its input first.
    fn drop(&mut self) {
        let _ = self.server.get_mut().wait();
    }
}

impl Target for Emulator {
    fn machine(&self) -> Machine {
        self.isa.machine()
    }

    fn expect(&self, module: &Module, buffer: &[u8], expected: &Outcome) {
        let outcome =
            self.run(module, buffer).unwrap_or_else(|error| panic!("{:?}: {error}\n{module}", self.isa));
        assert_same(&format!("{:?}", self.isa), module, expected, &outcome);
    }
}
