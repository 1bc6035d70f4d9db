//! The native targets: a library with one variant of the code or several. That for this host runs in this process.

use std::collections::BTreeMap;
use std::iter::successors;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use tensmith_codegen::uses_dot;
use tensmith_ir::{Graph, Tensor};
use tensmith_kernel::{Dot, Module};
use tensmith_package::native::loader::{self, Instance, Model, TensorView};
use tensmith_package::native::{self, Cpu, Os, Variant};
use tensmith_package::{Manifest, Package, Source, Target};
use tensmith_target::Machine;

use super::combinations::require;
use super::compiled::{Lowered, Variants};
use super::{Execution, Repeat, Settings, StepTime};
use crate::dump::Dump;
use crate::failure::{Failure, Result};
use crate::steps::{Step, StepTables};

/// Whether this host can run native code.
pub fn is_available() -> bool {
    !loader::cpus().is_empty()
}

impl Settings {
    /// Without one, code is for Linux. The target `native` takes none, and is for the host's.
    pub fn with_os(mut self, os: Option<Os>) -> Result<Self> {
        require("--os", os.is_some(), self.target, |target| {
            matches!(target, Target::X86_64 | Target::Aarch64)
        })?;
        self.library.os = os;
        Ok(self)
    }
}

/// The best processor of each vector width that the package is for.
fn best_cpus(settings: &Settings) -> Result<Vec<Cpu>> {
    let of_host = || settings.cpu.or(Cpu::of_host().pop()).filter(|_| native::host_os().is_some());
    match settings.target {
        Target::X86_64 => Ok(vec![Cpu::AvxVnni, Cpu::Avx512Bf16]),
        Target::Aarch64 => Ok(vec![Cpu::NeonDot]),
        _ => of_host().map(|best| vec![best]).ok_or_else(|| {
            Failure::refused(
                "the target native needs Linux, macOS or Windows, on aarch64 or on x86-64 with AVX2 and FMA",
            )
            .with_hint("compile for x86-64, aarch64, c or wasm")
        }),
    }
}

/// What the package falls back on where a processor lacks the last dot product of `cpu`. Every Mac on aarch64 has all.
fn fallback(cpu: Cpu, settings: &Settings) -> Option<Cpu> {
    let is_known =
        settings.target == Target::Native || (cpu, settings.library.os) == (Cpu::NeonDot, Some(Os::Macos));
    cpu.below().filter(|_| !is_known)
}

pub fn machines(settings: &Settings) -> Result<Vec<Machine>> {
    let cpus = best_cpus(settings)?
        .into_iter()
        .flat_map(|best| successors(Some(best), |&cpu| fallback(cpu, settings)));
    // For integers it is the same as the one below.
    let is_repeated = |cpu| cpu == Cpu::Avx512Bf16 && fallback(cpu, settings).is_some();
    Ok(cpus.filter(|&cpu| !is_repeated(cpu)).map(Cpu::machine).collect())
}

/// The lowest processor that has all the dot products of a module that was written for `cpu`.
fn lowest_for(module: &Module, cpu: Cpu) -> Cpu {
    let added = if cpu == Cpu::Avx512Bf16 { Dot::Bf16 } else { Dot::Bytes };
    cpu.below().filter(|_| !uses_dot(module, added)).map_or(cpu, |below| lowest_for(module, below))
}

/// In ascending order. A variant with dot products is made only if the model has a use for them, or if it was
/// asked for.
fn lower_each(variants: &mut Variants, settings: &Settings, dump: &mut Dump) -> Result<Vec<(Cpu, Lowered)>> {
    let mut all = Vec::new();
    for best in best_cpus(settings)? {
        let (first, mut next) = (all.len(), Some(best));
        while let Some(most) = next {
            let mut lowered =
                variants.lower(&format!("lowering for {}", most.name()), &most.machine(), dump)?;
            let cpu = if settings.cpu == Some(most) { most } else { lowest_for(&lowered.module, most) };
            lowered.module.machine = cpu.machine();
            all.insert(first, (cpu, lowered));
            next = fallback(cpu, settings);
        }
    }
    Ok(all)
}

pub fn build(graph: &Graph, source: Source, settings: &Settings, dump: &mut Dump) -> Result<Package> {
    let (mut variants, mut objects) = (Variants::new(graph, settings.lowering), Vec::new());
    for (cpu, lowered) in lower_each(&mut variants, settings, dump)? {
        variants.keep(cpu.name(), &lowered);
        objects.push(Variant::emit(&lowered.module, cpu, settings.library.os(settings.target))?);
    }
    variants.package(settings.target, source, |manifest, weights| {
        Ok(native::package(manifest, objects, weights, &settings.library)?)
    })
}

pub struct Session {
    instance: Instance,
    engine: String,
    restored: Option<Vec<Tensor>>,
    /// A package runs without them.
    steps: Option<Vec<Step>>,
}

impl Session {
    pub fn open(folder: &Path, manifest: &Manifest, execution: Execution) -> Result<Self> {
        let model = Model::open(folder, manifest, execution.cpu)?;
        Self::new(&model, execution, StepTables::read(folder, model.cpu().name()))
    }

    pub fn load(package: &Package, execution: Execution) -> Result<Self> {
        let model = Model::load(package, execution.cpu)?;
        Self::new(&model, execution, StepTables::find(package, model.cpu().name()))
    }

    fn new(
        model: &Arc<Model>,
        Execution { threads, .. }: Execution,
        steps: Option<Vec<Step>>,
    ) -> Result<Self> {
        let engine =
            format!("{} code on {threads} thread{}", model.cpu().name(), if threads == 1 { "" } else { "s" });
        Ok(Self { instance: Instance::new(model, threads)?, engine, restored: None, steps })
    }

    fn rewind(&mut self) -> Result<()> {
        match &self.restored {
            Some(state) => self.instance.restore_state(state.iter().map(TensorView::from))?,
            None => self.instance.reset(),
        }
        Ok(())
    }

    /// The milliseconds that one run spends in each step, and how often it comes there.
    fn time_steps(&mut self, inputs: &[Tensor]) -> Result<BTreeMap<usize, (f64, u64)>> {
        let (mut run, mut times) =
            (self.instance.start(inputs.iter().map(TensorView::from))?, BTreeMap::new());
        loop {
            let start = Instant::now();
            let Some(position) = run.plan_step()? else { return Ok(times) };
            let elapsed = start.elapsed().as_secs_f64() * 1e3;
            let (milliseconds, visits) = times.entry(position).or_insert((0.0, 0));
            (*milliseconds, *visits) = (*milliseconds + elapsed, *visits + 1);
        }
    }
}

/// An array in an archive may be at any address.
fn aligned(inputs: &[Tensor]) -> Vec<Tensor> {
    inputs.iter().map(Tensor::aligned).collect()
}

impl super::Session for Session {
    fn engine(&self) -> &str {
        &self.engine
    }

    fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let inputs = aligned(inputs);
        let outputs = self.instance.start(inputs.iter().map(TensorView::from))?.finish()?;
        outputs.map(|output| Ok(output.to_tensor()?)).collect()
    }

    fn restore(&mut self, state: Vec<Tensor>) -> Result<()> {
        self.restored = Some(aligned(&state));
        self.rewind()
    }

    /// The outputs are where a caller of the C or the Rust API reads them: in the instance.
    fn time(&mut self, inputs: &[Tensor], repeat: Repeat) -> Result<Vec<f64>> {
        let inputs = aligned(inputs);
        repeat.time(self, Self::rewind, |session| {
            session.instance.start(inputs.iter().map(TensorView::from))?.finish()?.for_each(drop);
            Ok(())
        })
    }

    fn profile(&mut self, inputs: &[Tensor], repeat: Repeat) -> Result<Vec<StepTime>> {
        let (inputs, steps) = (aligned(inputs), self.steps.clone().ok_or_else(StepTables::missing)?);
        let mut samples: BTreeMap<usize, (Vec<f64>, u64)> = BTreeMap::new();
        repeat.time(self, Self::rewind, |session| {
            for (position, (milliseconds, visits)) in session.time_steps(&inputs)? {
                samples.entry(position).or_insert((Vec::new(), visits)).0.push(milliseconds);
            }
            Ok(())
        })?;
        let named = samples.into_iter().filter_map(|(position, (mut times, visits))| {
            times.sort_by(f64::total_cmp);
            Some(StepTime {
                step: steps.get(position)?.clone(),
                milliseconds: times[times.len() / 2],
                visits,
            })
        });
        Ok(named.collect())
    }
}
