//! Runs the file tests as packages for `TENSMITH_TARGET`, which `CC` builds and `TENSMITH_RUNNER` runs.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, fs, thread};

use tensmith_ir::text::parse;
use tensmith_ir::{Result, Tensor};
use tensmith_package::runner::{Program, Toolchain, code_file};
use tensmith_package::{Manifest, Target, native};

use crate::case::{Case, Source};
use crate::runner::{Failure, check_all, check_calls, expect_error, expect_the_reference, is_chosen};

/// How many cases share one run of the C compiler.
const BATCH: usize = 14;
const IN_A_BUFFER: &str = include_str!("in_a_buffer.c");

struct Built {
    source: Source,
    case: Case,
    folder: PathBuf,
    manifest: Manifest,
}

#[test]
#[ignore = "needs a C compiler: see .ci/emulate"]
fn file_tests_in_another_process() {
    let name = env::var("TENSMITH_TARGET").expect("TENSMITH_TARGET names a target");
    let target =
        Target::ALL.into_iter().find(|target| target.name() == name).expect("there is such a target");
    let sources: Vec<Source> = crate::file_cases().into_iter().filter(is_chosen).collect();
    assert!(!sources.is_empty(), "no case is chosen");
    let (batches, failures) = (Mutex::new(sources.chunks(BATCH)), Mutex::new(Vec::new()));
    let next = || batches.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(batch) = next() {
                    let found = check_batch(batch, target);
                    failures.lock().unwrap().extend(found);
                }
            });
        }
    });
    let failures = failures.into_inner().unwrap();
    check_all(sources, |source| {
        let failure = failures.iter().find(|failure| failure.source.name == source.name)?;
        Some(Failure { source, reason: failure.reason.clone() })
    });
}

fn check_batch(sources: &[Source], target: Target) -> Vec<Failure> {
    let (work, mut built, mut failures) = (tempfile::tempdir().unwrap(), Vec::new(), Vec::new());
    for (number, source) in sources.iter().enumerate() {
        match build(source, target, &format!("case{number}"), work.path()) {
            Ok(package) => built.extend(package),
            Err(reason) => failures.push(Failure { source: source.clone(), reason }),
        }
    }
    if !built.is_empty() {
        let program = link(&built, work.path()).unwrap_or_else(|error| panic!("{error}"));
        for (number, Built { source, case, .. }) in built.into_iter().enumerate() {
            failures.extend(check(&case, &program, number).err().map(|reason| Failure { source, reason }));
        }
    }
    failures
}

/// There is no package if the case is rightly refused.
fn build(
    source: &Source,
    target: Target,
    name: &str,
    work: &Path,
) -> std::result::Result<Option<Built>, String> {
    let mut case = Case::parse(&source.text);
    let options = native::Options { name: name.parse()?, ..Default::default() };
    let compiled = parse(&case.graph)
        .and_then(|graph| Ok((tensmith::testing::build(graph.clone(), target, options)?, graph)));
    if let Some(refusal) = &case.refusal {
        return expect_error(compiled, refusal).map(|()| None);
    }
    let (package, graph) = compiled.map_err(|error| error.to_string())?;
    expect_the_reference(&mut case, &graph)?;
    let folder = work.join(name);
    package.write(&folder).map_err(|error| error.to_string())?;
    Ok(Some(Built { source: source.clone(), case, folder, manifest: package.manifest }))
}

fn link(built: &[Built], work: &Path) -> Result<Program> {
    let packages: Vec<_> = built.iter().map(|it| (it.folder.as_path(), &it.manifest)).collect();
    let mut code: Vec<_> = built.iter().map(|it| it.folder.join(code_file(&it.manifest).unwrap())).collect();
    if built[0].manifest.target == Target::C {
        let include = |(file, it): (&PathBuf, &Built)| {
            let name = it.manifest.library.as_ref().unwrap().name.as_str();
            IN_A_BUFFER.replace("$name", name).replace("$file", file.to_str().unwrap())
        };
        let all = work.join("all.c");
        fs::write(&all, String::from_iter(code.iter().zip(built).map(include))).unwrap();
        code = vec![all];
    }
    Toolchain::from_environment().link(&packages, &code, work)
}

/// Runs the calls in one go on one thread, and item by item on three. No bit may differ.
fn check(case: &Case, program: &Program, number: usize) -> std::result::Result<(), String> {
    let mut results: [Vec<Option<Vec<Tensor>>>; 2] = Default::default();
    for ((threads, budget), results) in [(1, 0), (3, 1)].into_iter().zip(&mut results) {
        let mut process = program.start(number, threads, None).map_err(|error| error.to_string())?;
        check_calls(case, |inputs| {
            let outputs =
                process.set_inputs(inputs).and_then(|()| process.run(budget)).and_then(|_| process.outputs());
            results.push(outputs.clone().ok());
            outputs
        })
        .and_then(|()| process.close().map_err(|error| error.to_string()))
        .map_err(|reason| format!("{threads} threads: {reason}"))?;
    }
    if results[0] == results[1] { Ok(()) } else { Err("the results differ from those on one thread".into()) }
}
