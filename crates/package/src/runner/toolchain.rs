//! The user's C compiler and emulator.

use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use tensmith_ir::{Error, Result};

use super::Process;
use crate::native::{Cpu, Library};
use crate::{Manifest, WEIGHTS};

const SERVER: &str = include_str!("server.c");
/// Of a compiler's complaints, the lines that are shown.
const SHOWN_LINES: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Toolchain {
    /// A program and its options.
    compiler: Vec<String>,
    /// What comes before a program on its command line. It may be nothing.
    runner: Vec<String>,
    /// Whether the compiler is the host's own, with no options from the user.
    is_plain: bool,
}

/// A variable's words. A file's name is one word, even with spaces in it.
fn words(variable: &str) -> Vec<String> {
    let text = env::var_os(variable).unwrap_or_default();
    let text = text.to_string_lossy();
    if Path::new(&*text).is_file() {
        return vec![text.into()];
    }
    text.split_whitespace().map(String::from).collect()
}

impl Toolchain {
    /// From `CC`, `CFLAGS` and `TENSMITH_RUNNER`.
    pub fn from_environment() -> Self {
        Self::new(words("CC"), words("CFLAGS"), words("TENSMITH_RUNNER"))
    }

    fn new(mut compiler: Vec<String>, flags: Vec<String>, runner: Vec<String>) -> Self {
        let is_plain = compiler.is_empty() && flags.is_empty();
        let is_default = is_plain && runner.is_empty();
        compiler.extend(compiler.is_empty().then(|| "cc".into()));
        compiler.extend(flags);
        if !compiler[1..].iter().any(|word| word.starts_with("-O")) {
            compiler.push("-O2".into());
        }
        // Compilers for other processors may not know this option.
        compiler.extend((is_default && cfg!(target_arch = "x86_64")).then(|| "-march=native".into()));
        Self { compiler, runner, is_plain }
    }

    /// Refuses machine code that these tools cannot be meant for, before a linker complains of its format.
    pub fn check(&self, manifest: &Manifest) -> Result<()> {
        let Some(library) = manifest.library.as_ref().filter(|library| !library.cpus.is_empty()) else {
            return Ok(());
        };
        let architecture = if library.cpus.contains(&Cpu::Neon) || library.cpus.contains(&Cpu::NeonDot) {
            "aarch64"
        } else {
            "x86_64"
        };
        let os = library.os.name();
        let hint = if os != env::consts::OS && (self.is_plain || !self.has_runner()) {
            format!("link it to a program on {os}, or compile the model for this system")
        } else if architecture != env::consts::ARCH && self.is_plain {
            format!(
                "name a C compiler and an emulator for it: CC={architecture}-linux-gnu-gcc \
                 TENSMITH_RUNNER='qemu-{architecture} -L /usr/{architecture}-linux-gnu'"
            )
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!(
            "this host cannot run a package for {os} on {architecture}\nhint: {hint}"
        )))
    }

    pub fn has_runner(&self) -> bool {
        !self.runner.is_empty()
    }

    /// For people: how the code is built and started.
    pub fn describe(&self) -> String {
        let runner = self.has_runner().then(|| format!(" under `{}`", self.runner.join(" ")));
        format!("built by `{}`{}", self.compiler.join(" "), runner.unwrap_or_default())
    }

    /// Builds one server, in the folder `work`, for packages whose libraries have different names. `code` are the
    /// C files or objects that define those libraries.
    pub fn link(&self, packages: &[(&Path, &Manifest)], code: &[PathBuf], work: &Path) -> Result<Program> {
        let (mut headers, mut list, mut weights) = (String::new(), String::new(), Vec::new());
        for &(folder, manifest) in packages {
            let Some(Library { name, cpus, embedded_weights, .. }) = &manifest.library else {
                return Err(Error::invalid(format!("{} has no C API", folder.display())));
            };
            let header = folder.join(name.header());
            headers += &fs::read_to_string(&header).map_err(failed("read", &header))?;
            let variant = if cpus.is_empty() { format!("{name}_variant()") } else { "\"\"".into() };
            list += &format!(" X({name}, {variant})");
            weights.push(if *embedded_weights { PathBuf::new() } else { folder.join(WEIGHTS) });
        }
        let (source, path) = (work.join("server.c"), work.join(format!("server{}", env::consts::EXE_SUFFIX)));
        let (before, after) = SERVER.split_once("/* $models */").expect("the server has a place for them");
        fs::write(&source, format!("{before}{headers}\n#define FOR_EACH_MODEL(X){list}{after}"))
            .map_err(failed("write", &source))?;

        let mut command = Command::new(&self.compiler[0]);
        command.args(&self.compiler[1..]).arg("-o").arg(&path).arg(&source);
        for file in code {
            // A relative path could look like an option.
            command.arg(file.metadata().and_then(|_| path::absolute(file)).map_err(failed("read", file))?);
        }
        self.compile(command.args(["-lm", "-pthread"]))?;
        Ok(Program { runner: self.runner.clone(), path, weights })
    }

    fn compile(&self, command: &mut Command) -> Result<()> {
        let hint = "hint: name a C compiler for the package's processor in the variable CC";
        let output = command.stdin(Stdio::null()).output().map_err(|error| {
            Error::invalid(format!("cannot start the C compiler {}: {error}\n{hint}", self.compiler[0]))
        })?;
        if output.status.success() {
            return Ok(());
        }
        let complaints = String::from_utf8_lossy(&output.stderr);
        let shown: String = complaints.lines().take(SHOWN_LINES).map(|line| format!("  {line}\n")).collect();
        let compiler = self.compiler.join(" ");
        Err(Error::invalid(format!(
            "`{compiler}` cannot build the package ({})\n{shown}{hint}",
            output.status
        )))
    }
}

fn failed(action: &'static str, path: &Path) -> impl FnOnce(std::io::Error) -> Error {
    move |error| Error::invalid(crate::Error::io(action, path)(error).to_string())
}

/// A server that has been built.
pub struct Program {
    runner: Vec<String>,
    path: PathBuf,
    /// For each package, the file of its weights, or nothing if they are embedded.
    weights: Vec<PathBuf>,
}

impl Program {
    /// Loads the package with this position among those that were linked, and makes an instance of it.
    pub fn start(&self, package: usize, threads: usize, cpu: Option<Cpu>) -> Result<Process> {
        let mut words = self.runner.iter().map(Path::new).chain([self.path.as_path()]);
        let mut command = Command::new(words.next().expect("the path is there"));
        let numbers = [package, threads, cpu.map_or(0, |cpu| cpu as usize)];
        command.args(words).args(numbers.map(|number| number.to_string())).arg(&self.weights[package]);
        Process::spawn(command, self.runner.first().map_or("the package's program", String::as_str))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe(compiler: &str, flags: &str, runner: &str) -> String {
        let words = |text: &str| text.split_whitespace().map(String::from).collect();
        Toolchain::new(words(compiler), words(flags), words(runner)).describe()
    }

    #[test]
    fn only_what_the_user_leaves_open_is_chosen() {
        assert_eq!(describe("zig cc", "", "qemu -cpu max"), "built by `zig cc -O2` under `qemu -cpu max`");
        assert_eq!(describe("gcc -O1", "", ""), "built by `gcc -O1`");
        assert_eq!(describe("", "-Os -g", ""), "built by `cc -Os -g`");
        assert_eq!(describe("", "", "valgrind"), "built by `cc -O2` under `valgrind`");
        assert_eq!(describe("", "", "").contains("-march=native"), cfg!(target_arch = "x86_64"));
    }

    #[test]
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    fn foreign_code_needs_foreign_tools() {
        use crate::native::Os;
        let check = |os, compiler: &[String]| {
            let library = Some(Library { os, cpus: vec![Cpu::Neon], ..Library::default() });
            let manifest = Manifest { library, ..Manifest::new(crate::Target::Aarch64) };
            Toolchain::new(compiler.into(), Vec::new(), Vec::new())
                .check(&manifest)
                .map_err(|it| it.to_string())
        };
        assert!(check(Os::Linux, &[]).unwrap_err().contains("TENSMITH_RUNNER='qemu-aarch64"));
        assert_eq!(check(Os::Linux, &["cross".into()]), Ok(()));
        assert!(check(Os::Macos, &["cross".into()]).unwrap_err().contains("a program on macos"));
    }
}
