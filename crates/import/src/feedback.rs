//! `--state OUTPUT=INPUT`: makes states of outputs that the caller would otherwise pass back in.

use rustc_hash::{FxHashMap, FxHashSet};
use tensmith_ir::{Dim, Error, Graph, Op, Result, Scalar, State, Symbol, Tensor, ensure};

/// Each pair is an output and an input. A `*` in both stands for the same text.
pub fn feed_back(graph: &mut Graph, pairs: &[(String, String)]) -> Result<()> {
    let mut matched = Vec::new();
    for (output, input) in pairs {
        matched.extend(matches(graph, output, input)?);
    }
    let (mut inputs, mut outputs) = (FxHashSet::default(), FxHashSet::default());
    for &(output, input) in &matched {
        let name = graph.inputs().nth(input).map_or("", |(name, _)| name);
        ensure!(
            inputs.insert(input) && outputs.insert(output),
            "--state pairs {name:?}, or its output, twice"
        );
    }
    let others = graph.inputs().enumerate().filter(|(position, _)| !inputs.contains(position));
    let given: FxHashSet<Symbol> =
        others.flat_map(|(_, (_, input))| graph.shape(input)).filter_map(Dim::as_symbol).cloned().collect();
    let extended = extended_lengths(graph);
    for (output, input) in matched {
        let (before, after) =
            (graph.ty(graph.main().parameters[input]), graph.ty(graph.main().results[output]));
        // An axis of the state's own that a run adds to is a cache's, and starts empty. One that merely has another
        // name in the output, or is broadcast, is not.
        let grows = |axis: usize| {
            let (dim, Some(next)) = (&before.shape[axis], after.shape.get(axis)) else { return false };
            let Some(symbol) = dim.as_symbol().filter(|symbol| !given.contains(symbol)) else { return false };
            let mut is_sum = true;
            (next - dim).for_each_symbol(&mut |other| is_sum &= other != symbol);
            next != dim && (is_sum || extended.contains(symbol))
        };
        let shape = (0..before.rank()).map(|axis| usize::from(!grows(axis))).collect();
        let initial = Tensor::from_fn(before.dtype, shape, |_| Scalar::from_i64(before.dtype, 0));
        graph.add_state(State { input, output, initial })?;
    }
    Ok(())
}

/// The open lengths along which something is concatenated. A branch or a sliding window hides that in an output's shape.
fn extended_lengths(graph: &Graph) -> FxHashSet<Symbol> {
    let mut lengths = FxHashSet::default();
    for (_, node) in graph.nodes() {
        let Op::Concat { axis } = node.op else { continue };
        lengths.extend(node.inputs.iter().filter_map(|&part| graph.shape(part)[axis].as_symbol()).cloned());
    }
    lengths
}

/// The positions of the outputs that a pattern names, each with that of its input.
fn matches(graph: &Graph, output: &str, input: &str) -> Result<Vec<(usize, usize)>> {
    let stars = [output, input].map(|pattern| pattern.matches('*').count());
    ensure!(stars == [0, 0] || stars == [1, 1], "--state {output}={input} needs one * on each side, or none");
    let is_state = |position: usize| graph.states().iter().any(|state| state.output == position);
    let inputs: FxHashMap<&str, usize> = graph.inputs().map(|(name, _)| name).zip(0..).collect();
    let mut found = Vec::new();
    for (position, (name, _)) in graph.outputs().enumerate() {
        let middle = match output.split_once('*') {
            Some((before, after)) => name.strip_prefix(before).and_then(|rest| rest.strip_suffix(after)),
            None => (name == output).then_some(""),
        };
        let Some(middle) = middle.filter(|_| !is_state(position)) else { continue };
        let wanted = input.replacen('*', middle, 1);
        let input = inputs.get(&*wanted).filter(|&&input| graph.states().iter().all(|it| it.input != input));
        let missing = || absent(&format!("input {wanted:?} for the output {name:?}"), graph.caller_inputs());
        found.push((position, *input.ok_or_else(missing)?));
    }
    if found.is_empty() {
        Err(absent(&format!("output {output:?}"), graph.caller_outputs()))
    } else {
        Ok(found)
    }
}

fn absent<'a, T>(what: &str, present: impl Iterator<Item = (&'a str, T)>) -> Error {
    const LISTED: usize = 12;
    let mut names: Vec<String> = present.take(LISTED + 1).map(|(name, _)| format!("{name:?}")).collect();
    if let Some(last) = names.get_mut(LISTED) {
        *last = "…".into();
    }
    Error::invalid(format!("--state OUTPUT=INPUT: the model has no {what}; it has {}", names.join(", ")))
}

#[cfg(test)]
mod tests {
    use tensmith_ir::text::parse;

    use super::*;

    fn fed(pairs: &[(&str, &str)]) -> Result<Graph> {
        let mut graph = parse(
            "input %x: f32[batch, 1]\ninput %a \"past.0\": f32[batch, n]\ninput %h \"past.1\": f32[m, 3]
             %b = concat %a, %x axis=1\noutput %x \"y\", %h \"next.1\", %b \"next.0\"",
        )?;
        let pairs: Vec<_> = pairs.iter().map(|&(output, input)| (output.into(), input.into())).collect();
        feed_back(&mut graph, &pairs).map(|()| graph)
    }

    #[test]
    fn a_pattern_pairs_by_name_and_only_a_cache_starts_empty() {
        let graph = fed(&[("next.*", "past.*")]).unwrap();
        let states: Vec<_> =
            graph.states().iter().map(|it| (it.output, it.input, it.initial.shape())).collect();
        assert_eq!(states, [(1, 2, &[1, 1][..]), (2, 1, &[1, 0])]);
        assert_eq!(graph.caller_outputs().map(|(name, _)| name).collect::<Vec<_>>(), ["y"]);
    }

    #[test]
    fn an_axis_starts_empty_only_if_a_run_adds_to_it() {
        for (next, length) in [
            ("%next = add %x, %x", 1),
            ("%next = broadcast %s shape=[batch]", 1),
            ("%next = pad %s before=[0] after=[2] value=f32{0}", 0),
            ("%all = concat %s, %x axis=0\n%next = slice %all spans=[{start=n, length=batch, step=1}]", 0),
        ] {
            let source = format!("input %x: f32[batch]\ninput %s: f32[n]\n{next}\noutput %next \"next\"");
            let mut graph = parse(&source).unwrap();
            feed_back(&mut graph, &[("next".into(), "s".into())]).unwrap();
            assert_eq!(graph.states()[0].initial.shape(), [length], "{next}");
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (pairs, part) in [
            (&[("past.*", "next.*")][..], r#"no output "past.*"; it has "y", "next.1", "next.0""#),
            (&[("next.*", "old.*")], r#"no input "old.1" for the output "next.1""#),
            (&[("next.*", "past.0")], "one * on each side"),
            (&[("next.*", "past.*"), ("y", "past.0")], "twice"),
            (&[("y", "past.1")], "is float32[m, 3], but its next value is float32[batch, 1]"),
        ] {
            let error = fed(pairs).unwrap_err().to_string();
            assert!(error.contains(part), "{error}");
        }
    }
}
