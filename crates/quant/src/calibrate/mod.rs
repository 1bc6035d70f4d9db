//! Runs the float graph on the samples, and keeps a summary of fixed size of what each product reads.

mod activation;
mod grid;
mod histogram;
mod patches;

use rustc_hash::FxHashMap;
use tensmith_ir::{Graph, Result, ensure};

pub use self::activation::Activation;
pub use self::histogram::{Histogram, RangeRule};
pub use self::patches::{Block, Patches};
use crate::{Engine, Layer, Progress, Samples, for_each_sample, probe};

/// Of no samples by default.
#[derive(Default)]
pub struct Statistics {
    activations: Vec<Activation>,
    patches: Vec<(usize, Patches)>,
    /// For each layer, a position in `patches`. Layers that read the same share their entries.
    positions: Vec<Option<usize>>,
}

impl Statistics {
    /// What a layer read, if it is a product that some sample reached, always with finite values.
    pub fn activation(&self, layer: usize) -> Option<&Activation> {
        self.of(layer).map(|(activation, _)| activation)
    }

    pub(crate) fn of(&self, layer: usize) -> Option<(&Activation, &Patches)> {
        let (site, patches) = &self.patches[(*self.positions.get(layer)?)?];
        let activation = &self.activations[*site];
        (activation.is_usable() && patches.count > 0).then_some((activation, patches))
    }
}

pub fn calibrate(
    graph: &Graph,
    layers: &[Layer],
    engine: &dyn Engine,
    samples: &dyn Samples,
    progress: Progress<'_>,
) -> Result<Statistics> {
    ensure!(samples.count() > 0, "there are no samples to calibrate with");
    let (mut statistics, mut watches) = (Statistics::default(), Vec::new());
    let (mut sites, mut readings) = (FxHashMap::default(), FxHashMap::default());
    for layer in layers {
        let position = layer.is_product().then(|| {
            let site = *sites.entry((layer.input, layer.region)).or_insert_with(|| {
                watches.push((layer.node, layer.input));
                statistics.activations.push(Activation::new(layer.channels()));
                watches.len() - 1
            });
            *readings.entry((site, &layer.windows, layer.groups)).or_insert_with(|| {
                statistics.patches.push((site, Patches::new(layer, samples.count())));
                statistics.patches.len() - 1
            })
        });
        statistics.positions.push(position);
    }
    let mut program = engine.compile(&probe(graph, &watches)?)?;
    for_each_sample(graph, samples, (progress, "Calibrating"), |inputs| {
        let seen = program.run(inputs)?.split_off(graph.outputs().len());
        statistics.activations.iter_mut().zip(&seen).for_each(|(activation, tensor)| activation.add(tensor));
        statistics.patches.iter_mut().for_each(|(site, patches)| patches.add(&seen[*site]));
        Ok(())
    })?;
    statistics.patches.iter_mut().for_each(|(_, patches)| patches.finish());
    Ok(statistics)
}
