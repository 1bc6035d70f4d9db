//! `--output`: keeps the operators and inputs of a subgraph that some of its tensors need.

use tensmith_ir::Result;

use super::schema::{Operator, Subgraph};
use crate::cut::{ambiguous, unknown};

pub fn cut(subgraph: &mut Subgraph<'_>, outputs: &[String]) -> Result<()> {
    subgraph.outputs = outputs.iter().map(|name| find(subgraph, name)).collect::<Result<_>>()?;
    let (mut tensors, mut operators) = needs(subgraph, |_| false);
    // A variable is read in one run as another has left it, so then all that may write one stays.
    let uses_variables = |operator: &Operator<'_>| {
        matches!(&*operator.name, "READ_VARIABLE" | "ASSIGN_VARIABLE")
            || !operator.callees.is_empty()
            || operator.inputs.iter().flatten().any(|&input| subgraph.tensors[input].is_variable)
    };
    let has_variables = subgraph.tensors.iter().zip(&tensors).any(|(tensor, &is_needed)| {
        is_needed && (tensor.is_variable || tensor.kind == super::tensor::Kind::Resource)
    });
    let calls =
        subgraph.operators.iter().zip(&operators).any(|(it, &is_kept)| is_kept && !it.callees.is_empty());
    if has_variables || calls {
        (tensors, operators) = needs(subgraph, uses_variables);
    }
    let mut operators = operators.into_iter();
    subgraph.operators.retain(|_| operators.next() == Some(true));
    subgraph.inputs.retain(|&input| tensors[input]);
    Ok(())
}

/// For each tensor and each operator, whether the outputs need it, or an operator that `stays`.
fn needs(subgraph: &Subgraph<'_>, stays: impl Fn(&Operator<'_>) -> bool) -> (Vec<bool>, Vec<bool>) {
    let (mut tensors, mut operators) =
        (vec![false; subgraph.tensors.len()], vec![false; subgraph.operators.len()]);
    subgraph.outputs.iter().for_each(|&output| tensors[output] = true);
    for (operator, is_needed) in subgraph.operators.iter().zip(&mut operators).rev() {
        *is_needed = stays(operator) || operator.outputs.iter().any(|&output| tensors[output]);
        operator.inputs.iter().flatten().for_each(|&input| tensors[input] |= *is_needed);
    }
    (tensors, operators)
}

/// A tensor goes by its name, or by that with `#` and its index.
fn find(subgraph: &Subgraph<'_>, name: &str) -> Result<usize> {
    let named = |name: &str| -> Vec<usize> {
        (0..subgraph.tensors.len()).filter(|&index| subgraph.tensors[index].name == name).collect()
    };
    match named(name)[..] {
        [index] => Ok(index),
        [first, second, ..] => {
            Err(ambiguous(name, &format!("add the index of one, such as #{first} or #{second}")))
        }
        [] => {
            let indexed = name.rsplit_once('#').and_then(|(name, index)| Some((name, index.parse().ok()?)));
            let computed = subgraph.operators.iter().flat_map(|operator| &operator.outputs);
            let index = indexed.filter(|(name, index)| named(name).contains(index)).map(|(_, index)| index);
            index.ok_or_else(|| unknown(name, computed.map(|&index| subgraph.tensors[index].name.as_str())))
        }
    }
}
