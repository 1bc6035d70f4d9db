//! Reads a checkpoint: an index, which is a sorted table in LevelDB's format, and the shards that it points into.
//! Tensors share the shards' memory.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes};
use crc32c::{crc32c, crc32c_append};
use prost::Message;
use prost::encoding::decode_varint;
use tensmith_ir::{Error, Op, Result, Tensor, ensure, interpret};

use super::proto::{BundleEntry, BundleHeader, Extent};
use super::tensor::{Constant, STRING, VARIANT, number_type, split_strings, whole_shape};
use crate::{Folder, compose, folder};

const PREFIX: &str = "variables/variables";
const FOOTER_BYTES: usize = 48;
pub const MAGIC: u64 = 0xdb47_7524_8b80_fb57;

pub struct Checkpoint {
    entries: BTreeMap<Vec<u8>, (BundleEntry, Bytes)>,
}

/// A checksum as it is stored.
pub fn masked(checksum: u32) -> u32 {
    checksum.rotate_right(15).wrapping_add(0xa282_ead8)
}

impl Checkpoint {
    /// Reads all shards, and checks all checksums.
    pub fn open(folder: Option<&Folder>) -> Result<Self> {
        let index = format!("{PREFIX}.index");
        let damaged = || Error::invalid(format!("the checkpoint index {index:?} is truncated or damaged"));
        let mut rows = rows(&folder::read(folder, &index, "checkpoint index")?).ok_or_else(damaged)?;
        let header = rows.remove(&Vec::new()).and_then(|header| BundleHeader::decode(header).ok());
        let header = header.ok_or_else(damaged)?;
        if header.is_big_endian {
            return Err(Error::unsupported("the checkpoint was written on a big-endian machine"));
        }
        let shard = |number: i32| {
            let name = format!("{PREFIX}.data-{number:05}-of-{:05}", header.shards);
            folder::read(folder, &name, "checkpoint shard").map(|data| (name, data.len(), data))
        };
        let mut shards = (0..header.shards).map(shard).collect::<Result<Vec<_>>>()?;
        let mut entries = BTreeMap::new();
        for (key, row) in rows {
            let (entry, mut data) = (BundleEntry::decode(row).map_err(|_| damaged())?, Bytes::new());
            if entry.slices.is_empty() {
                let (name, unclaimed, shard) = shards.get_mut(entry.shard as usize).ok_or_else(damaged)?;
                let key = String::from_utf8_lossy(&key);
                let end = entry.offset.saturating_add(entry.size);
                ensure!(
                    end <= shard.len() as u64,
                    "the checkpoint shard {name:?} is truncated: it has {} bytes, and {key:?} ends at {end}",
                    shard.len()
                );
                // Tensors do not overlap, so the checksums take linear time.
                *unclaimed = unclaimed.checked_sub(entry.size as usize).ok_or_else(damaged)?;
                data = shard.slice(entry.offset as usize..end as usize);
                ensure!(
                    cfg!(fuzzing)
                        || entry.dtype == VARIANT
                        || checksum(&entry, &data).is_ok_and(|sum| sum == entry.checksum),
                    "the checkpoint shard {name:?} is corrupt: the checksum of {key:?} is wrong"
                );
            }
            entries.insert(key, (entry, data));
        }
        Ok(Self { entries })
    }

    /// A tensor, or the part of it that is described as in `"10 4 0,5:-"`: its shape, and an extent for each axis.
    pub fn tensor(&self, name: &[u8], part: &str) -> Result<Constant> {
        let shown = String::from_utf8_lossy(name);
        let missing = || Error::invalid(format!("the checkpoint has no tensor {shown:?}"));
        let (entry, data) = self.entries.get(name).ok_or_else(missing)?;
        let stored = |extents: &[Extent]| {
            let found = self.entries.get(&slice_key(name, extents)).map(|(entry, data)| numbers(entry, data));
            let refusal = || format!("{shown:?} is saved in other parts than it is restored in");
            found.unwrap_or_else(|| Err(Error::unsupported(refusal())))
        };
        if let Some((_, extents)) = part.rsplit_once(' ') {
            let extent = |text: &str| match text.split_once(',') {
                Some((start, length)) => {
                    Some(Extent { start: start.parse().ok()?, length: length.parse().ok() })
                }
                None => Some(Extent::default()),
            };
            let extents: Option<Vec<Extent>> = extents.split(':').map(extent).collect();
            let extents =
                extents.ok_or_else(|| Error::invalid(format!("{part:?} is no part of a tensor")))?;
            return stored(&extents).map(Constant::Numbers);
        }
        let (shape, count) = whole_shape(&entry.shape)?;
        if entry.slices.is_empty() {
            return match entry.dtype {
                STRING => compose::padded_strings(&split_strings(data.clone(), count, 4)?.0, shape)
                    .map(Constant::Strings),
                _ => numbers(entry, data).map(Constant::Numbers),
            };
        }
        // The parts must follow each other along one axis.
        let mut slices: Vec<&[Extent]> = entry.slices.iter().map(|slice| &slice.extents[..]).collect();
        let start = |extents: &[Extent], axis: usize| extents.get(axis).map_or(0, |extent| extent.start);
        let axis =
            (0..shape.len()).find(|&axis| slices.iter().any(|slice| start(slice, axis) != 0)).unwrap_or(0);
        slices.sort_by_key(|slice| start(slice, axis));
        let (mut parts, mut end) = (Vec::new(), 0);
        for slice in slices {
            let part = stored(slice)?;
            if start(slice, axis) != end || part.is_empty() || part.shape().len() <= axis {
                return Err(Error::unsupported(format!("{shown:?} is saved in parts along several axes")));
            }
            end += part.shape()[axis] as i64;
            parts.push(part);
        }
        let whole = interpret::evaluate(&Op::Concat { axis }, &parts.iter().collect::<Vec<_>>())?;
        ensure!(whole.shape() == shape, "the parts of {shown:?} do not make up its shape {shape:?}");
        Ok(Constant::Numbers(whole))
    }
}

fn numbers(entry: &BundleEntry, data: &Bytes) -> Result<Tensor> {
    Tensor::from_bytes(number_type(entry.dtype)?, whole_shape(&entry.shape)?.0, data.clone())
}

/// That of strings covers their lengths as words, and not as they are stored.
fn checksum(entry: &BundleEntry, data: &Bytes) -> Result<u32> {
    if entry.dtype != STRING {
        return Ok(masked(crc32c(data)));
    }
    let (strings, gap) = split_strings(data.clone(), whole_shape(&entry.shape)?.1, 4)?;
    let lengths = strings.iter().fold(0, |sum, each| crc32c_append(sum, &(each.len() as u32).to_le_bytes()));
    Ok(masked(strings.iter().fold(crc32c_append(lengths, &gap), |sum, each| crc32c_append(sum, each))))
}

/// The key of a part of a tensor, in the code whose bytes sort as its fields do.
fn slice_key(name: &[u8], extents: &[Extent]) -> Vec<u8> {
    let mut key = vec![0];
    for &byte in name {
        key.push(byte);
        key.extend(matches!(byte, 0 | 0xff).then_some(!byte));
    }
    key.extend([0, 1, 1, extents.len() as u8]);
    for number in extents.iter().flat_map(|extent| [extent.start, extent.length.unwrap_or(-1)]) {
        // As many leading bits as there are bytes differ from the sign.
        let bytes = (65 - number.max(!number).leading_zeros() as usize).div_ceil(7);
        let header = ((1_i128 << bytes) - 1) << (7 * bytes);
        key.extend(&(i128::from(number) ^ header).to_be_bytes()[16 - bytes..]);
    }
    key
}

/// All rows of a table, unless it is damaged.
fn rows(file: &Bytes) -> Option<BTreeMap<Vec<u8>, Bytes>> {
    let mut footer = file.slice(file.len().checked_sub(FOOTER_BYTES)?..);
    footer.ends_with(&MAGIC.to_le_bytes()).then_some(())?;
    // Shared prefixes and repeated blocks could otherwise make a small file very large.
    let mut room = 64 * file.len();
    block(file, &mut footer, &mut room)?;
    let mut rows = BTreeMap::new();
    for (_, mut place) in block(file, &mut footer, &mut room)? {
        rows.extend(block(file, &mut place, &mut room)?);
    }
    Some(rows)
}

fn size(data: &mut Bytes) -> Option<usize> {
    decode_varint(data).ok()?.try_into().ok()
}

/// The rows of the block whose offset and length come next in `place`.
fn block(file: &Bytes, place: &mut Bytes, room: &mut usize) -> Option<Vec<(Vec<u8>, Bytes)>> {
    let (start, length) = (size(place)?, size(place)?);
    let (content, trailer) = file.get(start..)?.split_at_checked(length)?;
    let [0, stored @ ..] = *trailer.first_chunk::<5>()? else { return None };
    // A fuzzer cannot forge checksums, and a damaged or hostile file can have right ones.
    (cfg!(fuzzing) || masked(crc32c_append(crc32c(content), &[0])) == u32::from_le_bytes(stored))
        .then_some(())?;
    *room = room.checked_sub(length)?;
    let restarts = u32::from_le_bytes(*content.last_chunk()?) as usize;
    let mut rest = file.slice(start..start + length.checked_sub(4 * (restarts + 1))?);
    let (mut rows, mut key) = (Vec::new(), Vec::new());
    while rest.has_remaining() {
        let (shared, own, value) = (size(&mut rest)?, size(&mut rest)?, size(&mut rest)?);
        (shared <= key.len() && own.checked_add(value)? <= rest.len()).then_some(())?;
        key.truncate(shared);
        key.extend(rest.split_to(own));
        *room = room.checked_sub(key.len())?;
        rows.push((key.clone(), rest.split_to(value)));
    }
    Some(rows)
}
