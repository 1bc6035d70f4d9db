//! Calls through addresses. C wants the caller and the callee to agree on their types, and the kernel IR has only
//! integers. The few kinds of callback differ in their counts of parameters or in their results, and are told by them.

use tensmith_kernel::{FunctionId, Type};

use super::{Unit, list};
use crate::Error;

struct Callback {
    parameters: &'static [&'static str],
    result: Option<(Type, &'static str)>,
}

const CALLBACKS: [Callback; 4] = [
    // A task, and the parallel-for that runs it.
    Callback { parameters: &["void *", "size_t"], result: None },
    Callback { parameters: &["void *", "size_t", "ts_task", "void *"], result: None },
    // A host op.
    Callback {
        parameters: &["void *", "const struct tensmith_host_call *"],
        result: Some((Type::I32, "int")),
    },
    // The life of a thread.
    Callback { parameters: &["void *"], result: Some((Type::Index, "void *")) },
];

impl Callback {
    fn find(parameters: usize, result: Option<Type>) -> Result<&'static Self, Error> {
        let fits = |it: &&Self| it.parameters.len() == parameters && it.result.map(|(ty, _)| ty) == result;
        CALLBACKS.iter().find(fits).ok_or(Error::Unsupported("this kind of callback"))
    }

    fn result_type(&self) -> &str {
        self.result.map_or("void", |(_, name)| name)
    }
}

pub fn call(address: &str, arguments: &[String], result: Option<Type>) -> Result<String, Error> {
    let callback = Callback::find(arguments.len(), result)?;
    let (gives, takes) = (callback.result_type(), callback.parameters.join(", "));
    let arguments =
        callback.parameters.iter().zip(arguments).map(|(ty, it)| format!("({ty})(uintptr_t){it}"));
    let cast = match result {
        None => "",
        Some(Type::I32) => "(ts_i32)",
        Some(_) => "(uintptr_t)",
    };
    Ok(format!("{cast}(({gives} (*)({takes}))(uintptr_t){address})({})", list(arguments)))
}

pub fn adapter_name(unit: &Unit<'_>, id: FunctionId) -> String {
    format!("{}_callback", unit.name(id))
}

/// What stands for a function whose address is taken. It has no heap to give: tasks and threads allocate nothing.
pub fn adapter(unit: &Unit<'_>, id: FunctionId) -> Result<String, Error> {
    let function = &unit.module[id];
    let callback = Callback::find(function.body.parameters.len(), function.result_type())?;
    let parameters = list(callback.parameters.iter().enumerate().map(|(at, ty)| format!("{ty} p{at}")));
    let call = unit.call(id, "0", (0..callback.parameters.len()).map(|at| format!("(uintptr_t)p{at}")));
    let (gives, name) = (callback.result_type(), adapter_name(unit, id));
    let body = if callback.result.is_some() { format!("return ({gives})(uintptr_t){call}") } else { call };
    Ok(format!("static {gives} {name}({parameters}) {{ {body}; }}\n\n"))
}
