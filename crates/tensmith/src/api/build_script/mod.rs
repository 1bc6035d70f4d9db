//! Compiling from a build script: an object for Cargo to link, and a module of Rust in front of it.

mod source;
// It is text for `source`. Naming it here has it formatted.
#[cfg(false)]
mod runtime;

use std::env;
use std::path::{Path, PathBuf};

use tensmith_package::native::{Library, Name};
use xxhash_rust::xxh3::xxh3_64;

use super::{CompileOptions, Error, Os, Package, Result, Target, compile};
use crate::failure::Failure;
use crate::files;

/// From a build script, compiles a model into the crate that is being built, with its weights. The program then
/// needs neither tensmith nor a file.
///
/// ```no_run
/// // build.rs
/// tensmith::build_module("digits", "digits.onnx", &tensmith::CompileOptions::default())?;
/// # Ok::<(), tensmith::Error>(())
/// ```
///
/// The crate gets the module `digits` from `include!(concat!(env!("OUT_DIR"), "/digits.rs"))`. There, each of the
/// model's inputs and outputs is a field with its own element type and rank.
///
/// The code is for any processor of Cargo's target, so the options' `target`, `os`, `name` and `embed_weights`
/// have no effect. Cargo is told to run the script again when a file that went into the model changes.
pub fn build_module(name: &str, model: impl AsRef<Path>, options: &CompileOptions) -> Result<()> {
    let (model, folder) = (model.as_ref(), PathBuf::from(from_cargo("OUT_DIR")?));
    if !source::is_module_name(name) {
        return Err(Error::invalid(format!(
            "{name:?} cannot name a module: write a letter and then letters, digits or _, and no keyword"
        )));
    }
    if let Some(op) = options.host_ops.first() {
        return Err(Error::unsupported(format!(
            "a generated module cannot call the host op {op:?}; define it in an op library, or use tensmith::compile"
        )));
    }
    let (prefix, (target, os)) = (symbol_prefix(name)?, platform()?);
    let options = CompileOptions {
        target,
        os: Some(os),
        name: Some(prefix.to_string()),
        embed_weights: true,
        ..options.clone()
    };
    let mut sources = sources(model, &options);
    let Package(package, _) = compile::build(&options, |bindings| {
        let (read, beside) = tensmith_import::with_files_read(|| files::read_model(model, bindings));
        sources.extend(beside);
        read
    })?;

    let object = package.manifest.library.as_ref().map(Library::object).unwrap_or_default();
    let code = package.file(&object).and_then(|content| content.to_vec().ok());
    let code = code.ok_or_else(|| Error::new(Failure::bug("a native package has no object")))?;
    let module = source::module(name, &prefix, &object, &package.manifest)?;
    files::write(&folder.join(&object), &code).map_err(Error::new)?;
    files::write(&folder.join(format!("{name}.rs")), module.as_bytes()).map_err(Error::new)?;

    println!("cargo::rustc-link-search=native={}", one_line(&folder)?);
    for path in sources {
        println!("cargo::rerun-if-changed={}", one_line(&path)?);
    }
    Ok(())
}

fn from_cargo(variable: &str) -> Result<String> {
    env::var(variable).map_err(|error| {
        Error::invalid(format!("build_module is for build scripts, where Cargo sets {variable}: {error}"))
    })
}

fn platform() -> Result<(Target, Os)> {
    let part = |name: &str| from_cargo(&format!("CARGO_CFG_TARGET_{name}"));
    let target = match (&*part("ARCH")?, &*part("POINTER_WIDTH")?, &*part("ENDIAN")?) {
        ("x86_64", "64", _) => Some(Target::X86_64),
        ("aarch64", "64", "little") => Some(Target::Aarch64),
        _ => None,
    };
    let os = match &*part("OS")? {
        "linux" => Some(Os::Linux),
        "macos" => Some(Os::Macos),
        "windows" => Some(Os::Windows),
        _ => None,
    };
    let triple = from_cargo("TARGET")?;
    target.zip(os).ok_or_else(|| {
        Error::unsupported(format!(
            "a generated module is for Linux, macOS or Windows on x86-64 or aarch64, and not for {triple}"
        ))
    })
}

/// One program may hold several crates, or versions of one, whose modules have the same name.
fn symbol_prefix(module: &str) -> Result<Name> {
    let whole = [&from_cargo("CARGO_PKG_NAME")?, &from_cargo("CARGO_PKG_VERSION")?, module].join(" ");
    format!("model_{module:.32}_{:016x}", xxh3_64(whole.as_bytes())).try_into().map_err(Error::invalid)
}

/// The files and folders that the arguments name.
fn sources(model: &Path, options: &CompileOptions) -> Vec<PathBuf> {
    let CompileOptions { op_libraries, calibrate, tokenizer, recipe, .. } = options;
    let tuned = recipe.iter().map(|recipe| recipe.with_file_name(tensmith_package::RECIPE_DATA));
    let named = op_libraries.iter().chain(calibrate).chain(tokenizer).chain(recipe).cloned();
    // For Cargo, a file that is missing has always changed.
    named.chain(tuned.filter(|file| file.exists())).chain([model.into()]).collect()
}

/// Cargo reads what a build script prints as commands, one on each line.
fn one_line(path: &Path) -> Result<&str> {
    let text = path.to_str().filter(|text| !text.contains(['\n', '\r']));
    text.ok_or_else(|| Error::invalid(format!("Cargo cannot be told of the path {path:?}")))
}
