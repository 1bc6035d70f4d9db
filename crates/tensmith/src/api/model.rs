//! Loading and running, in the public API.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use tensmith_package::Manifest;
use tensmith_package::native::{self, loader};

use super::{Cpu, Error, Result, Tensor, TensorInfo};

/// How to load a package.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// The variant to use, in place of the best. It is an error if the package or the processor lacks it.
    pub cpu: Option<Cpu>,
}

impl LoadOptions {
    pub(super) fn cpu(&self) -> Option<native::Cpu> {
        self.cpu.map(Cpu::variant)
    }
}

/// How to make an instance.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InstanceOptions {
    /// How many threads share each run, from 1 (the default) to 1024. The caller's is one of them. The results
    /// do not depend on it.
    pub threads: usize,
}

impl Default for InstanceOptions {
    fn default() -> Self {
        Self { threads: 1 }
    }
}

/// A model's code and weights, in this process. It never changes, and clones share it.
#[derive(Clone)]
pub struct Model {
    loaded: Arc<loader::Model>,
    inputs: Arc<[TensorInfo]>,
    outputs: Arc<[TensorInfo]>,
    state: Arc<[TensorInfo]>,
}

impl Model {
    pub(super) fn new(loaded: Arc<loader::Model>, manifest: &Manifest) -> Result<Self> {
        let (inputs, outputs) = (TensorInfo::all(&manifest.inputs)?, TensorInfo::all(&manifest.outputs)?);
        Ok(Self {
            loaded,
            inputs: inputs.into(),
            outputs: outputs.into(),
            state: TensorInfo::all(&manifest.state)?.into(),
        })
    }

    /// Loads a native package from its folder, and maps its weights from their file. The safe way to get a model
    /// is [`Package::load`](crate::Package::load).
    ///
    /// # Safety
    /// This runs the machine code in the folder, as loading any shared library does. It is checked for damage,
    /// but not for malice: tensmith must have written it. The files must not be written to while the model or an
    /// instance of it lasts. Saving another package there is allowed, since that replaces them.
    #[expect(unsafe_code, reason = "the caller vouches for the folder")]
    pub unsafe fn open(folder: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let manifest = Manifest::read(folder.as_ref()).map_err(Error::new)?;
        Self::new(
            loader::Model::open(folder.as_ref(), &manifest, options.cpu()).map_err(Error::new)?,
            &manifest,
        )
    }

    /// What a run takes, in order.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.inputs
    }

    /// What a run gives, in order.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.outputs
    }

    /// What an instance keeps between runs, in order.
    pub fn state(&self) -> &[TensorInfo] {
        &self.state
    }

    /// The variant of the code that was chosen.
    pub fn cpu(&self) -> Cpu {
        Cpu::of(self.loaded.cpu())
    }

    /// Makes an instance. They are cheap, and each can run at the same time as the others.
    pub fn instantiate(&self, options: &InstanceOptions) -> Result<Instance> {
        loader::Instance::new(&self.loaded, options.threads).map(Instance).map_err(Error::new)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("inputs", &self.inputs)
            .field("outputs", &self.outputs)
            .finish_non_exhaustive()
    }
}

/// The state, memory and threads for one run at a time. A run that fails or is cancelled leaves the instance
/// usable, and its state as it was.
pub struct Instance(loader::Instance);

impl Instance {
    /// Runs the model on inputs in the order of [`Model::inputs`]. The outputs borrow the instance's memory.
    pub fn run(&mut self, inputs: &[Tensor<'_>]) -> Result<Vec<Tensor<'_>>> {
        self.start(inputs)?.finish()
    }

    /// Checks the inputs and begins a run that the caller advances, to interleave it with other work or to
    /// cancel it.
    ///
    /// ```
    /// # use tensmith::*;
    /// # let file = concat!(env!("CARGO_MANIFEST_DIR"), "/demo/digits.onnx");
    /// # let model = compile(file, &Default::default())?.load(&Default::default())?;
    /// # let mut instance = model.instantiate(&Default::default())?;
    /// # let inputs = [Tensor::new(&[1, 1, 8, 8], &[0.0_f32; 64])?];
    /// # let is_cancelled = || false;
    /// let mut run = instance.start(&inputs)?;
    /// while run.step(10_000)? == Progress::Paused {
    ///     if is_cancelled() {
    ///         return Ok(());
    ///     }
    /// }
    /// let outputs = run.finish()?;
    /// # assert_eq!(outputs[0].shape(), [1, 10]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn start<'data>(&mut self, inputs: &'data [Tensor<'_>]) -> Result<Run<'_, 'data>> {
        self.0.start(inputs.iter().map(Tensor::view)).map(Run).map_err(Error::new)
    }

    /// Sets what computes the model's [host ops](crate::CompileOptions::host_ops). It is called once for each call,
    /// in order, on the thread that runs the model. An error, or results of other types, fails that run.
    pub fn set_host_handler<E: fmt::Display>(
        &mut self,
        mut handler: impl FnMut(HostCall<'_>) -> std::result::Result<Vec<Tensor<'static>>, E> + Send + 'static,
    ) {
        self.0.set_handler(Box::new(move |loader::HostCall { op, node, attributes, operands }| {
            let operands = operands.into_iter().map(Tensor::from_view).collect();
            let results = handler(HostCall { op, node, attributes, operands });
            let results = results.map_err(|error| tensmith_ir::Error::invalid(error.to_string()))?;
            results.iter().map(|result| result.view().to_tensor()).collect()
        }));
    }

    /// Gives the state its initial value.
    pub fn reset(&mut self) {
        self.0.reset();
    }

    /// A copy of the state, in the order of [`Model::state`]. It borrows the instance's memory.
    pub fn save_state(&mut self) -> Result<Vec<Tensor<'_>>> {
        Ok(self.0.save_state().map_err(Error::new)?.into_iter().map(Tensor::from_view).collect())
    }

    /// Replaces the whole state, or after an error none of it.
    pub fn restore_state(&mut self, state: &[Tensor<'_>]) -> Result<()> {
        self.0.restore_state(state.iter().map(Tensor::view)).map_err(Error::new)
    }
}

impl fmt::Debug for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Instance").finish_non_exhaustive()
    }
}

/// A call to an op that the application computes.
#[derive(Debug)]
#[non_exhaustive]
pub struct HostCall<'a> {
    /// The operator, as it was named when compiling.
    pub op: &'a str,
    /// The model's name for the node.
    pub node: &'a str,
    /// The node's attributes, as a JSON object.
    pub attributes: &'a str,
    /// The node's inputs.
    pub operands: Vec<Tensor<'a>>,
}

/// How far a [`Run`] has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Progress {
    /// It has spent its budget.
    Paused,
    /// [`Run::finish`] has no more to do than hand over the outputs.
    Done,
}

/// A run in progress. Nothing happens between its calls, so dropping it cancels it.
pub struct Run<'instance, 'data>(loader::Run<'instance, 'data>);

impl<'instance> Run<'instance, '_> {
    /// Goes on until each thread has done about `budget` thousand multiply-adds or their like, and at least one
    /// piece of work. An error ends the run.
    pub fn step(&mut self, budget: usize) -> Result<Progress> {
        Ok(match self.0.step(budget.max(1)).map_err(Error::new)? {
            loader::Progress::Paused => Progress::Paused,
            loader::Progress::Done => Progress::Done,
        })
    }

    /// Does what is left, and gives the outputs in the order of [`Model::outputs`].
    pub fn finish(self) -> Result<Vec<Tensor<'instance>>> {
        Ok(self.0.finish().map_err(Error::new)?.map(Tensor::from_view).collect())
    }
}

impl fmt::Debug for Run<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").finish_non_exhaustive()
    }
}
