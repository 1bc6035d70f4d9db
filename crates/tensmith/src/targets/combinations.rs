//! The error for an option that only some targets take.

use tensmith_package::Target;

use crate::failure::{Failure, Result};

/// Refuses an option that is given to a target which does not take it, and lists those that do.
pub fn require(option: &str, is_given: bool, target: Target, takes_it: fn(Target) -> bool) -> Result<()> {
    if !is_given || takes_it(target) {
        return Ok(());
    }
    let names: Vec<&str> = Target::ALL.into_iter().filter(|&it| takes_it(it)).map(Target::name).collect();
    Err(Failure::usage(format!("the target {} does not take {option}", target.name()))
        .with_hint(&format!("leave that out, or compile for one of these: {}", names.join(", "))))
}
