//! Compiling in a process of its own, which yields the processor to requests, can be stopped, gives all its
//! memory back, and takes nothing with it if it dies. That process is this program, under another name.

use std::io::{self, BufRead, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, process, thread};

use serde::{Deserialize, Serialize};

use super::files;
use super::spec::Spec;

const NAME: &str = "tensmith-serve: compiling";

/// The running program, even if its file has been replaced.
pub const PROGRAM: &str = "/proc/self/exe";

#[derive(Deserialize, Serialize)]
pub struct Job {
    pub spec: Spec,
    /// Whether the model is one file. It then gets no access to its folder, so that no file which the cache
    /// knows nothing of can become part of a package.
    pub is_one_file: bool,
    pub output: PathBuf,
}

/// Does the job, unless it turns out not to be wanted any more.
pub fn compile(job: &Job, is_wanted: &dyn Fn() -> bool) -> Result<(), String> {
    let supervise = || -> io::Result<_> {
        let line = serde_json::to_string(job)? + "\n";
        let mut errors = tempfile::tempfile_in(&job.output)?;
        let mut command = Command::new(PROGRAM);
        // In a group of its own it does not see Ctrl-C, which is for the server to act on.
        command.arg0(NAME).process_group(0).stdin(Stdio::piped()).stdout(Stdio::null());
        let mut child = command.stderr(errors.try_clone()?).spawn()?;
        let mut lifeline = child.stdin.take();
        // If this fails the child has died, and its status says more.
        let _ = lifeline.as_mut().map(|pipe| pipe.write_all(line.as_bytes()));
        let mut pause = Duration::from_millis(2);
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            if !is_wanted() {
                child.kill()?;
            }
            thread::sleep(pause);
            pause = (pause * 5 / 4).min(Duration::from_millis(100));
        };
        let mut message = String::new();
        errors.rewind()?;
        errors.read_to_string(&mut message)?;
        Ok((status, message))
    };
    match supervise().map_err(|error| format!("cannot run the compiler: {error}"))? {
        (status, _) if status.success() => Ok(()),
        (status, message) if status.code() == Some(1) => Err(message.trim().into()),
        (status, message) => Err(format!("the compiler died ({status}) {message}").trim().into()),
    }
}

pub fn is_this_process() -> bool {
    env::args_os().next().is_some_and(|name| name == NAME)
}

/// The child's side of [`compile`].
pub fn main() -> Result<(), String> {
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line).map_err(|error| error.to_string())?;
    let Job { spec, is_one_file, output } = serde_json::from_str(&line).map_err(|error| error.to_string())?;
    // The pipe ends when the server does, however that happens.
    thread::spawn(|| {
        let _ = io::stdin().read_line(&mut String::new());
        process::exit(1);
    });
    let _ = rustix::process::nice(5);

    let (path, options) = (spec.path.clone(), spec.compile_options());
    let package = match is_one_file {
        true => tensmith::compile_bytes(files::read(&path)?, &options).map_err(in_file(&path))?,
        false => tensmith::compile(&path, &options).map_err(|error| error.to_string())?,
    };
    package.save(output).map_err(|error| error.to_string())
}

fn in_file(path: &Path) -> impl Fn(tensmith::Error) -> String {
    move |error| format!("{}: {error}", path.display())
}
