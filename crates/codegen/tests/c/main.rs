//! The C back end against the kernel IR's interpreter, built by `CC` and `CFLAGS` and run by `TENSMITH_RUNNER`.
#![cfg(unix)]

#[path = "../programs/mod.rs"]
mod programs;

use std::cell::RefCell;
use std::fs;
use std::process::Command;

use tensmith_codegen::c;
use tensmith_kernel::Module;
use tensmith_target::Machine;

use programs::{Outcome, Target, assert_same, with_all_programs};

/// Builds and runs code that comes after the support, and returns what it writes.
fn run(code: &str, input: &[u8]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let (harness, support) = (include_str!("harness.c"), c::SUPPORT.join("\n"));
    let source = harness.replace("/* $code */", &[c::BEGIN, &support, code, c::END].join("\n"));
    fs::write(folder.path().join("test.c"), source).unwrap();
    fs::write(folder.path().join("input"), input).unwrap();
    let script = "${CC:-cc} $CFLAGS test.c -o test -lm && $TENSMITH_RUNNER ./test <input";
    let output = Command::new("sh").args(["-c", script]).current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// The machine that the support chooses, with whether its products are really fused.
fn probe() -> Machine {
    let choices =
        c::MACHINES.iter().enumerate().map(|(number, (_, it))| format!("{} ? {number} : ", c::condition(it)));
    let code = format!(
        "static volatile float nearly = 1 + 0x1p-23f;
        static uint64_t run(size_t number, uintptr_t buffer) {{
          const ts_vf a = ts_splat_vf(nearly);
          ts_store_u8_i32(buffer, ts_extract_vf(ts_mul_add_vf(a, a, ts_splat_vf(-1 - 0x1p-22f)), 0) != 0);
          return {}number + 99;
        }}",
        String::from_iter(choices)
    );
    let answer = run(&code, &[&1u64.to_le_bytes()[..], &[0]].concat());
    Machine { fused_multiply_add: answer[8] != 0, ..c::MACHINES[usize::from(answer[0])].1 }
}

/// It gathers programs, so that one run of the compiler builds them all.
struct Batch {
    machine: Machine,
    programs: RefCell<Vec<(Module, Vec<u8>, Outcome)>>,
}

impl Target for Batch {
    fn machine(&self) -> Machine {
        self.machine
    }

    fn expect(&self, module: &Module, buffer: &[u8], expected: &Outcome) {
        self.programs.borrow_mut().push((module.clone(), buffer.into(), expected.clone()));
    }
}

impl Batch {
    fn finish(self) {
        let programs = self.programs.into_inner();
        let (mut code, mut cases, mut input) = (String::new(), String::new(), Vec::new());
        for (number, (module, buffer, _)) in programs.iter().enumerate() {
            let exports = vec![(format!("run{number}"), module.exports[0].1)];
            code += &c::emit(&Module { exports, ..module.clone() }, &format!("p{number}")).unwrap();
            cases += &format!("case {number}: return ts_run{number}(0, buffer);\n");
            input.extend((buffer.len() as u64).to_le_bytes().iter().chain(buffer));
        }
        code += &format!(
            "static uint64_t run(size_t number, uintptr_t buffer) {{ switch (number) {{\n{cases}}} return 1; }}"
        );
        let output = run(&code, &input);
        let mut rest = &output[..];
        for (module, buffer, expected) in &programs {
            let (result, after) = rest.split_first_chunk().unwrap();
            assert_same("C", module, expected, &(u64::from_le_bytes(*result), after[..buffer.len()].into()));
            rest = &after[buffer.len()..];
        }
    }
}

macro_rules! tests {
    ($($group:ident::$name:ident),+) => {
        #[test]
        #[ignore = "needs a C compiler: see .ci/emulate"]
        fn programs() {
            let batch = Batch { machine: probe(), programs: RefCell::default() };
            $(programs::$group::$name(&batch);)+
            batch.finish();
        }
    };
}
with_all_programs!(tests);
