//! The sizes to estimate and tune for, where a model leaves dimensions open.

use std::collections::BTreeMap;

use tensmith_ir::{DType, Dim, Error, Graph, Result, Symbol, Type};

/// An input's first axis is taken for a batch, and the others for an image's sides or a sequence.
const BATCH: i64 = 1;
const IMAGE_SIDE: i64 = 256;
const OTHER: i64 = 128;
/// Bytes with three axes are taken for this.
const PICTURE: [i64; 3] = [IMAGE_SIDE, IMAGE_SIDE, 4];

pub struct Typical(BTreeMap<Symbol, i64>);

impl Typical {
    pub fn new(graph: &Graph, given: &[(String, usize)]) -> Result<Self> {
        let mut lengths = BTreeMap::new();
        for Type { dtype, shape } in graph.inputs().map(|(_, input)| graph.ty(input)) {
            for (axis, symbol) in
                shape.iter().enumerate().filter_map(|(axis, dim)| Some((axis, dim.as_symbol()?)))
            {
                lengths.entry(symbol.clone()).or_insert(match shape.len() {
                    3 if *dtype == DType::U8 => PICTURE[axis],
                    2.. if axis == 0 => BATCH,
                    4.. => IMAGE_SIDE,
                    _ => OTHER,
                });
            }
        }
        for (name, length) in given {
            if lengths.keys().all(|symbol| symbol.name() != name) {
                let names: Vec<&str> = lengths.keys().map(Symbol::name).collect();
                return Err(Error::invalid(format!(
                    "--typical names {name:?}, but the open dimensions are {names:?}"
                )));
            }
            if *length == 0 {
                return Err(Error::invalid(format!(
                    "--typical gives {name:?} the length 0, for which there is no work"
                )));
            }
            let named = lengths.iter_mut().filter(|(symbol, _)| symbol.name() == name);
            named.for_each(|(_, it)| *it = i64::try_from(*length).unwrap_or(i64::MAX));
        }
        Ok(Self(lengths))
    }

    pub fn symbol(&self, symbol: &Symbol) -> i64 {
        self.0.get(symbol).copied().unwrap_or(OTHER).clamp(symbol.range().min, symbol.range().max)
    }

    /// A length or a count. One that overflows is as large as can be.
    pub fn of(&self, dim: &Dim) -> u64 {
        dim.evaluate(&|symbol| Some(self.symbol(symbol))).unwrap_or(i64::MAX).max(0) as u64
    }

    /// Of the inputs' open dimensions.
    pub(crate) fn lengths(&self) -> Vec<(String, i64)> {
        self.0.keys().map(|symbol| (symbol.name().into(), self.symbol(symbol))).collect()
    }
}
