//! The text of a generated module: `runtime.rs`, and a struct each for the inputs, the outputs and the state.

use std::collections::BTreeSet;

use tensmith_package::native::Name;
use tensmith_package::{Manifest, TensorInfo};

use crate::{ElementType, Result};

const RUNTIME: &str = include_str!("runtime.rs");

/// Those of every edition, with the reserved words.
const KEYWORDS: &str = "Self abstract as async await become box break const continue crate do dyn else enum \
    extern false final fn for gen if impl in let loop macro match mod move mut override priv pub ref return self \
    static struct super trait true try type typeof unsafe unsized use virtual where while yield";

fn is_keyword(word: &str) -> bool {
    KEYWORDS.split(' ').any(|keyword| keyword == word)
}

pub fn is_module_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !is_keyword(name)
}

pub fn module(name: &str, prefix: &Name, object: &str, manifest: &Manifest) -> Result<String> {
    let runtime = RUNTIME.replace("$prefix", prefix.as_str()).replace("$object", object);
    let inputs = structure("Inputs", "What a run takes.", "input", &manifest.inputs)?;
    let outputs = structure("Outputs", "What a run gives.", "output", &manifest.outputs)?;
    let state = structure("State", "What an instance keeps between runs.", "state", &manifest.state)?;
    Ok(format!(
        "// Written by {}: change the build script rather than this file.\n\
         #[allow(unused, unreachable_pub, unsafe_code, clippy::pedantic, clippy::nursery, clippy::restriction)]\n\
         pub mod {name} {{\n{runtime}{inputs}{outputs}{state}}}\n",
        manifest.compiler
    ))
}

fn structure(name: &str, purpose: &str, role: &str, tensors: &[TensorInfo]) -> Result<String> {
    let (mut fields, mut written, mut read) = (String::new(), String::new(), String::new());
    for (index, (field, tensor)) in field_names(role, tensors).iter().zip(tensors).enumerate() {
        // The model's names are quoted twice: once to stay on one line of the comment, and once for Rust.
        let comment = format!("`{:?}: {}`", tensor.name, tensor.to_string().escape_debug());
        fields += &format!("    #[doc = {comment:?}]\n    pub {field}: {},\n", rust_type(tensor)?);
        written += &format!("            self.{field}.raw(),\n");
        read += &format!("            {field}: unsafe {{ Tensor::read(tensor({index})) }},\n");
    }
    let mut derived = "Clone, Copy, Debug";
    if tensors.is_empty() {
        derived = "Clone, Copy, Debug, Default";
        fields = "    nothing: ::std::marker::PhantomData<&'a ()>,\n".into();
        read = "            nothing: ::std::marker::PhantomData,\n".into();
    }
    let count = tensors.len();
    Ok(format!(
        "
/// {purpose}
#[derive({derived})]
pub struct {name}<'a> {{
{fields}}}

impl {name}<'_> {{
    fn raw(&self) -> [ffi::Tensor; {count}] {{
        [
{written}        ]
    }}

    unsafe fn read(tensor: impl Fn(usize) -> *const ffi::Tensor) -> Self {{
        Self {{
{read}        }}
    }}
}}
"
    ))
}

fn rust_type(tensor: &TensorInfo) -> Result<String> {
    let (element, rank) = (tensor.element_type.parse()?, tensor.dims.len());
    Ok(match element {
        ElementType::String => format!("Tensor<'a, Utf8, {}>", rank + 1),
        ElementType::F16 => format!("Tensor<'a, F16, {rank}>"),
        // The others are called as Rust's own types are.
        _ => format!("Tensor<'a, {}, {rank}>", format!("{element:?}").to_lowercase()),
    })
}

/// Distinct identifiers in snake case. A name that is one already stays as it is.
fn field_names(role: &str, tensors: &[TensorInfo]) -> Vec<String> {
    let kept = tensors.iter().filter(|tensor| identifier(role, &tensor.name) == tensor.name);
    let mut taken: BTreeSet<String> = kept.map(|tensor| tensor.name.clone()).collect();
    let name = |tensor: &TensorInfo| {
        let stem = identifier(role, &tensor.name);
        let (mut name, mut number) = (stem.clone(), 1);
        while stem != tensor.name && !taken.insert(name.clone()) {
            number += 1;
            name = format!("{}_{number}", stem.trim_end_matches('_'));
        }
        name
    };
    tensors.iter().map(name).collect()
}

fn identifier(role: &str, name: &str) -> String {
    let (mut spaced, mut previous) = (String::new(), ' ');
    for c in name.chars() {
        if c.is_ascii_uppercase() && previous.is_ascii_lowercase() {
            spaced.push(' ');
        }
        spaced.push(if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { ' ' });
        previous = c;
    }
    let needs_role = !spaced.trim_start().starts_with(|c: char| c.is_ascii_alphabetic());
    let words: Vec<_> = needs_role.then_some(role).into_iter().chain(spaced.split_whitespace()).collect();
    let joined = words.join("_");
    if is_keyword(&joined) { joined + "_" } else { joined }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_names_become_distinct_fields() {
        let pairs = [
            ("past.0.key", "past_0_key"),
            ("stateN", "state_n"),
            ("495", "output_495"),
            ("", "output"),
            ("é😀", "output_2"),
            ("type", "type_"),
            ("Type", "type_2"),
            ("a/b", "a_b_3"),
            ("a_b", "a_b"),
            ("a_b_2", "a_b_2"),
        ];
        let tensor = |name: &str| TensorInfo { name: name.into(), element_type: "bool".into(), dims: vec![] };
        assert_eq!(field_names("output", &pairs.map(|pair| tensor(pair.0))), pairs.map(|pair| pair.1));
    }

    #[test]
    fn a_module_has_a_plain_name() {
        assert!(is_module_name("digits_2"));
        assert!(!["", "2", "a-b", "mod", "../a"].into_iter().any(is_module_name));
    }
}
