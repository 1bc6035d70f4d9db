//! Compiling, in the public API.

use std::path::{Path, PathBuf};
use std::{fmt, panic, thread};

use bytes::Bytes;
use tensmith_import::import;
use tensmith_package::native;

use super::{Budget, Error, Image, LoadOptions, Model, Quantization, Ranges, Result};
use crate::dump::Dump;
use crate::failure::{self, Failure};
use crate::quantize::{self, Audience};
use crate::targets::{self, Settings};
use crate::{STACK_BYTES, files};

/// What a model is compiled for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// This processor, with the best instructions that it has.
    #[default]
    Native,
    /// Any x86-64 processor with AVX2. The code for AVX-512 is chosen when it is loaded.
    X86_64,
    /// Any aarch64 processor. The code for `sdot` is chosen when it is loaded.
    Aarch64,
    /// WebAssembly, with bindings for JavaScript. Such a package can be saved, but not loaded here.
    Wasm,
    /// One file of C, for any little-endian processor. Such a package can be saved, but not loaded here.
    C,
}

/// The operating system that native code is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Os {
    /// An ELF object and a shared library.
    Linux,
    /// A Mach-O object.
    Macos,
    /// A COFF object.
    Windows,
}

/// The arithmetic of products with a model's float weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// The model's own.
    #[default]
    F32,
    /// Both sides are rounded to bfloat16, and sums stay in `f32`. It is for native code, and for processors with
    /// AVX-512 BF16: on others it only costs time and accuracy.
    Bf16,
}

/// How to compile a model. The fields are the command line's options of the same names.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CompileOptions {
    /// What to compile for.
    pub target: Target,
    /// The system that [`Target::X86_64`] or [`Target::Aarch64`] is for, in place of Linux.
    pub os: Option<Os>,
    /// Whether to give up accuracy for speed.
    pub precision: Precision,
    /// Lengths of named dimensions. The others stay open.
    pub dims: Vec<(String, usize)>,
    /// Whole shapes of inputs.
    pub shapes: Vec<(String, Vec<usize>)>,
    /// Outputs that stay in the instance, each with the input that it is in the next run. A `*` in both names
    /// stands for the same text.
    pub states: Vec<(String, String)>,
    /// Which of the model's entry points to compile, in place of its main one.
    pub signature: Option<String>,
    /// Whether a quantized TFLite model matches LiteRT's reference kernels bit for bit, which is slower.
    pub exact: bool,
    /// Files that define operators from others.
    pub op_libraries: Vec<PathBuf>,
    /// Operators that the application computes, each as `NAME=TYPE,…`. See
    /// [`Instance::set_host_handler`](crate::Instance::set_host_handler).
    pub host_ops: Vec<String>,
    /// Tensors to give in place of the model's outputs. All that they do not need is left out.
    pub outputs: Vec<String>,
    /// Inputs that take the bytes of pictures.
    pub images: Vec<Image>,
    /// The prefix of a native library's files and symbols, in place of `model`.
    pub name: Option<String>,
    /// Whether a native library holds its weights.
    pub embed_weights: bool,
    /// Whether a package of WebAssembly also has code for several threads.
    pub wasm_threads: bool,
    /// The most bytes in one file of such a package's weights.
    pub split_weights: Option<u64>,
    /// How to quantize the model, if at all.
    pub quantize: Option<Quantization>,
    /// Typical inputs: a folder of `.npz` or `.npy` files or of pictures, or one file whose arrays have a leading
    /// sample axis.
    pub calibrate: Option<PathBuf>,
    /// A Hugging Face `tokenizer.json`, with which `calibrate` is a file with a text on each line.
    pub tokenizer: Option<PathBuf>,
    /// How static ranges follow from the samples.
    pub ranges: Ranges,
    /// Inputs' names, with their lowest and highest values.
    pub input_ranges: Vec<(String, f32, f32)>,
    /// How close to the float model `quantize` must stay. It needs `calibrate`.
    pub budget: Option<Budget>,
    /// The `model.recipe.json` of an earlier package, in place of `quantize`.
    pub recipe: Option<PathBuf>,
}

/// A compiled model in memory.
pub struct Package(pub(crate) tensmith_package::Package, pub(crate) Option<String>);

/// Compiles a model's file. External data is read only from inside its folder.
pub fn compile(path: impl AsRef<Path>, options: &CompileOptions) -> Result<Package> {
    let path = path.as_ref();
    build(options, |bindings| files::read_model(path, bindings))
}

/// Compiles the content of a model's file, which must have no external data.
pub fn compile_bytes(bytes: Vec<u8>, options: &CompileOptions) -> Result<Package> {
    build(options, |bindings| Ok(import(Bytes::from(bytes), None, bindings)?))
}

pub(super) fn build(
    options: &CompileOptions,
    read: impl FnOnce(&tensmith_import::Options) -> failure::Result<tensmith_import::Model> + Send,
) -> Result<Package> {
    let CompileOptions { target, dims, shapes, states, signature, exact, name, embed_weights, .. } =
        options.clone();
    let request = super::quantize::request(options)?;
    if exact && request.is_some() {
        return Err(Error::invalid("`exact` and quantizing exclude each other".into()));
    }
    let target = match target {
        Target::Native => tensmith_package::Target::Native,
        Target::X86_64 => tensmith_package::Target::X86_64,
        Target::Aarch64 => tensmith_package::Target::Aarch64,
        Target::Wasm => tensmith_package::Target::Wasm,
        Target::C => tensmith_package::Target::C,
    };
    let name = name.map(native::Name::try_from).transpose().map_err(Error::invalid)?.unwrap_or_default();
    let settings =
        Settings { library: native::Options { name, embed_weights, os: None }, ..Settings::new(target) };
    let os = options.os.map(|os| match os {
        Os::Linux => native::Os::Linux,
        Os::Macos => native::Os::Macos,
        Os::Windows => native::Os::Windows,
    });
    let settings = settings.with_os(os).map_err(Error::new)?;
    let precision = match options.precision {
        Precision::F32 => tensmith_lower::Precision::F32,
        Precision::Bf16 => tensmith_lower::Precision::Bf16,
    };
    let settings = settings.with_precision(precision).map_err(Error::new)?;
    let largest_weights_file =
        options.split_weights.map(TryInto::try_into).transpose().map_err(Error::invalid)?;
    let wasm = tensmith_package::wasm::Options { threads: options.wasm_threads, largest_weights_file };
    let settings = settings.with_wasm(wasm).map_err(Error::new)?;
    let op_libraries = files::read_libraries(&options.op_libraries).map_err(Error::new)?;
    let host_ops =
        options.host_ops.iter().map(|op| op.parse().map_err(Error::invalid)).collect::<Result<_>>()?;
    let bindings = tensmith_import::Options {
        dims,
        shapes,
        states,
        op_libraries,
        host_ops,
        signature,
        exact,
        outputs: options.outputs.clone(),
        pictures: options.images.iter().map(Image::settings).collect(),
        ..Default::default()
    };
    let work = || {
        let (model, dump) = (read(&bindings)?, &mut Dump::default());
        let Some(request) = &request else {
            return Ok(Package(targets::build(model, &settings, dump)?, None));
        };
        let silent = Audience { progress: &|_, _, _| {}, notice: &|_| {} };
        quantize::build(model, request, &settings, silent, dump)
            .map(|(package, summary)| Package(package, Some(summary)))
    };
    // The caller's stack may be too small for the deepest model that is allowed.
    let package = thread::scope(|scope| {
        let worker = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        worker.map_err(Failure::no_thread)?.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    });
    package.map_err(Error::new)
}

impl Package {
    /// Loads a native package into this process. The model does not need the package afterwards, and dropping
    /// that frees the memory of the model's file.
    pub fn load(&self, options: &LoadOptions) -> Result<Model> {
        let loaded = native::loader::Model::load(&self.0, options.cpu()).map_err(Error::new)?;
        Model::new(loaded, &self.0.manifest)
    }

    /// A few lines for people on what quantizing did: the sizes, the layers that stayed in float, and the error.
    pub fn quantization_summary(&self) -> Option<&str> {
        self.1.as_deref()
    }

    /// Writes the package to a folder, as `tensmith compile` does. An earlier package there is replaced whole or
    /// not at all, and no other file is touched.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.0.write(folder.as_ref()).map_err(Error::new)
    }
}

impl fmt::Debug for Package {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Package").field("target", &self.0.manifest.target.name()).finish_non_exhaustive()
    }
}
