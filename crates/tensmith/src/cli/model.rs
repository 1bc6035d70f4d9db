//! The arguments that say which model a command works on.

use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use tensmith_import::{HostOp, Model, Options};
use tensmith_kernel::abi::MOST_WORKERS;
use tensmith_lower::Precision;
use tensmith_package::native::Cpu;
use tensmith_package::{Manifest, Package, Target};

use super::devices::Devices;
use super::picture::Pictures;
use crate::dump::Dump;
use crate::failure::{Failure, Result};
use crate::files;
use crate::numpy::{self, Arrays};
use crate::targets::combinations::require;
use crate::targets::{self, Execution, Session, Settings};

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Reading a model file")]
pub struct Bindings {
    /// Fix a named dimension; the others stay open
    #[arg(long = "dim", value_name = "NAME=N", value_parser = parse_dim)]
    dims: Vec<(String, usize)>,
    /// Fix an input's whole shape
    #[arg(long = "shape", value_name = "INPUT=1x3x224x224", value_parser = parse_shape)]
    shapes: Vec<(String, Vec<usize>)>,
    /// Fix inputs to the values in a file
    #[arg(long = "const", value_name = "FILE.npz")]
    constants: Vec<PathBuf>,
    /// Keep an output in the instance, as the next run's input; a * in both names stands for the same text
    #[arg(long = "state", value_name = "OUTPUT=INPUT", value_parser = parse_state)]
    states: Vec<(String, String)>,
    /// Which of the model's entry points to compile [default: its main one]
    #[arg(long, value_name = "NAME")]
    signature: Option<String>,
    /// Quantized TFLite: match its reference kernels bit for bit, which is slower
    #[arg(long)]
    pub exact: bool,
    /// Define operators from others, in tensmith's text or as ONNX functions
    #[arg(long = "op-library", value_name = "FILE")]
    op_libraries: Vec<PathBuf>,
    /// Leave an operator to the application; a TYPE is in0, the first operand's, or such as float32[3,?,in0.1]
    #[arg(long = "host-op", value_name = "NAME=TYPE,…")]
    host_ops: Vec<HostOp>,
    /// Give this tensor in place of the model's outputs, and leave out all that it does not need
    #[arg(long = "output", value_name = "NAME")]
    outputs: Vec<String>,
    #[command(flatten)]
    pictures: Pictures,
}

impl Bindings {
    pub fn compile(&self, path: &Path, settings: &Settings, dump: &mut Dump) -> Result<Package> {
        targets::build(self.read(path, dump)?, settings, dump)
    }

    pub fn read(&self, path: &Path, dump: &mut Dump) -> Result<Model> {
        let options = self.options()?;
        let start = Instant::now();
        let model = files::read_model(path, &options)?;
        dump.graph("import", start.elapsed(), &model.graph)?;
        Ok(model)
    }

    fn options(&self) -> Result<Options> {
        let mut constants = Vec::new();
        for path in &self.constants {
            let Arrays::Named(named) = numpy::read(path)? else {
                let failure =
                    Failure::refused("an .npy file does not say which input it is for").in_file(path);
                return Err(failure.with_hint("give --const an .npz file: numpy.savez(FILE, NAME=array)"));
            };
            constants.extend(named);
        }
        Ok(Options {
            dims: self.dims.clone(),
            shapes: self.shapes.clone(),
            states: self.states.clone(),
            signature: self.signature.clone(),
            exact: self.exact,
            op_libraries: files::read_libraries(&self.op_libraries)?,
            host_ops: self.host_ops.clone(),
            outputs: self.outputs.clone(),
            pictures: self.pictures.all(),
            constants,
        })
    }
}

/// The last `=` separates, since a name may hold one.
pub fn parse_dim(text: &str) -> std::result::Result<(String, usize), String> {
    let (name, length) = text.rsplit_once('=').ok_or("write it as NAME=N, such as batch=1")?;
    Ok((name.into(), parse_length(length)?))
}

fn parse_shape(text: &str) -> std::result::Result<(String, Vec<usize>), String> {
    let (name, shape) = text.rsplit_once('=').ok_or("write it as INPUT=SHAPE, such as image=1x3x224x224")?;
    let lengths = shape.split('x').filter(|_| !shape.is_empty()).map(parse_length);
    Ok((name.into(), lengths.collect::<std::result::Result<_, _>>()?))
}

fn parse_state(text: &str) -> std::result::Result<(String, String), String> {
    let (output, input) =
        text.rsplit_once('=').ok_or("write it as OUTPUT=INPUT, such as 'present.*=past.*'")?;
    Ok((output.into(), input.into()))
}

fn parse_length(text: &str) -> std::result::Result<usize, String> {
    text.parse().map_err(|_| format!("{text:?} is not the length of an axis"))
}

/// Takes one of a few names, and lists them if it is given another.
pub fn one_of<T: Copy + Send + Sync + 'static>(
    all: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.iter().copied().map(name))
        .try_map(move |given| all.iter().copied().find(|&each| name(each) == given).ok_or("no such name"))
}

#[derive(clap::Args)]
pub struct Arithmetic {
    /// `bf16` rounds products with weights to bfloat16, for processors with AVX-512 BF16 [default: f32]
    #[arg(long, value_parser = one_of(&[Precision::F32, Precision::Bf16], precision_name))]
    precision: Option<Precision>,
}

impl Arithmetic {
    pub fn apply(&self, settings: Settings) -> Result<Settings> {
        settings.with_precision(self.precision.unwrap_or_default())
    }
}

fn precision_name(precision: Precision) -> &'static str {
    match precision {
        Precision::F32 => "f32",
        Precision::Bf16 => "bf16",
    }
}

#[derive(clap::Args)]
pub struct ModelOrPackage {
    /// A package's folder, or a model file, which is compiled first
    #[arg(value_name = "MODEL|DIR")]
    pub path: PathBuf,
    /// What to compile a model file for [default: native where this host can run it, or else wasm]
    #[arg(long, value_parser = one_of(&Target::ALL, Target::name))]
    target: Option<Target>,
    #[command(flatten)]
    arithmetic: Arithmetic,
    #[command(flatten)]
    bindings: Bindings,
    #[command(flatten)]
    devices: Devices,
}

impl ModelOrPackage {
    pub fn manifest(&self) -> Result<Manifest> {
        if !files::is_package(&self.path) {
            return Ok(self.compile(Execution { threads: 1, cpu: None })?.manifest);
        }
        let is_chosen = self.target.is_some()
            || self.arithmetic.precision.is_some()
            || self.devices != Devices::default();
        if is_chosen || self.bindings != Bindings::default() {
            return Err(Failure::usage(
                "--target, --precision, --devices and the options for reading a model file cannot change a package",
            )
            .with_hint("give them to `tensmith compile`, or name the model file here"));
        }
        Ok(Manifest::read(&self.path)?)
    }

    pub fn open(&self, processor: &Processor) -> Result<(Manifest, Box<dyn Session>)> {
        if files::is_package(&self.path) {
            let manifest = self.manifest()?;
            let session = targets::open(&self.path, &manifest, processor.execution(manifest.target)?)?;
            return Ok((manifest, session));
        }
        let execution = processor.execution(self.target())?;
        let package = self.compile(execution)?;
        let session = targets::load(&package, execution)?;
        Ok((package.manifest, session))
    }

    fn target(&self) -> Target {
        self.target.unwrap_or(if targets::native::is_available() && !self.devices.has_gpu() {
            Target::Native
        } else {
            Target::Wasm
        })
    }

    fn compile(&self, Execution { threads, cpu }: Execution) -> Result<Package> {
        let mut settings = Settings { cpu, ..Settings::new(self.target()) };
        settings.wasm.threads = threads > 1;
        let settings = self.devices.apply(settings, self.bindings.exact)?;
        self.bindings.compile(&self.path, &self.arithmetic.apply(settings)?, &mut Dump::default())
    }
}

const CPU_VARIABLE: &str = "TENSMITH_CPU";

#[derive(clap::Args)]
pub struct Processor {
    /// How many threads share a run; the results are the same for any number
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = parse_threads)]
    pub threads: usize,
    /// The variant of native code to run, in place of the best [env: TENSMITH_CPU]
    #[arg(long, value_parser = one_of(&Cpu::ALL, Cpu::name))]
    cpu: Option<Cpu>,
}

impl Processor {
    fn execution(&self, target: Target) -> Result<Execution> {
        require("more than one thread", self.threads != 1, target, |it| {
            it.has_c_api() || it == Target::Wasm
        })?;
        require("--cpu", self.cpu.is_some(), target, Target::is_native)?;
        let cpu = if self.cpu.is_none() && target.is_native() { cpu_from_environment()? } else { self.cpu };
        Ok(Execution { threads: self.threads, cpu })
    }
}

fn cpu_from_environment() -> Result<Option<Cpu>> {
    let Some(given) = std::env::var_os(CPU_VARIABLE).filter(|given| !given.is_empty()) else {
        return Ok(None);
    };
    let names = Cpu::ALL.map(Cpu::name).join(", ");
    let unknown = || Failure::usage(format!("{CPU_VARIABLE} is {given:?}, and must be one of {names}"));
    Cpu::ALL.into_iter().find(|cpu| given == cpu.name()).map(Some).ok_or_else(unknown)
}

fn parse_threads(text: &str) -> std::result::Result<usize, String> {
    let count = text.parse().ok().filter(|count| (1..=MOST_WORKERS).contains(count));
    count.ok_or_else(|| format!("it must be a number from 1 to {MOST_WORKERS}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_equals_sign_separates() {
        assert_eq!(parse_dim("a=b=7"), Ok(("a=b".into(), 7)));
        assert_eq!(parse_shape("x=y=1x0x3"), Ok(("x=y".into(), vec![1, 0, 3])));
        assert_eq!(parse_shape("scalar="), Ok(("scalar".into(), vec![])));
        for wrong in ["x", "x=1x", "x=-1", "x=1,2", "x=99999999999999999999"] {
            assert!(parse_shape(wrong).is_err() && parse_dim(wrong).is_err(), "{wrong}");
        }
    }
}
