//! Runs a WebAssembly package in a Node process, whose side of the conversation is `node.js`.
//!
//! A message is a 64-bit length, that much JSON, and the data of the tensors that the JSON describes.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tensmith_ir::Tensor;
use tensmith_package::Manifest;

use super::{Repeat, StepTime};
use crate::failure::{Failure, Result};
use crate::numpy;
use crate::steps::{Step, StepTables};

const SCRIPT: &str = include_str!("node.js");
const HINT: &str = "a wasm package needs Node 20.16 or later: install it, or name it in the variable NODE";

/// Node can deadlock as it exits, if its compiler is then waiting for a garbage collection.
const TIME_TO_EXIT: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
struct Described {
    name: String,
    r#type: String,
    dims: Vec<usize>,
    bytes: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply<T> {
    Done(T),
    Refused(String),
    Crashed(String),
}

#[derive(Deserialize)]
struct Loaded {
    version: String,
    /// The file of code that this engine takes.
    variant: String,
}

struct Process {
    program: OsString,
    child: Child,
}

impl Process {
    fn spawn() -> Result<Self> {
        let program = std::env::var_os("NODE").filter(|name| !name.is_empty()).unwrap_or("node".into());
        let mut command = Command::new(&program);
        command.args(["--input-type=module", "--eval", SCRIPT]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let child =
            command.spawn().map_err(|error| Failure::io("start", program.as_ref())(error).with_hint(HINT))?;
        Ok(Self { program, child })
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Value, tensors: &[Tensor]) -> Result<T> {
        let reply = self.exchange(request, tensors).map_err(|_| self.silence())?;
        match serde_json::from_slice(&reply).map_err(|_| self.silence())? {
            Reply::Done(answer) => Ok(answer),
            Reply::Refused(message) => Err(Failure::refused(message)),
            Reply::Crashed(message) => Err(Failure::bug(format!("the compiled code stopped: {message}"))),
        }
    }

    fn exchange(&mut self, request: &Value, tensors: &[Tensor]) -> io::Result<Bytes> {
        let (pipe, text) = (self.child.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?, request.to_string());
        pipe.write_all(&(text.len() as u64).to_le_bytes())?;
        pipe.write_all(text.as_bytes())?;
        tensors.iter().try_for_each(|tensor| pipe.write_all(tensor.bytes()))?;
        let length = self.receive(8)?.get_u64_le();
        // Stray text has no zero bytes. Taken for a length, it would be waited for without end.
        self.receive(u32::try_from(length).map_err(io::Error::other)?.into())
    }

    fn receive(&mut self, length: u64) -> io::Result<Bytes> {
        let mut bytes = Vec::new();
        self.child.stdout.as_mut().expect("a pipe").take(length).read_to_end(&mut bytes)?;
        if bytes.len() as u64 == length { Ok(bytes.into()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    /// How it ends, now that it has nothing to read from or write to, unless it has to be killed.
    fn ending(&mut self) -> Option<ExitStatus> {
        drop((self.child.stdin.take(), self.child.stdout.take()));
        let deadline = Instant::now() + TIME_TO_EXIT;
        while Instant::now() < deadline {
            match self.child.try_wait().ok()? {
                None => std::thread::sleep(Duration::from_millis(1)),
                status => return status,
            }
        }
        // Either can fail only if the process is gone.
        let _ = self.child.kill().and_then(|()| self.child.wait());
        None
    }

    fn silence(&mut self) -> Failure {
        if let Some(status) = self.ending().filter(|status| status.code().is_none()) {
            return Failure::refused(format!("{} was ended by {status}", self.program.display()))
                .with_hint("the system may have run out of memory; try smaller inputs, or --target native");
        }
        Failure::refused(format!("{} ended, or wrote something other than an answer", self.program.display()))
            .with_hint(HINT)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It ends when its input does. Given the time, it writes whatever NODE_OPTIONS has asked for.
        self.ending();
    }
}

pub struct Session {
    process: Process,
    engine: String,
    input_names: Vec<String>,
    state_names: Vec<String>,
    /// A package runs without them.
    steps: Option<Vec<Step>>,
}

impl Session {
    pub fn open(folder: &Path, manifest: &Manifest, threads: usize) -> Result<Self> {
        if threads > 1 && !manifest.wasm.threads {
            return Err(Failure::usage("this package has no code for threads, so --threads must be 1")
                .with_hint("compile it with --wasm-threads"));
        }
        let path =
            folder.to_str().ok_or_else(|| Failure::refused("Node needs a path in UTF-8").in_file(folder))?;
        let mut process = Process::spawn()?;
        let request = json!({ "task": "load", "folder": path, "threads": threads });
        let Loaded { version, variant } = process.ask(&request, &[])?;
        let team = if threads > 1 { format!(" and {threads} threads") } else { String::new() };
        Ok(Self {
            process,
            engine: format!("{variant} on Node {version}{team}"),
            input_names: manifest.inputs.iter().map(|input| input.name.clone()).collect(),
            state_names: manifest.state.iter().map(|state| state.name.clone()).collect(),
            steps: StepTables::read(folder, &variant),
        })
    }

    fn call<T: DeserializeOwned>(
        &mut self,
        task: &str,
        inputs: &[Tensor],
        repeat: Option<Repeat>,
    ) -> Result<T> {
        let names = if task == "restore" { &self.state_names } else { &self.input_names };
        let described = names.iter().zip(inputs).map(|(name, tensor)| Described {
            name: name.clone(),
            r#type: tensor.dtype().numpy_name().into(),
            dims: tensor.shape().to_vec(),
            bytes: tensor.bytes().len() as u64,
        });
        let repeat =
            repeat.map(|it| json!({ "ms": it.duration.as_secs_f64() * 1e3, "atLeast": it.at_least }));
        let request = json!({ "task": task, "inputs": described.collect::<Vec<_>>(), "repeat": repeat });
        self.process.ask(&request, inputs)
    }
}

impl super::Session for Session {
    fn engine(&self) -> &str {
        &self.engine
    }

    fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let outputs: Vec<Described> = self.call("run", inputs, None)?;
        let receive = |Described { name, r#type, dims, bytes }| {
            let data = self.process.receive(bytes).map_err(|_| self.process.silence())?;
            let dtype = numpy::dtype_named(&r#type);
            let dtype = dtype.ok_or_else(|| Failure::bug(format!("output {name:?} has type {type}")))?;
            Tensor::from_bytes(dtype, dims, data).map_err(Failure::bug)
        };
        outputs.into_iter().map(receive).collect()
    }

    fn restore(&mut self, state: Vec<Tensor>) -> Result<()> {
        self.call("restore", &state, None)
    }

    fn time(&mut self, inputs: &[Tensor], repeat: Repeat) -> Result<Vec<f64>> {
        self.call("time", inputs, Some(repeat))
    }

    fn profile(&mut self, inputs: &[Tensor], repeat: Repeat) -> Result<Vec<StepTime>> {
        let steps = self.steps.clone().ok_or_else(StepTables::missing)?;
        let times: Vec<(usize, f64, u64)> = self.call("profile", inputs, Some(repeat))?;
        let named = times.into_iter().filter_map(|(position, milliseconds, visits)| {
            Some(StepTime { step: steps.get(position)?.clone(), milliseconds, visits })
        });
        Ok(named.collect())
    }
}
