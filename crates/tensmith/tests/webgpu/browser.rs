//! Runs packages in one browser, or in the Deno that `DENO` names. `tests/webgpu` has the other side, and each message
//! is a line of JSON.

use std::env;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex, PoisonError};

use serde::{Deserialize, Serialize};
use serde_json::json;
use tensmith_ir::{DType, Tensor};
use tensmith_package::Package;

#[derive(Serialize, Deserialize)]
pub struct Encoded {
    r#type: String,
    dims: Vec<usize>,
    hex: String,
}

impl Encoded {
    fn new(tensor: &Tensor) -> Self {
        let digits = tensor.bytes().iter().flat_map(|byte| [byte >> 4, byte & 15]);
        let hex = digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect();
        Self { r#type: tensor.dtype().numpy_name().into(), dims: tensor.shape().to_vec(), hex }
    }

    pub fn decode(&self) -> Tensor {
        let dtype = DType::ALL.iter().find(|dtype| dtype.numpy_name() == self.r#type).unwrap();
        let bytes =
            (0..self.hex.len()).step_by(2).map(|at| u8::from_str_radix(&self.hex[at..at + 2], 16).unwrap());
        Tensor::from_bytes(*dtype, self.dims.clone(), bytes.collect::<Vec<_>>()).unwrap()
    }
}

#[derive(Deserialize)]
pub struct Outcome {
    #[serde(default)]
    pub outputs: Vec<Encoded>,
    pub error: Option<String>,
    /// Why it was not all on the GPU.
    pub reason: Option<String>,
}

/// Of each call, with `run` and then with `runSync`.
#[derive(Deserialize)]
pub struct Outcomes {
    pub gpu: Vec<Outcome>,
    pub cpu: Vec<Outcome>,
    /// What the device has objected to.
    pub complaints: Vec<String>,
}

/// It ends when its input does.
static HOST: LazyLock<Mutex<Child>> = LazyLock::new(|| {
    let (program, arguments): (_, &[_]) = match env::var_os("DENO") {
        Some(deno) => (deno, &["run", "--no-config", "--allow-read", "deno.js"]),
        None => (env::var_os("NODE").unwrap_or("node".into()), &["cases.js"]),
    };
    let mut command = Command::new(program);
    command.args(arguments).current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/webgpu"));
    Mutex::new(
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("Node or Deno is installed"),
    )
});

pub fn run<'a>(package: &Package, calls: impl Iterator<Item = &'a [Tensor]>) -> Outcomes {
    let folder = tempfile::tempdir().unwrap();
    package.write(folder.path()).unwrap();
    let calls: Vec<Vec<Encoded>> = calls.map(|inputs| inputs.iter().map(Encoded::new).collect()).collect();
    let (mut host, mut reply) = (HOST.lock().unwrap_or_else(PoisonError::into_inner), String::new());
    let request = json!({ "folder": folder.path(), "calls": calls }).to_string() + "\n";
    host.stdin.as_mut().unwrap().write_all(request.as_bytes()).unwrap();
    BufReader::new(host.stdout.as_mut().unwrap()).read_line(&mut reply).unwrap();
    serde_json::from_str(&reply).unwrap_or_else(|_| panic!("the host has answered {reply:?}"))
}
