//! Loading and running. No model's code runs with the GIL held.

use std::mem;
use std::path::PathBuf;
use std::process;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use tensmith::{HostCall, InstanceOptions, LoadOptions, Progress, Run, Tensor, TensorInfo};

use crate::arrays::{Given, arrays, tensors};
use crate::errors::exception;

/// How long Python's signal handlers may have to wait.
pub const BETWEEN_SIGNALS: Duration = Duration::from_millis(100);
/// The work between two looks at the clock, in thousands of multiply-adds.
const SLICE: usize = 500_000;

pub fn load_options(cpu: Option<&str>) -> PyResult<LoadOptions> {
    let mut options = LoadOptions::default();
    options.cpu = cpu.map(str::parse).transpose().map_err(exception)?;
    Ok(options)
}

#[pyfunction]
#[expect(unsafe_code)]
pub fn open(py: Python<'_>, folder: PathBuf, cpu: Option<&str>) -> PyResult<Model> {
    let options = load_options(cpu)?;
    // SAFETY: `tensmith.load` tells its caller that a package is code, as an imported module is.
    py.detach(|| unsafe { tensmith::Model::open(folder, &options) }).map(Model).map_err(exception)
}

#[pyclass(frozen, module = "tensmith._native")]
pub struct Model(pub tensmith::Model);

#[derive(IntoPyObject)]
enum Length {
    Fixed(usize),
    Open(Option<String>),
}

fn describe(tensor: &TensorInfo) -> (String, String, Vec<Length>) {
    let axes = tensor.shape.iter().zip(tensor.dim_names.clone());
    let shape = axes.map(|(length, name)| length.map_or(Length::Open(name), Length::Fixed));
    (tensor.name.clone(), tensor.element_type.to_string(), shape.collect())
}

#[pymethods]
impl Model {
    /// The inputs, the outputs and the state.
    fn tensors(&self) -> [Vec<(String, String, Vec<Length>)>; 3] {
        [self.0.inputs(), self.0.outputs(), self.0.state()].map(|list| list.iter().map(describe).collect())
    }

    fn cpu(&self) -> String {
        self.0.cpu().to_string()
    }

    fn instantiate(&self, threads: usize) -> PyResult<Instance> {
        let mut options = InstanceOptions::default();
        options.threads = threads;
        let (mut instance, host) = (self.0.instantiate(&options).map_err(exception)?, Host::default());
        let shared = host.clone();
        instance.set_host_handler(move |call| shared.serve(call));
        Ok(Instance { instance: Some(instance), host, owner: (threads > 1).then(process::id) })
    }
}

/// The function for host ops, and what it has raised. It is held only during a run, since Python's collector could
/// not see a cycle through it.
#[derive(Clone, Default)]
struct Host(Arc<Mutex<Option<PyResult<Py<PyAny>>>>>);

impl Host {
    fn slot(&self) -> MutexGuard<'_, Option<PyResult<Py<PyAny>>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn serve(&self, call: HostCall<'_>) -> Result<Vec<Tensor<'static>>, &'static str> {
        let Some(Ok(handler)) = self.slot().take() else { return Err("`host_ops` has no function for it") };
        Python::attach(|py| {
            let compute = || -> PyResult<Vec<Tensor<'static>>> {
                let arguments = (call.op, call.node, call.attributes, arrays(py, &call.operands)?);
                let results: Vec<Given> = handler.bind(py).call1(arguments)?.extract()?;
                Ok(tensors(&results)?.into_iter().map(Tensor::into_owned).collect())
            };
            let (kept, outcome) = match compute() {
                Ok(results) => (Ok(handler), Ok(results)),
                Err(raised) => (Err(raised), Err("its function has raised an exception")),
            };
            *self.slot() = Some(kept);
            outcome
        })
    }
}

#[pyclass(module = "tensmith._native")]
pub struct Instance {
    /// None only while it is dropped.
    instance: Option<tensmith::Instance>,
    host: Host,
    /// The process that has its threads, if it has any.
    owner: Option<u32>,
}

impl Instance {
    fn get(&mut self) -> &mut tensmith::Instance {
        self.instance.as_mut().expect("it has not been dropped")
    }
}

/// Goes on until the run is done, or until it is time to look for signals.
fn advance(run: &mut Run<'_, '_>) -> tensmith::Result<Progress> {
    let start = Instant::now();
    loop {
        let progress = run.step(SLICE)?;
        if progress == Progress::Done || start.elapsed() >= BETWEEN_SIGNALS {
            return Ok(progress);
        }
    }
}

#[pymethods]
impl Instance {
    /// `poll` is called now and then during a long run, and ends it by raising.
    fn run<'py>(
        &mut self,
        py: Python<'py>,
        inputs: Vec<Given>,
        handler: Option<Py<PyAny>>,
        poll: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (host, inputs) = (self.host.clone(), tensors(&inputs)?);
        *host.slot() = handler.map(Ok);
        let outputs = self.get().start(&inputs).map_err(exception).and_then(|mut run| {
            while py.detach(|| advance(&mut run)).map_err(exception)? == Progress::Paused {
                py.check_signals()?;
                poll.as_ref().map(|poll| poll.call0()).transpose()?;
            }
            arrays(py, &run.finish().map_err(exception)?)
        });
        let raised = host.slot().take();
        raised.transpose().and(outputs)
    }

    fn reset(&mut self) {
        self.get().reset();
    }

    fn save_state<'py>(&mut self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let instance = self.get();
        arrays(py, &py.detach(|| instance.save_state()).map_err(exception)?)
    }

    fn restore_state(&mut self, py: Python<'_>, state: Vec<Given>) -> PyResult<()> {
        let (instance, state) = (self.get(), tensors(&state)?);
        py.detach(|| instance.restore_state(&state)).map_err(exception)
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        // After a fork it would wait for threads that are not there.
        if self.owner.is_some_and(|owner| owner != process::id()) {
            mem::forget(self.instance.take());
        }
    }
}
