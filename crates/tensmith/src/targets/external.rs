//! Runs a package with a C API in a process of its own, which the user's C compiler builds.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use tensmith_ir::Tensor;
use tensmith_package::native::{host_os, loader};
use tensmith_package::runner::{Process, Toolchain, code_file};
use tensmith_package::{Manifest, Target};

use super::{Execution, Repeat, StepTime};
use crate::failure::{Failure, Result};
use crate::steps::{Step, StepTables};

/// Whether a package has a C API but no code that can run in this process. For x86-64, or for another system, that
/// is taken for a mistake, unless an emulator is named.
pub fn is_needed(manifest: &Manifest) -> bool {
    let (here, is_x86) = (loader::cpus(), matches!(manifest.target, Target::Native | Target::X86_64));
    let is_for_another_system =
        manifest.target.is_native() && manifest.library.as_ref().map(|it| it.os) != host_os();
    manifest.library.as_ref().is_some_and(|library| !library.cpus.iter().any(|cpu| here.contains(cpu)))
        && (!is_x86 && !is_for_another_system || Toolchain::from_environment().has_runner())
}

pub struct Session {
    process: Process,
    engine: String,
    /// A package runs without them.
    steps: Option<Vec<Step>>,
}

impl Session {
    pub fn open(folder: &Path, manifest: &Manifest, Execution { threads, cpu }: Execution) -> Result<Self> {
        let toolchain = Toolchain::from_environment();
        toolchain.check(manifest)?;
        let work = tempfile::tempdir().map_err(Failure::io("make a folder in", &std::env::temp_dir()))?;
        let code = Vec::from_iter(code_file(manifest).map(|file| folder.join(file)));
        let process = toolchain.link(&[(folder, manifest)], &code, work.path())?.start(0, threads, cpu)?;
        let (variant, plural) = (process.variant(), if threads == 1 { "" } else { "s" });
        let engine = format!("{variant} code on {threads} thread{plural}, {}", toolchain.describe());
        Ok(Self { engine, steps: StepTables::read(folder, variant), process })
    }

    /// What each of the calls gives.
    fn repeat<T>(
        &mut self,
        inputs: &[Tensor],
        repeat: Repeat,
        call: impl Fn(&mut Process) -> tensmith_ir::Result<T>,
    ) -> Result<Vec<T>> {
        self.process.set_inputs(inputs)?;
        let (began, mut results) = (Instant::now(), Vec::new());
        while results.len() < repeat.at_least || began.elapsed() < repeat.duration {
            self.process.rewind()?;
            results.push(call(&mut self.process)?);
        }
        Ok(results)
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

impl super::Session for Session {
    fn engine(&self) -> &str {
        &self.engine
    }

    fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.process.set_inputs(inputs)?;
        self.process.run(0)?;
        Ok(self.process.outputs()?)
    }

    fn restore(&mut self, state: Vec<Tensor>) -> Result<()> {
        self.process.set_state(&state)?;
        Ok(self.process.rewind()?)
    }

    /// The other process reads the clock, so the time has no part of the conversation in it.
    fn time(&mut self, inputs: &[Tensor], repeat: Repeat) -> Result<Vec<f64>> {
        self.repeat(inputs, repeat, |process| process.run(0).map(milliseconds))
    }

    fn profile(&mut self, inputs: &[Tensor], repeat: Repeat) -> Result<Vec<StepTime>> {
        let steps = self.steps.clone().ok_or_else(StepTables::missing)?;
        let runs = self.repeat(inputs, repeat, |process| {
            let mut totals: BTreeMap<usize, (Duration, u64)> = BTreeMap::new();
            for (position, time) in process.profile()? {
                let (total, visits) = totals.entry(position).or_default();
                (*total, *visits) = (*total + time, *visits + 1);
            }
            Ok(totals)
        })?;
        let median = |(position, step): (usize, Step)| {
            let mut samples: Vec<_> = runs.iter().filter_map(|run| run.get(&position)).collect();
            samples.sort();
            let &&(time, visits) = samples.get(samples.len() / 2)?;
            Some(StepTime { step, milliseconds: milliseconds(time), visits })
        };
        Ok(steps.into_iter().enumerate().filter_map(median).collect())
    }
}
