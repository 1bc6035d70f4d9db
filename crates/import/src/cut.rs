//! What the importers share of `--output`.

use tensmith_ir::Error;

use crate::signature::list;

/// Says that no tensor has a name. It shows those whose names hold that one, or else the model's last.
pub fn unknown<'a>(name: &str, tensors: impl Iterator<Item = &'a str>) -> Error {
    const LISTED: usize = 8;
    let (mut names, wanted): (Vec<&str>, _) = (tensors.collect(), name.to_lowercase());
    let is_like = |other: &&str| other.to_lowercase().contains(&wanted);
    let kind = if names.iter().any(is_like) {
        names.retain(is_like);
        "with such names"
    } else {
        "in it"
    };
    let last = list(names[names.len().saturating_sub(LISTED)..].iter().copied());
    Error::invalid(format!("--output: the model has no tensor {name:?}; the last ones {kind} are: {last}"))
}

pub fn ambiguous(name: &str, remedy: &str) -> Error {
    Error::invalid(format!("--output: several tensors are named {name:?}; {remedy}"))
}
