//! Weights in several files, for hosts that limit a file's size.
//!
//! A part is a stamp, and then a run of the weights' bytes. The stamp has the part's number and a hash of those
//! bytes, and `model.js` has all the stamps. So a part that is stale or out of order is known by its first bytes.

use std::str::FromStr;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_128;

use crate::{Content, WEIGHTS};

const STAMP_BYTES: usize = 64;
const STAMP_VERSION: u32 = 1;
const MOST_PARTS: u64 = 1000;
const SMALLEST_FILE: u64 = 1000;

/// A limit in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileSize(u64);

impl TryFrom<u64> for FileSize {
    type Error = String;

    fn try_from(bytes: u64) -> Result<Self, String> {
        if bytes < SMALLEST_FILE {
            return Err(format!("a part of the weights needs at least {SMALLEST_FILE} bytes, not {bytes}"));
        }
        Ok(Self(bytes))
    }
}

/// A number and a unit, such as `25MiB` or `1.5 GB`.
impl FromStr for FileSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.trim_end_matches(char::is_alphabetic);
        let unit = match text[number.len()..].to_ascii_lowercase().as_str() {
            "" | "b" => Some(1),
            "k" | "kb" => Some(1_000),
            "m" | "mb" => Some(1_000_000),
            "g" | "gb" => Some(1_000_000_000),
            "kib" => Some(1 << 10),
            "mib" => Some(1 << 20),
            "gib" => Some(1 << 30),
            _ => None,
        };
        let number = number.trim().parse::<f64>().ok().filter(|number| number.is_finite() && *number >= 0.0);
        let (number, unit) = number.zip(unit).ok_or("write a size such as 25MiB or 100MB")?;
        Self::try_from((number * f64::from(unit)) as u64)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SplitError {
    #[error(
        "the weights would be split into {parts} files, and {MOST_PARTS} is the most; allow {enough} bytes or \
         more for each"
    )]
    TooMany { parts: u64, enough: u64 },
    #[error("cannot split the weights: {0}")]
    Io(#[from] std::io::Error),
}

/// One file of weights.
pub struct Part {
    pub file: String,
    pub content: Content,
    /// Where its bytes lie in the weights, and how many there are.
    pub start: u64,
    pub bytes: u64,
    /// Weights that are whole have none.
    pub stamp: Option<String>,
}

pub fn name(index: usize) -> String {
    format!("model.{}.weights", index + 1)
}

/// As few parts as will do, of about one size, so that they download side by side in about the same time.
pub fn split(weights: Content, largest: Option<FileSize>) -> Result<Vec<Part>, SplitError> {
    let size = weights.size();
    let Some(FileSize(largest)) = largest.filter(|largest| largest.0 < size) else {
        return Ok(vec![Part { file: WEIGHTS.into(), content: weights, start: 0, bytes: size, stamp: None }]);
    };
    let parts = size.div_ceil(largest - STAMP_BYTES as u64);
    if parts > MOST_PARTS {
        return Err(SplitError::TooMany { parts, enough: size.div_ceil(MOST_PARTS) + STAMP_BYTES as u64 });
    }
    let whole = Arc::new(weights.to_vec()?);
    let part = |index: u64| {
        let [start, end] = [index, index + 1].map(|index| index * size / parts);
        let (whole, range) = (Arc::clone(&whole), start as usize..end as usize);
        let hash = xxh3_128(&whole[range.clone()]);
        let text = format!("tensmith part v{STAMP_VERSION} {} {hash:032x}", index + 1);
        let stamp = format!("{text:STAMP_BYTES$}");
        let head = stamp.clone();
        let content = Content::streamed(STAMP_BYTES as u64 + end - start, move |file| {
            file.write_all(head.as_bytes())?;
            file.write_all(&whole[range.clone()])
        });
        Part { file: name(index as usize), content, start, bytes: end - start, stamp: Some(stamp) }
    };
    Ok((0..parts).map(part).collect())
}
