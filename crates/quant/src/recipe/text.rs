//! The part of a stored recipe that people edit: JSON, with a line for each layer.

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use tensmith_ir::{Error, Result, ensure};
use xxhash_rust::xxh3::xxh3_64;

use super::{Range, Recipe, Scheme, Treatment, data, fingerprint};
use crate::Layer;

const FORMAT: &str = "tensmith-recipe";
const VERSION: u32 = 1;

#[derive(Deserialize)]
struct Header {
    format: String,
    format_version: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Text {
    #[serde(rename = "format")]
    _format: String,
    #[serde(rename = "format_version")]
    _version: u32,
    /// The checksum of the data that belongs to it.
    data: Option<String>,
    layers: Vec<Line>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    name: String,
    scheme: Scheme,
    #[serde(skip_serializing_if = "Option::is_none")]
    range: Option<Range>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    residual: bool,
    /// Of the layer that the line was made for. One that a person has written may have none.
    fingerprint: Option<String>,
}

fn hex(hash: u64) -> String {
    format!("{hash:016x}")
}

fn checksum(data: &[u8]) -> String {
    hex(xxh3_64(data))
}

impl Recipe {
    /// The text, and the tuned weights if there are any.
    pub fn encode(&self, layers: &[Layer]) -> (String, Option<Vec<u8>>) {
        let fingerprints: Vec<u64> = layers.iter().map(fingerprint).collect();
        let data = data::encode(&fingerprints, &self.treatments);
        let line = |position: usize| {
            let Treatment { scheme, range, residual, .. } = self.treatments[position];
            let (name, fingerprint) = (layers[position].name.clone(), Some(hex(fingerprints[position])));
            let line = Line { name, scheme, range, residual, fingerprint };
            format!("\n    {}", serde_json::to_string(&line).expect("plain data"))
        };
        let text = format!(
            "{{\n  \"format\": \"{FORMAT}\",\n  \"format_version\": {VERSION},\n{}  \"layers\": [{}\n  ]\n}}\n",
            data.as_ref().map_or_else(String::new, |data| format!("  \"data\": \"{}\",\n", checksum(data))),
            (0..layers.len()).map(line).collect::<Vec<_>>().join(","),
        );
        (text, data)
    }

    /// Reads a recipe for these layers, and calls `read_data` if it has tuned weights. A layer that is not listed
    /// stays in float. One whose scheme or range was edited loses its tuned weights.
    pub fn decode(
        layers: &[Layer],
        text: &[u8],
        read_data: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Self> {
        let malformed = |error| Error::invalid(format!("this is not a valid recipe: {error}"));
        let Header { format, format_version } = serde_json::from_slice(text).map_err(malformed)?;
        ensure!(format == FORMAT, "this is no recipe: its \"format\" is {format:?}, and not {FORMAT:?}");
        ensure!(
            format_version == VERSION,
            "the recipe has version {format_version}, and this tensmith reads {VERSION}"
        );
        let text: Text = serde_json::from_slice(text).map_err(malformed)?;
        let fingerprints: Vec<u64> = layers.iter().map(fingerprint).collect();
        let mut treatments = vec![Treatment::default(); layers.len()];
        for (position, line) in match_lines(&text.layers, layers, &fingerprints)? {
            treatments[position] = line.treatment(&layers[position])?;
        }
        if let Some(wanted) = text.data {
            let data = read_data()?;
            ensure!(
                checksum(&data) == wanted,
                "the data beside this recipe is damaged, or belongs to another; \
                 to do without it, remove the recipe's \"data\" line"
            );
            data::decode(&data, layers, &fingerprints, &mut treatments)?;
        }
        Ok(Self { treatments })
    }
}

/// Pairs the lines with their layers' positions. Fixing a shape or cutting the model removes layers, so the recipe may
/// have more than the model, or fewer. If each has some that the other lacks, they do not belong together.
fn match_lines<'l>(
    lines: &'l [Line],
    layers: &[Layer],
    fingerprints: &[u64],
) -> Result<Vec<(usize, &'l Line)>> {
    let positions: FxHashMap<&str, usize> = layers.iter().map(|layer| &*layer.name).zip(0..).collect();
    let mut listed = FxHashSet::default();
    for Line { name, .. } in lines {
        ensure!(listed.insert(&**name), "the layer {name:?} is listed twice");
    }
    let lists_all = !layers.is_empty() && positions.keys().all(|name| listed.contains(name));
    let mut matched = Vec::new();
    for line @ Line { name, fingerprint, .. } in lines {
        let Some(&position) = positions.get(&**name) else {
            ensure!(
                lists_all && fingerprint.is_some(),
                "the model has no layer {name:?}: it is misspelt, or this recipe is for another model"
            );
            continue;
        };
        ensure!(
            fingerprint.as_ref().is_none_or(|stored| *stored == hex(fingerprints[position])),
            "this recipe is for another model, or for other options of --image: layer {name:?} has other weights"
        );
        matched.push((position, line));
    }
    Ok(matched)
}

impl Line {
    fn treatment(&self, layer: &Layer) -> Result<Treatment> {
        let &Self { ref name, scheme, range, residual, .. } = self;
        let possible = Scheme::ALL.into_iter().filter(|&scheme| layer.can_take(scheme)).map(Scheme::name);
        ensure!(
            layer.can_take(scheme),
            "layer {name:?} cannot be {}, only {}",
            scheme.name(),
            possible.collect::<Vec<_>>().join(", ")
        );
        ensure!(range.is_none_or(Range::is_valid), "the range of layer {name:?} must be finite, and ascend");
        ensure!(
            scheme != Scheme::Int8Static || range.is_some(),
            "layer {name:?} is int8-static, so it needs a \"range\": [LOW, HIGH]"
        );
        Ok(Treatment { scheme, range, residual, tuned: None })
    }
}
