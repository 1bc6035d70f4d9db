//! Finds the range and the factors for each channel with which a tensor's bytes serve its readers best.

use super::noise::{GUESS, NoiseModel, example_weights};
use super::site::Site;
use crate::calibrate::Patches;
use crate::rounding::Balance;
use crate::{Activation, Layer, Range, RangeRule, Statistics};

/// No factor is below this share of the largest.
const SMALLEST_FACTOR: f32 = 1e-4;

/// Bytes whose error is below this share of the tensor's variance are good enough for additions too.
const ADDITION_NOISE: f32 = 8e-4;

/// The demerit that a balance must save to be worth its work and its risk: about a tenth of the noise.
const WORTHWHILE: f64 = 0.2;

/// The same for each unit of strength, where channels' extremes are rare events that other data will not repeat.
const STRENGTH_RISK: f64 = 2.0;

/// One way to read a tensor as bytes.
pub struct Integers {
    pub balance: Balance,
    /// For each of the site's layers.
    pub noise: Vec<f64>,
}

pub struct Analysis {
    pub range: Option<Range>,
    pub fixed: Integers,
    pub dynamic: Integers,
    /// For each of the site's layers, when only its weights are rounded.
    pub weight_noise: Vec<f64>,
    pub suits_additions: bool,
}

struct Candidate {
    balance: Balance,
    /// The mean square error that it leaves in each channel.
    errors: Vec<f32>,
    /// What is added to its demerit.
    risk: f64,
}

impl Candidate {
    fn plain(errors: Vec<f32>) -> Self {
        Self { balance: Balance::default(), errors, risk: 0.0 }
    }
}

impl Analysis {
    pub fn new(site: &Site, layers: &[Layer], statistics: &Statistics, rule: RangeRule) -> Self {
        let own: Vec<&Layer> = site.layers.iter().map(|&layer| &layers[layer]).collect();
        let Some(seen) = site.layers.iter().map(|&layer| statistics.of(layer)).collect::<Option<Vec<_>>>()
        else {
            return Self::guess(site, &own);
        };
        let (activation, patches) = seen[0];
        let models: Vec<NoiseModel<'_>> = own
            .iter()
            .copied()
            .zip(&seen)
            .map(|(layer, (_, patches))| NoiseModel::new(layer, activation, patches))
            .collect();
        let exact = || vec![Candidate::plain(vec![0.0; activation.channels.len()])];
        let range = site.declared.unwrap_or_else(|| activation.histogram.range(rule, activation.range()));
        let may_balance = !own.iter().any(|layer| layer.is_tied);
        let (fixed, dynamic) = if site.is_quantized_already {
            (exact(), exact())
        } else {
            let is_free = may_balance && site.declared.is_none();
            let mut fixed = fixed_candidates(activation, range, is_free);
            fixed.extend(on_grid(activation, range).filter(|_| is_free && rule == RangeRule::LeastError));
            match own.iter().all(|layer| layer.is_pointwise()) {
                true => {
                    let balances =
                        if may_balance { smoothings(site, activation, &models) } else { Vec::new() };
                    (fixed, row_candidates(activation, patches, balances))
                }
                false => (fixed, vec![uniform(activation, activation.typical_width() / 255.0)]),
            }
        };
        let (fixed, errors) = best(&models, fixed);
        let variance: f32 = (0..errors.len()).map(|channel| activation.variance(channel)).sum();
        let suits_additions =
            fixed.balance.shifts.is_empty() && errors.iter().sum::<f32>() <= ADDITION_NOISE * variance;
        Self {
            // Samples that leave a tensor at zero, as an initial state is, say nothing of its range.
            range: (range != Range::default() || site.declared.is_some()).then_some(range),
            fixed,
            dynamic: best(&models, dynamic).0,
            weight_noise: best(&models, exact()).0.noise,
            suits_additions,
        }
    }

    fn guess(site: &Site, layers: &[&Layer]) -> Self {
        let integers = |noise| Integers { balance: Balance::default(), noise };
        let dynamic = layers.iter().map(|layer| GUESS * if layer.is_pointwise() { 3.0 } else { 8.0 });
        Self {
            range: site.declared.or(site.is_quantized_already.then_some(Range::default())),
            fixed: integers(vec![3.0 * GUESS; layers.len()]),
            dynamic: integers(dynamic.collect()),
            weight_noise: vec![GUESS; layers.len()],
            suits_additions: false,
        }
    }
}

fn best(models: &[NoiseModel<'_>], candidates: Vec<Candidate>) -> (Integers, Vec<f32>) {
    let rated = candidates.into_iter().map(|Candidate { balance, errors, risk }| {
        let noises: Vec<_> = models.iter().map(|model| model.noise(&balance, &errors)).collect();
        let demerit = noises.iter().map(|noise| noise.demerit).sum::<f64>() / noises.len() as f64;
        let integers = Integers { balance, noise: noises.iter().map(|noise| noise.total).collect() };
        (demerit + risk, integers, errors)
    });
    let (_, integers, errors) =
        rated.reduce(|best, next| if next.0 < best.0 { next } else { best }).expect("the plain candidate");
    (integers, errors)
}

fn uniform(activation: &Activation, step: f32) -> Candidate {
    let errors = (0..activation.channels.len()).map(|channel| activation.rounding_error(channel, step));
    Candidate::plain(errors.collect())
}

/// Gives each channel a part of the range. The samples support that as far as the part that would have been chosen
/// without a channel's most extreme sample would have held that sample.
fn fixed_candidates(activation: &Activation, range: Range, may_balance: bool) -> Vec<Candidate> {
    /// Values that pass a limit come in clusters.
    const CLUSTER: f32 = 8.0;
    let clipping = activation.histogram.clipping_error(range, activation.range());
    let plain = uniform(activation, range.step()).errors;
    let mut candidates = vec![Candidate::plain(plain.iter().map(|error| error + clipping).collect())];
    let (below, above) = (range.low.min(-range.step()), range.high.max(range.step()));
    let share = |part: Range| (part.low / below).max(part.high / above).min(1.0);
    let shares: Vec<f32> = activation.channels.iter().map(|channel| share(channel.range)).collect();
    let silent = typical(&shares);
    let tried = [(0.5, 1.0), (0.75, 1.25), (1.0, 1.25), (1.0, 2.0)];
    for (strength, margin) in tried.into_iter().filter(|_| may_balance && shares.len() > 1) {
        let factor = |share: f32| {
            power((margin * if share > 0.0 { share } else { silent }).clamp(SMALLEST_FACTOR, 1.0), strength)
        };
        let factors: Vec<f32> = shares.iter().map(|&share| factor(share)).collect();
        let errors = activation.channels.iter().enumerate().map(|(index, channel)| {
            let excess = (shares[index] - factor(share(channel.runner_up))).max(0.0) * above.max(-below);
            let unseen = CLUSTER * excess * excess / activation.rows as f32;
            activation.rounding_error(index, factors[index] * range.step()) + unseen + clipping
        });
        let errors = errors.collect();
        candidates.push(Candidate {
            balance: Balance { factors, shifts: Vec::new() },
            errors,
            risk: WORTHWHILE,
        });
    }
    candidates
}

/// Gives each channel of a picture the bytes that it was made from. Those must reach 0, which pads it.
fn on_grid(activation: &Activation, range: Range) -> Option<Candidate> {
    let (grids, zero_point) = (activation.grids()?, f32::from(range.zero_point()));
    let balance = Balance {
        factors: grids.iter().map(|grid| grid.step / range.step()).collect(),
        shifts: grids.iter().map(|grid| grid.low + zero_point * grid.step).collect(),
    };
    let holds_zero = grids.iter().all(|grid| (-0.5..=255.5).contains(&(-grid.low / grid.step)));
    holds_zero.then(|| Candidate { balance, errors: vec![0.0; grids.len()], risk: 0.0 })
}

/// For a range that is found for each row.
fn row_candidates(
    activation: &Activation,
    patches: &Patches,
    balances: Vec<(Balance, f64)>,
) -> Vec<Candidate> {
    let (examples, shares) = (patches.examples(), example_weights(patches.examples()));
    let candidate = |(balance, risk): (Balance, f64)| {
        let balanced = |(channel, x): (usize, &f32)| (x - balance.shift(channel)) / balance.factor(channel);
        let squares = examples.rows().into_iter().zip(&shares).map(|(row, share)| {
            let points = row.iter().enumerate().map(balanced).map(|x| Range { low: x, high: x });
            share * points.fold(Range::default(), Range::union).step().powi(2)
        });
        let step = squares.sum::<f32>().sqrt();
        let error = |channel| activation.rounding_error(channel, step * balance.factor(channel));
        Candidate { errors: (0..examples.ncols()).map(error).collect(), balance, risk }
    };
    [(Balance::default(), 0.0)].into_iter().chain(balances).map(candidate).collect()
}

/// Balances that share the channels' unevenness between the input and the weights, as SmoothQuant does, and their
/// risks. There are none where they would cost a pass over memory.
fn smoothings(site: &Site, activation: &Activation, models: &[NoiseModel<'_>]) -> Vec<(Balance, f64)> {
    if !site.is_normalized && (!site.has_epilogue || site.has_additions) {
        return Vec::new();
    }
    let count = activation.channels.len();
    let mut peaks = vec![0f32; count];
    for model in models {
        peaks.iter_mut().zip(model.channel_peaks()).for_each(|(peak, own)| *peak = peak.max(own));
    }
    let means = (0..count).filter(|_| site.is_normalized).map(|channel| activation.mean(channel));
    let centred = Balance { factors: Vec::new(), shifts: means.collect() };
    let reaches = activation.channels.iter().enumerate().map(|(index, channel)| {
        (channel.range.high - centred.shift(index)).max(centred.shift(index) - channel.range.low)
    });
    let (reaches, peaks) = (relative(reaches.collect()), relative(peaks));
    let smoothing = |(strength, weight_strength): (f32, f32)| {
        let factor = |(&reach, &peak)| power(reach, strength) / power(peak, weight_strength);
        let risk = if site.is_normalized { WORTHWHILE } else { STRENGTH_RISK * f64::from(strength) };
        (Balance { factors: reaches.iter().zip(&peaks).map(factor).collect(), ..centred.clone() }, risk)
    };
    [(0.25, 0.25), (0.25, 0.5), (0.5, 0.0), (0.5, 0.5), (0.75, 0.25), (1.0, 0.0)].map(smoothing).into()
}

/// The median of the positive values, or 1.
fn typical(values: &[f32]) -> f32 {
    let mut positive: Vec<f32> = values.iter().copied().filter(|&value| value > 0.0).collect();
    positive.sort_by(f32::total_cmp);
    positive.get(positive.len() / 2).copied().unwrap_or(1.0)
}

/// Each value over the typical one. Channels that were silent count as typical.
fn relative(values: Vec<f32>) -> Vec<f32> {
    let typical = typical(&values);
    let ratio = |value: f32| {
        if value > 0.0 { (value / typical).clamp(SMALLEST_FACTOR, 1.0 / SMALLEST_FACTOR) } else { 1.0 }
    };
    values.into_iter().map(ratio).collect()
}

/// For exponents in quarters. Square roots give the same bits everywhere, which `powf` does not.
fn power(base: f32, exponent: f32) -> f32 {
    (0..(4.0 * exponent) as usize).fold(1.0, |product, _| product * base.sqrt().sqrt())
}
