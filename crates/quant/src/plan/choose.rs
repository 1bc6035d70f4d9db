//! Chooses a scheme for each layer.

use super::{Choice, Mode, Planner};
use crate::report::constant_bytes;
use crate::{Reason, Scheme};

/// The noise that eight bits usually give a layer.
const USUAL_NOISE: f64 = 2e-4;

/// What a share of the model's usual noise is worth in a share of its time: one decibel buys about 4%.
const NOISE_PRICE: f64 = 0.12;

/// Layers without integer arithmetic keep float weights while each is below the first share of the model's
/// constants, and all together stay below the second.
const SMALL_LAYER: f64 = 0.02;
const SIZE_LIMIT: f64 = 0.30;

impl Planner<'_> {
    pub fn choose(&self, mode: Mode) -> Vec<Choice> {
        match mode {
            Mode::Int8 => self.weigh(),
            Mode::Everywhere(scheme) => {
                (0..self.layers.len()).map(|layer| self.nearest(layer, scheme)).collect()
            }
        }
    }

    /// The scheme, or else the most similar one that the layer can take.
    fn nearest(&self, position: usize, wanted: Scheme) -> Choice {
        let layer = &self.layers[position];
        if wanted == Scheme::Int4Weights && layer.partner.is_some() && layer.is_finite {
            return Choice { scheme: Scheme::Int8Weights, reason: Some(Reason::Tied) };
        }
        let possible = |&scheme: &Scheme| {
            layer.can_take(scheme) && (scheme != Scheme::Int8Static || self.range(position).is_some())
        };
        let dynamic = wanted.is_integer().then_some(Scheme::Int8Dynamic);
        let bytes = (wanted != Scheme::F16Weights).then_some(Scheme::Int8Weights);
        let scheme = [wanted].into_iter().chain(dynamic).chain(bytes).find(possible);
        let scheme = scheme.unwrap_or(Scheme::Float);
        let other = if wanted == Scheme::Int4Weights { Reason::NoBlocks } else { Reason::NoRange };
        Choice { scheme, reason: (scheme != wanted).then(|| Reason::inherent(layer).unwrap_or(other)) }
    }

    fn weigh(&self) -> Vec<Choice> {
        let fastest = self.at_price(0.0);
        let estimates =
            fastest.iter().enumerate().filter_map(|(layer, &scheme)| self.estimate(layer, scheme));
        let time: f64 = estimates.map(|estimate| estimate.time).sum();
        let products = self.places.iter().flatten().count().max(1);
        let mut schemes = self.at_price(NOISE_PRICE * time / (USUAL_NOISE * products as f64));
        self.spare_small_layers(&mut schemes);
        let choice = |(layer, scheme): (usize, Scheme)| {
            let weighed = if fastest[layer].is_integer() { Reason::Sensitive } else { Reason::NoFaster };
            let reason = Reason::inherent(&self.layers[layer]).unwrap_or(weighed);
            Choice { scheme, reason: (!scheme.is_integer()).then_some(reason) }
        };
        schemes.into_iter().enumerate().map(choice).collect()
    }

    /// The schemes with the least sum of time and priced noise.
    fn at_price(&self, price: f64) -> Vec<Scheme> {
        let mut schemes: Vec<Scheme> =
            (0..self.layers.len()).map(|layer| self.without_integers(layer)).collect();
        let cost = |layer, scheme| Some(self.mean_time(layer, scheme) + price * self.noise(layer, scheme)?);
        for (position, (site, _)) in self.sites.iter().enumerate() {
            // Layers that read one tensor share the work of quantizing it, so they decide together.
            let mut best = (0.0, Scheme::Float, Vec::new());
            for scheme in [Scheme::Int8Static, Scheme::Int8Dynamic] {
                let gain =
                    |&layer: &usize| Some((layer, cost(layer, schemes[layer])? - cost(layer, scheme)?));
                let (takers, gains): (Vec<_>, Vec<_>) =
                    site.layers.iter().filter_map(gain).filter(|&(_, gain)| gain > 0.0).unzip();
                let quantizing = self.quantizing_time(position, scheme, takers.len() == site.layers.len());
                let gain = gains.iter().sum::<f64>() - quantizing;
                if gain > best.0 && self.is_never_slower(&takers, scheme, quantizing) {
                    best = (gain, scheme, takers);
                }
            }
            best.2.iter().for_each(|&layer| schemes[layer] = best.1);
        }
        schemes
    }

    fn is_never_slower(&self, layers: &[usize], scheme: Scheme, extra_time: f64) -> bool {
        self.options.machines.iter().all(|machine| {
            let time = |scheme| layers.iter().map(|&layer| self.time(layer, scheme, machine)).sum::<f64>();
            time(scheme) + extra_time <= time(Scheme::Float)
        })
    }

    /// Weights stay small in memory too where that costs no time.
    fn without_integers(&self, position: usize) -> Scheme {
        let layer = &self.layers[position];
        if !layer.can_take(Scheme::Int8Weights)
            || layer.bytes(Scheme::Int8Weights) >= layer.bytes(Scheme::Float)
        {
            Scheme::Float
        } else if !layer.is_product() || self.is_never_slower(&[position], Scheme::Int8Weights, 0.0) {
            Scheme::Int8Weights
        } else {
            Scheme::Int8Storage
        }
    }

    /// Rounding a small layer's weights only to save space adds error for little.
    fn spare_small_layers(&self, schemes: &mut [Scheme]) {
        let whole = constant_bytes(self.graph) as f64;
        let saving = |layer: usize, scheme| {
            self.layers[layer].bytes(Scheme::Float) as f64 - self.layers[layer].bytes(scheme) as f64
        };
        let mut size = whole - schemes.iter().enumerate().map(|(layer, &it)| saving(layer, it)).sum::<f64>();
        let mut candidates: Vec<usize> = (0..schemes.len()).collect();
        candidates.retain(|&layer| schemes[layer] == Scheme::Int8Storage || !self.layers[layer].is_product());
        candidates.sort_by_key(|&layer| self.layers[layer].weights.len());
        for layer in candidates {
            let growth = saving(layer, schemes[layer]);
            if growth > SMALL_LAYER * whole || size + growth > SIZE_LIMIT * whole {
                break;
            }
            (schemes[layer], size) = (Scheme::Float, size + growth);
        }
    }
}
