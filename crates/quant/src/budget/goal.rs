//! What a budget asks of a model's outputs, and how they are scored.

use std::fmt;

use tensmith_ir::{Dim, Graph, Result, Tensor, Type, Value, ensure};

use crate::Deviation;

/// How close the quantized model must stay to the float one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Budget {
    /// Every float output has at least this ratio of signal to noise, in decibels.
    Sqnr(f64),
    /// The first output of scores has the same best class in at least this many per cent of its rows.
    Agreement(f64),
}

impl Budget {
    pub fn is_valid(self) -> bool {
        match self {
            Self::Sqnr(decibels) => decibels.is_finite(),
            Self::Agreement(percent) => percent > 0.0 && percent <= 100.0,
        }
    }

    pub fn least(self) -> f64 {
        let (Self::Sqnr(least) | Self::Agreement(least)) = self;
        least
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqnr(decibels) => write!(f, "{decibels} dB"),
            Self::Agreement(percent) => write!(f, "{percent}% agreement"),
        }
    }
}

/// What a mix reached.
#[derive(Clone, Debug)]
pub struct Score {
    /// In the budget's unit. More is better.
    pub value: f64,
    /// The output that decided it.
    pub output: String,
    /// For agreement, how many best classes were compared.
    pub decisions: Option<u64>,
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { value, output, decisions } = self;
        match decisions {
            Some(count) => write!(f, "{value:.2}% of {count} decisions in {output:?}"),
            None if *value == f64::INFINITY => write!(f, "no error"),
            None => write!(f, "{value:.2} dB in {output:?}"),
        }
    }
}

/// A budget, for one model.
pub struct Goal {
    pub budget: Budget,
    /// The positions of the outputs that count. There is at least one.
    outputs: Vec<usize>,
    /// For agreement, the length of a row of scores.
    classes: Option<usize>,
}

/// Sums over the samples.
pub struct Tally {
    pub deviations: Vec<Deviation>,
    decisions: u64,
    agreed: u64,
}

impl Goal {
    /// Fails if the model has no output that the budget applies to.
    pub fn new(budget: Budget, graph: &Graph) -> Result<Self> {
        let outputs = graph.outputs().enumerate().filter(|&(_, (_, value))| !is_of_shapes(graph, value, 2));
        let types = outputs.map(|(position, (_, value))| (position, graph.ty(value)));
        let is_state = |position: usize| graph.states().iter().any(|state| state.output == position);
        let mut floats = types.filter(|&(position, ty)| ty.dtype.is_float() && !is_state(position));
        let (outputs, classes, need): (Vec<usize>, _, _) = match budget {
            Budget::Sqnr(_) => {
                (floats.map(|(position, _)| position).collect(), None, "decibels needs a float output")
            }
            Budget::Agreement(_) => {
                let (position, classes) =
                    floats.find_map(|(position, ty)| Some((position, classes(ty)?))).unzip();
                let need = "agreement needs scores: a float output of up to three axes, \
                            the last of which has a fixed number of classes, two or more";
                (position.into_iter().collect(), classes, need)
            }
        };
        let listed = graph.outputs().take(8).map(|(name, value)| format!("{name:?}: {}", graph.ty(value)));
        ensure!(
            !outputs.is_empty(),
            "a budget of {need}. The model gives {}",
            listed.collect::<Vec<_>>().join(", ")
        );
        Ok(Self { budget, outputs, classes })
    }

    pub fn tally(&self, graph: &Graph) -> Tally {
        Tally { deviations: vec![Deviation::default(); graph.outputs().len()], decisions: 0, agreed: 0 }
    }

    /// Adds the outputs for one sample.
    pub fn add(&self, tally: &mut Tally, actual: &[Tensor], exact: &[Tensor]) {
        let pairs = actual.iter().zip(exact);
        tally.deviations.iter_mut().zip(pairs).for_each(|(sum, (actual, exact))| sum.add(actual, exact));
        let Some(classes) = self.classes else { return };
        let (actual, exact) = (&actual[self.outputs[0]], &exact[self.outputs[0]]);
        let rows = exact.len() / classes;
        tally.decisions += rows as u64;
        if actual.shape() == exact.shape() {
            let agrees = |&row: &usize| best(actual, row, classes) == best(exact, row, classes);
            tally.agreed += (0..rows).filter(agrees).count() as u64;
        }
    }

    pub fn score(&self, graph: &Graph, tally: &Tally) -> Result<Score> {
        let name = |position| graph.outputs().nth(position).map(|(name, _)| name.into()).unwrap_or_default();
        if self.classes.is_some() {
            ensure!(tally.decisions > 0, "the samples that were set aside give no scores to compare");
            let value = 100.0 * tally.agreed as f64 / tally.decisions as f64;
            return Ok(Score { value, output: name(self.outputs[0]), decisions: Some(tally.decisions) });
        }
        let ratios = self.outputs.iter().map(|&position| (tally.deviations[position].sqnr(), position));
        let (value, worst) = ratios.min_by(|a, b| a.0.total_cmp(&b.0)).expect("some output counts");
        Ok(Score { value, output: name(worst), decisions: None })
    }
}

/// Whether a few ops make a value of nothing but shapes and constants, as they do the scale of a picture.
fn is_of_shapes(graph: &Graph, value: Value, depth: usize) -> bool {
    let is_operand = |&input: &Value| depth > 0 && is_of_shapes(graph, input, depth - 1);
    graph.producer(value).is_some_and(|node| node.regions.is_empty() && node.inputs.iter().all(is_operand))
}

/// How many classes a tensor of scores has. A classifier that ends in a convolution has axes of 1 after them.
fn classes(ty: &Type) -> Option<usize> {
    let mut shape = &ty.shape[..];
    while shape.len() > 2 && ty.rank() > 3 && shape[shape.len() - 1].is_one() {
        shape = &shape[..shape.len() - 1];
    }
    shape.last().and_then(Dim::as_usize).filter(|&classes| classes > 1 && shape.len() <= 3)
}

/// The first class with the highest score. NaN never wins.
fn best(scores: &Tensor, row: usize, classes: usize) -> Option<usize> {
    let scored = (0..classes).map(|class| (class, scores.get(row * classes + class).to_f64()));
    let highest = scored.filter(|(_, score)| !score.is_nan()).reduce(|a, b| if b.1 > a.1 { b } else { a });
    highest.map(|(class, _)| class)
}

#[cfg(test)]
mod tests {
    use tensmith_ir::text;

    use super::*;

    fn identity(ty: &str) -> Graph {
        text::parse(&format!("input %x: {ty}\noutput %x \"y\"")).unwrap()
    }

    #[test]
    fn only_scores_can_agree() {
        let classes =
            |ty| Goal::new(Budget::Agreement(99.0), &identity(ty)).ok().and_then(|goal| goal.classes);
        for scores in ["f32[5]", "f32[n, 5]", "f32[n, t, 5]", "f32[1, 5, 1, 1]"] {
            assert_eq!(classes(scores), Some(5), "{scores}");
        }
        for other in ["f32[]", "f32[8, 1]", "f32[1, 8, 1]", "f32[1, n]", "i64[1, 5]", "f32[1, 3, 8, 8]"] {
            assert_eq!(classes(other), None, "{other}");
        }
        assert!(Goal::new(Budget::Sqnr(20.0), &identity("i64[1]")).is_err());
        let size =
            "input %x: u8[h, w]\n%n = dims dtype=i64 shape=[2] values=[h, w]\n%y = cast %n to=f32\noutput %y";
        assert!(Goal::new(Budget::Agreement(99.0), &text::parse(size).unwrap()).is_err());
    }

    #[test]
    fn agreement_counts_rows() {
        let graph = identity("f32[n, 2]");
        let goal = Goal::new(Budget::Agreement(50.0), &graph).unwrap();
        let mut tally = goal.tally(&graph);
        assert!(goal.score(&graph, &tally).is_err());
        let exact = Tensor::new(vec![4, 2], vec![1f32, 0., 0., 1., 1., 0., 1., 0.]);
        let actual = Tensor::new(vec![4, 2], vec![9f32, 8., 2., 3., 0., 1., f32::NAN, f32::NAN]);
        goal.add(&mut tally, &[actual], &[exact]);
        assert_eq!(goal.score(&graph, &tally).unwrap().to_string(), "50.00% of 4 decisions in \"y\"");
    }
}
