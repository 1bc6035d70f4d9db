//! Runs a batch of programs in Bochs, which emulates AVX-512 on any processor. It needs GNU binutils, and in
//! `BOCHS` the whole path of what `.ci/build-bochs` builds.

use std::cell::RefCell;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use tensmith_codegen::x86_64::Isa;
use tensmith_kernel::{Module, Type};
use tensmith_target::Machine;

use crate::compile;
use crate::host::PAGE;
use crate::machine_code::link::{export, link};
use crate::programs::{Outcome, Target, assert_same};

/// These three agree with `firmware.s`.
const ROM: u64 = 0xffff_0000;
const IMAGE: usize = 0x100_0000;
const LIBRARY: [&str; 4] = ["memmove", "memset", "aligned_alloc", "free"];

struct Case {
    module: Module,
    buffer: Vec<u8>,
    expected: Outcome,
}

pub struct Bochs {
    isa: Isa,
    cases: RefCell<Vec<Case>>,
}

impl Target for Bochs {
    fn machine(&self) -> Machine {
        self.isa.machine()
    }

    fn has(&self, ty: Type) -> bool {
        crate::has(self.isa, ty)
    }

    fn expect(&self, module: &Module, buffer: &[u8], expected: &Outcome) {
        self.cases.borrow_mut().push(Case {
            module: module.clone(),
            buffer: buffer.into(),
            expected: expected.clone(),
        });
    }
}

impl Bochs {
    pub fn new(isa: Isa) -> Self {
        Self { isa, cases: RefCell::default() }
    }

    pub fn finish(self) {
        let (outcomes, log) = self.run();
        let cases = self.cases.into_inner();
        for (case, outcome) in cases.iter().zip(&outcomes) {
            assert_same(&format!("{:?} in Bochs", self.isa), &case.module, &case.expected, outcome);
        }
        if let Some(case) = cases.get(outcomes.len()) {
            panic!("Bochs stopped in this program:\n{}\n{log}", case.module);
        }
        println!("{} programs ran for {:?}", cases.len(), self.isa);
    }

    /// The outcomes of the programs that finished, each as far as its first wrong byte, and the end of the log.
    fn run(&self) -> (Vec<Outcome>, String) {
        let folder = tempfile::tempdir().unwrap();
        let (folder, cases) = (folder.path(), self.cases.borrow());
        // The oldest processor with the instruction set, which refuses what came later.
        let model = match self.isa {
            Isa::Baseline | Isa::Avx2 | Isa::Avx512 => "corei7_skylake_x",
            Isa::AvxVnni => "arrow_lake",
            Isa::Avx512Vnni => "corei7_icelake_u",
            Isa::Avx512Bf16 => "sapphire_rapids",
        };
        let settings = format!(
            "cpu: model={model}, reset_on_triple_fault=0, ips=2000000000\n\
             memory: guest=2048, host=2048\n\
             romimage: file=firmware\n\
             vgaromimage: file=blank\n\
             optramimage1: file=image, address={IMAGE:#x}\n\
             display_library: nogui\n\
             port_e9_hack: enabled=1\n\
             panic: action=fatal\n"
        );
        fs::write(folder.join("settings"), settings).unwrap();
        fs::write(folder.join("blank"), [0; 512]).unwrap();
        fs::write(folder.join("image"), self.image(&cases)).unwrap();
        assemble_firmware(folder);

        let bochs = std::env::var_os("BOCHS").expect("BOCHS names the emulator");
        let output = Command::new(bochs)
            .args(["-q", "-f", "settings"])
            .current_dir(folder)
            .stdin(Stdio::null())
            .output();
        let output = output.expect("Bochs runs");
        let (mut outcomes, mut difference) = (Vec::new(), None);
        for line in String::from_utf8_lossy(&output.stdout).lines() {
            let number = |mark| u64::from_str_radix(line.strip_prefix(mark)?, 16).ok();
            difference = difference.or(number('@'));
            if let Some(result) = number('=') {
                let mut buffer = cases[outcomes.len()].expected.1.clone();
                if let Some(difference) = difference.take() {
                    buffer[difference as usize >> 8] = difference as u8;
                }
                outcomes.push((result, buffer));
            }
        }
        let log = &output.stderr[output.stderr.len().saturating_sub(4000)..];
        (outcomes, String::from_utf8_lossy(log).into())
    }

    fn image(&self, cases: &[Case]) -> Vec<u8> {
        let mut words = vec![0; 2 + 4 * cases.len()];
        let mut image = vec![0; 8 * words.len()];
        // Each part ends where a page does, and a page is left out after it.
        let mut place = |bytes: &[u8]| {
            let start =
                (image.len().next_multiple_of(PAGE) + bytes.len()).next_multiple_of(PAGE) - bytes.len();
            image.resize(start, 0);
            image.extend(bytes);
            image.extend([0; PAGE]);
            IMAGE + start
        };
        for (case, record) in cases.iter().zip(words[1..].chunks_exact_mut(4)) {
            let object = compile(&case.module, self.isa);
            let mut code = link(&object, |name| {
                ROM + 64 * LIBRARY.iter().position(|&known| known == name).unwrap() as u64
            });
            code.resize(code.len().next_multiple_of(PAGE), 0);
            let entry = place(&code) + export(&object, "run");
            record.copy_from_slice(&[entry, place(&case.buffer), case.buffer.len(), place(&case.expected.1)]);
        }
        words[0] = IMAGE + image.len();
        image.splice(..8 * words.len(), words.into_iter().flat_map(usize::to_le_bytes));
        image
    }
}

fn assemble_firmware(folder: &Path) {
    fs::write(folder.join("firmware.s"), include_str!("firmware.s")).unwrap();
    for command in
        [["as", "-o", "firmware.o", "firmware.s"], ["objcopy", "-Obinary", "firmware.o", "firmware"]]
    {
        assert!(Command::new(command[0]).args(&command[1..]).current_dir(folder).status().unwrap().success());
    }
}
