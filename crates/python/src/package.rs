//! Compiling, on a thread of its own. The caller's thread stays free to hear of progress, and of Ctrl-C.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::{panic, thread};

use pyo3::prelude::*;
use tensmith::cli::embedded::{self, Values};

use crate::errors::{InternalError, LimitError, exception};
use crate::model::{BETWEEN_SIGNALS, Model, load_options};

#[pyclass(frozen, module = "tensmith._native")]
pub struct Package(tensmith::Package);

#[pymethods]
impl Package {
    fn manifest(&self) -> String {
        embedded::manifest(&self.0)
    }

    fn quantization_summary(&self) -> Option<&str> {
        self.0.quantization_summary()
    }

    fn save(&self, py: Python<'_>, folder: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.save(folder)).map_err(exception)
    }

    fn load(&self, py: Python<'_>, cpu: Option<&str>) -> PyResult<Model> {
        let options = load_options(cpu)?;
        py.detach(|| self.0.load(&options)).map(Model).map_err(exception)
    }
}

/// Each option of `tensmith compile`, with how many values it takes.
#[pyfunction]
pub fn compile_options() -> BTreeMap<String, &'static str> {
    let word = |values| match values {
        Values::None => "none",
        Values::One => "one",
        Values::Many => "many",
    };
    embedded::options().into_iter().map(|(name, values)| (name, word(values))).collect()
}

enum Event {
    Progress(&'static str, usize, usize),
    Notice(String),
    Done(tensmith::Result<Box<tensmith::Package>>),
}

/// After an exception the compiler's thread goes on until it next has something to say, and its work is dropped.
#[pyfunction]
pub fn compile(
    py: Python<'_>,
    words: Vec<OsString>,
    progress: Option<Bound<'_, PyAny>>,
    notice: Bound<'_, PyAny>,
) -> PyResult<Package> {
    let (sender, mut events) = mpsc::channel();
    let work = move || {
        let send = |event| sender.send(event).unwrap_or_else(|_| panic::resume_unwind(Box::new("abandoned")));
        let progress = |stage, done, total| send(Event::Progress(stage, done, total));
        let notice = |text: &str| send(Event::Notice(text.into()));
        send(Event::Done(embedded::compile(words, &progress, &notice).map(Box::new)));
    };
    let worker = thread::Builder::new().name("tensmith".into()).stack_size(tensmith::STACK_BYTES).spawn(work);
    worker.map_err(|error| LimitError::new_err(format!("cannot start a thread: {error}")))?;
    loop {
        let events = &mut events;
        let event = py.detach(move || events.recv_timeout(BETWEEN_SIGNALS));
        py.check_signals()?;
        match (event, &progress) {
            (Ok(Event::Done(package)), _) => return package.map(|it| Package(*it)).map_err(exception),
            (Ok(Event::Notice(text)), _) => drop(notice.call1((text,))?),
            (Ok(Event::Progress(stage, done, total)), Some(tell)) => drop(tell.call1((stage, done, total))?),
            (Ok(Event::Progress(..)), None) | (Err(RecvTimeoutError::Timeout), _) => {}
            (Err(RecvTimeoutError::Disconnected), _) => {
                return Err(InternalError::new_err("the compiler has panicked; standard error says where"));
            }
        }
    }
}
