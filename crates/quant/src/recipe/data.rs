//! The part of a stored recipe that holds tuned weights.
//!
//! After the magic bytes, each tuned layer has a run of little-endian arrays, each led by its size in bytes as a
//! `u64`: the layer's fingerprint (`u64`), its scheme's name, its range, factors, shifts, scales, corrections (all
//! `f32`) and codes (`i8`).

use std::sync::Arc;

use bytemuck::Pod;
use rustc_hash::FxHashMap;
use tensmith_ir::{Error, Result};

use super::{Scheme, Treatment};
use crate::Layer;
use crate::rounding::{Balance, Rounded};

const MAGIC: &[u8] = b"tensmith recipe data 1\n";

/// The range that a treatment's weights depend on.
fn tuned_range(treatment: &Treatment) -> Vec<f32> {
    let range = treatment.range.filter(|_| treatment.scheme == Scheme::Int8Static);
    range.into_iter().flat_map(<[f32; 2]>::from).collect()
}

pub fn encode(fingerprints: &[u64], treatments: &[Treatment]) -> Option<Vec<u8>> {
    let mut data = MAGIC.to_vec();
    for (&fingerprint, treatment) in fingerprints.iter().zip(treatments) {
        let (Some(tuned), Some(scheme)) = (&treatment.tuned, treatment.scheme.rounding()) else { continue };
        write(&mut data, &[fingerprint]);
        write(&mut data, scheme.name().as_bytes());
        let Rounded { balance: Balance { factors, shifts }, codes, scales, correction } = &**tuned;
        for floats in [&tuned_range(treatment), factors, shifts, scales, correction] {
            write(&mut data, floats);
        }
        write(&mut data, codes);
    }
    (data.len() > MAGIC.len()).then_some(data)
}

fn write<T: Pod>(data: &mut Vec<u8>, values: &[T]) {
    data.extend((size_of_val(values) as u64).to_le_bytes());
    data.extend_from_slice(bytemuck::cast_slice(values));
}

fn read<T: Pod>(data: &mut &[u8]) -> Option<Vec<T>> {
    let (size, rest) = data.split_first_chunk()?;
    let (bytes, rest) = rest.split_at_checked(u64::from_le_bytes(*size).try_into().ok()?)?;
    *data = rest;
    Some(bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect())
}

/// Gives each treatment the weights that were tuned for it.
pub fn decode(
    data: &[u8],
    layers: &[Layer],
    fingerprints: &[u64],
    treatments: &mut [Treatment],
) -> Result<()> {
    let positions: FxHashMap<&u64, usize> = fingerprints.iter().zip(0..).collect();
    let mut decode = || {
        let data = &mut data.strip_prefix(MAGIC)?;
        while !data.is_empty() {
            let fingerprint = *read::<u64>(data)?.first()?;
            let (name, range) = (read::<u8>(data)?, read::<f32>(data)?);
            let balance = Balance { factors: read(data)?, shifts: read(data)? };
            let rounded =
                Rounded { balance, scales: read(data)?, correction: read(data)?, codes: read(data)? };
            let Some(&position) = positions.get(&fingerprint) else { continue };
            let treatment = &mut treatments[position];
            let scheme = treatment.scheme.rounding().filter(|scheme| scheme.name().as_bytes() == name);
            if let Some(scheme) = scheme.filter(|_| range == tuned_range(treatment)) {
                treatment.tuned = Some(fits(&rounded, &layers[position], scheme).then(|| Arc::new(rounded))?);
            }
        }
        Some(())
    };
    decode().ok_or_else(|| Error::invalid("the data beside this recipe does not suit its layers"))
}

fn fits(rounded: &Rounded, layer: &Layer, scheme: Scheme) -> bool {
    let Rounded { balance: Balance { factors, shifts }, codes, scales, correction } = rounded;
    let levels = if scheme == Scheme::Int4Weights { -8..=7 } else { -127..=127 };
    layer.is_product()
        && (factors.is_empty() || scheme.is_integer() && factors.len() == layer.channels())
        && (shifts.is_empty() || shifts.len() == factors.len())
        && (codes.len(), scales.len()) == (layer.weights.len(), layer.scale_count(scheme))
        && correction.len() == layer.outputs()
        && codes.iter().all(|code| levels.contains(code))
        && factors.iter().all(|&factor| factor > 0.0)
        && [factors, shifts, scales, correction].into_iter().flatten().all(|value| value.is_finite())
}
