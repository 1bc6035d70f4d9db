//! What the targets that generate code have in common: a graph is lowered once for each variant of the code.

use std::collections::BTreeMap;
use std::time::Instant;

use tensmith_ir::Graph;
use tensmith_kernel::Module;
use tensmith_lower::{Footprint, Options, Program, StepInfo, Weights, lower_onto};
use tensmith_package::{Content, Manifest, Memory, Package, STEPS, Source, Target};
use tensmith_target::Machine;

use crate::dump::Dump;
use crate::failure::{Failure, Result};
use crate::steps::{Step, StepTables};

pub struct Lowered {
    pub module: Module,
    pub footprint: Footprint,
    steps: Vec<StepInfo>,
}

pub struct Variants<'g> {
    graph: &'g Graph,
    options: Options,
    /// What the weights file begins with.
    pub first_weights: Weights,
    steps: BTreeMap<String, Vec<Step>>,
    /// Of the last variant. The memory is the most that any needs.
    shared: Option<(Weights, Memory)>,
}

impl<'g> Variants<'g> {
    pub fn new(graph: &'g Graph, options: Options) -> Self {
        Self { graph, options, first_weights: Weights::default(), steps: BTreeMap::new(), shared: None }
    }

    /// `stage` is the variant's name in dumps.
    pub fn lower(&mut self, stage: &str, machine: &Machine, dump: &mut Dump) -> Result<Lowered> {
        let start = Instant::now();
        let Program { module, weights, steps, derived_bytes, instance_bytes, footprint } =
            lower_onto(self.first_weights.clone(), self.graph, machine, self.options)?;
        dump.kernels(stage, start.elapsed(), &module)?;
        let mut memory = Memory { weights_bytes: weights.size(), derived_bytes, instance_bytes };
        if let Some((earlier_weights, earlier)) = &self.shared {
            if (earlier_weights.header(), earlier_weights.size()) != (weights.header(), weights.size()) {
                return Err(Failure::bug(format!("the weights of {stage} differ from another variant's")));
            }
            memory.derived_bytes = derived_bytes.max(earlier.derived_bytes);
            memory.instance_bytes = instance_bytes.zip(earlier.instance_bytes).map(|(a, b)| a.max(b));
        }
        self.shared = Some((weights, memory));
        Ok(Lowered { module, footprint, steps })
    }

    /// Enters a variant in the package's table of steps.
    pub fn keep(&mut self, name: &str, lowered: &Lowered) {
        self.steps
            .insert(name.into(), lowered.steps.iter().map(|step| Step::new(step, self.graph)).collect());
    }

    /// `bind` makes the package from its manifest and its weights.
    pub fn package(
        self,
        target: Target,
        source: Source,
        bind: impl FnOnce(Manifest, Content) -> Result<Package>,
    ) -> Result<Package> {
        let (weights, memory) = self.shared.ok_or_else(|| Failure::bug("a package with no code"))?;
        let mut manifest = super::manifest(self.graph, target, source, memory);
        let mut steps = self.steps.values().take(1).flatten();
        manifest.multiply_adds =
            steps.try_fold(0, |sum: u64, step| sum.checked_add(step.multiply_adds(&[])?));
        let mut package =
            bind(manifest, Content::streamed(weights.size(), move |file| weights.write_to(file)))?;
        package.files.push((STEPS.into(), StepTables::encode(self.steps)?.into()));
        Ok(package)
    }
}
