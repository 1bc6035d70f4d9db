//! This side of the conversation that `server.c` describes.

use std::io::{self, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use tensmith_ir::{Error, Result, Tensor};
use tensmith_kernel::abi;

use crate::host::{dtype_of, type_code};
use crate::native::Cpu;

/// It begins every answer, so that stray text is not taken for one.
const MARK: u64 = 0x6874_696d_736e_6574;
const HINT: &str =
    "hint: CC must build for the processor that TENSMITH_RUNNER emulates, or else for this one";

#[derive(Clone, Copy)]
enum Task {
    SetInputs = 1,
    SetState,
    Rewind,
    Run,
    GetOutputs,
    Profile,
}

/// One instance of a model, in a process of its own.
pub struct Process {
    /// What messages call it.
    name: String,
    child: Child,
    answers: Option<BufReader<ChildStdout>>,
    variant: String,
}

impl Process {
    pub(super) fn spawn(mut command: Command, name: &str) -> Result<Self> {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child =
            child.map_err(|error| Error::invalid(format!("cannot start {name}: {error}\n{HINT}")))?;
        let answers = child.stdout.take().map(BufReader::new);
        let mut process = Self { name: name.into(), child, answers, variant: String::new() };
        process
            .status()
            .map_err(|error| Error::new(error.kind, format!("cannot load the package: {error}")))?;
        let (code, variant) = (process.word()?, process.text()?);
        let cpu = Cpu::ALL.into_iter().find(|&cpu| cpu as u64 == code);
        process.variant = cpu.map_or(variant, |cpu| cpu.name().into());
        Ok(process)
    }

    /// The name of the code that runs, as in the package's table of steps.
    pub fn variant(&self) -> &str {
        &self.variant
    }

    /// For all later runs.
    pub fn set_inputs(&mut self, inputs: &[Tensor]) -> Result<()> {
        self.ask(Task::SetInputs, inputs.len(), inputs)
    }

    /// For all later rewinds.
    pub fn set_state(&mut self, state: &[Tensor]) -> Result<()> {
        self.ask(Task::SetState, state.len(), state)
    }

    /// Goes back to the state that was set, or else to the initial one.
    pub fn rewind(&mut self) -> Result<()> {
        self.ask(Task::Rewind, 0, &[])
    }

    /// Does a whole run, in steps of the C API's `budget`, and returns the time that it took.
    pub fn run(&mut self, budget: usize) -> Result<Duration> {
        self.ask(Task::Run, budget, &[])?;
        self.word().map(Duration::from_nanos)
    }

    pub fn outputs(&mut self) -> Result<Vec<Tensor>> {
        self.ask(Task::GetOutputs, 0, &[])?;
        (0..self.word()?).map(|_| self.tensor()).collect()
    }

    /// Does a whole run, and returns the number and the time of each step of the plan that it went through.
    pub fn profile(&mut self) -> Result<Vec<(usize, Duration)>> {
        self.ask(Task::Profile, 0, &[])?;
        (0..self.word()?).map(|_| Ok((self.word()? as usize, Duration::from_nanos(self.word()?)))).collect()
    }

    /// Frees all that the model has, and checks that the program ends well.
    pub fn close(mut self) -> Result<()> {
        if self.child.wait().is_ok_and(|status| status.success()) { Ok(()) } else { Err(self.silence()) }
    }

    fn ask(&mut self, task: Task, number: usize, tensors: &[Tensor]) -> Result<()> {
        self.send(task, number, tensors).map_err(|_| self.silence())?;
        self.status()
    }

    fn send(&mut self, task: Task, number: usize, tensors: &[Tensor]) -> io::Result<()> {
        let pipe = self.child.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        let encode = |words: &[usize]| Vec::from_iter(words.iter().flat_map(|&it| (it as u64).to_le_bytes()));
        pipe.write_all(&encode(&[task as usize, number]))?;
        tensors.iter().try_for_each(|tensor| {
            let head = [type_code(tensor.dtype()) as usize, tensor.shape().len()];
            pipe.write_all(&encode(&[&head, tensor.shape(), &[tensor.bytes().len()]].concat()))?;
            pipe.write_all(tensor.bytes())
        })
    }

    fn status(&mut self) -> Result<()> {
        if self.word()? != MARK {
            return Err(self.silence());
        }
        match self.word()? as i32 {
            abi::DONE => Ok(()),
            abi::OUT_OF_MEMORY => Err(Error::limit(self.text()?)),
            _ => Err(Error::invalid(self.text()?)),
        }
    }

    fn tensor(&mut self) -> Result<Tensor> {
        let dtype = dtype_of(self.word()? as i64).ok_or_else(|| Error::internal("an output has no type"))?;
        let shape = (0..self.word()?).map(|_| Ok(self.word()? as usize)).collect::<Result<_>>()?;
        let length = self.word()?;
        Tensor::from_bytes(dtype, shape, self.bytes(length)?)
    }

    fn text(&mut self) -> Result<String> {
        let length = self.word()?;
        Ok(String::from_utf8_lossy(&self.bytes(length)?).into())
    }

    fn word(&mut self) -> Result<u64> {
        Ok(u64::from_le_bytes(self.bytes(8)?.try_into().expect("there are eight")))
    }

    fn bytes(&mut self, length: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let count = self.answers.as_mut().and_then(|pipe| pipe.take(length).read_to_end(&mut bytes).ok());
        if count.is_some_and(|count| count as u64 == length) { Ok(bytes) } else { Err(self.silence()) }
    }

    /// Why there is no answer. With nothing to read from or write to, the program ends.
    fn silence(&mut self) -> Error {
        self.answers = None;
        let ending = self.child.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
        Error::invalid(format!("{} ended without an answer ({ending})\n{HINT}", self.name))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.answers = None;
        let _ = self.child.wait();
    }
}
