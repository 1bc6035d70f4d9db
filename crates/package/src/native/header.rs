//! `model.h`, from its template.

use tensmith_kernel::abi;

use super::api::{PORTABLE, STATUSES};
use super::{Cpu, Name};
use crate::{Manifest, TensorInfo};

const TEMPLATE: &str = include_str!("../../c/model.h");
/// Of a line that describes a tensor. Compilers need not take lines of any length.
const LONGEST: usize = 200;

pub fn header(manifest: &Manifest, name: &Name) -> String {
    let statuses = STATUSES.iter().map(|(code, constant, text)| format!("{constant} = {code}, /* {text} */"));
    let types = abi::ELEMENT_TYPES.iter().map(|(code, name, _)| format!("{} = {code},", name.to_uppercase()));
    let cpus = Cpu::ALL.iter().map(|cpu| (cpu.name(), cpu.code())).chain([PORTABLE]);
    let cpus = cpus.map(|(name, code)| format!("CPU_{} = {code},", name.to_uppercase()));
    let mut signature = list("Inputs", &manifest.inputs) + &list("Outputs", &manifest.outputs);
    if !manifest.state.is_empty() {
        signature += &list("State", &manifest.state);
    }
    TEMPLATE
        .replace("$statuses", &constants(statuses))
        .replace("$types", &constants(types))
        .replace("$cpus", &constants(cpus))
        .replace("$most_threads", &abi::MOST_WORKERS.to_string())
        .replace("$inputs", &manifest.inputs.len().to_string())
        .replace("$outputs", &manifest.outputs.len().to_string())
        .replace("$states", &manifest.state.len().to_string())
        .replace("$name", name.as_str())
        // Last, so that nothing in the model's names is taken for a placeholder.
        .replace("$signature", &signature)
}

fn constants(lines: impl Iterator<Item = String>) -> String {
    lines.map(|line| format!("  TENSMITH_{line}\n")).collect()
}

fn list(title: &str, tensors: &[TensorInfo]) -> String {
    let line = |(index, tensor): (usize, &TensorInfo)| {
        format!(" *   {index}: {}\n", comment(&format!("\"{}\" {tensor}", tensor.name)))
    };
    format!(" * {title}:\n{}", tensors.iter().enumerate().map(line).collect::<String>())
}

/// Text that can neither end a comment nor start one, and has no trigraph or line continuation.
fn comment(text: &str) -> String {
    let plain = |c: char| if matches!(c, ' '..='~') && !matches!(c, '\\' | '?') { c } else { '_' };
    let text: String = text.chars().take(LONGEST).map(plain).collect();
    text.replace("*/", "* /").replace("/*", "/ *")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_inside_its_comment() {
        assert_eq!(comment("a*/b/*/c**//\n??/\\\u{202e}"), "a* /b/ * /c** //___/__");
    }
}
