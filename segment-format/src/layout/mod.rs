//! Encoders, decoders and journal replay, shared by the engine and the reader. Internal: any release may change it.

pub mod block;
pub mod checkpoint;
pub mod entry;
pub mod file;
pub mod frame;
pub mod index;
pub mod record;
pub mod replay;
pub mod scan;

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The unit of direct I/O, and the most that one bad sector is assumed to take with it.
pub const DISK_BLOCK_BYTES: usize = 4096;

/// `extent`, cut where one disk block ends and the next begins.
pub(crate) fn by_disk_block(extent: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let starts = (extent.start / DISK_BLOCK_BYTES * DISK_BLOCK_BYTES..extent.end).step_by(DISK_BLOCK_BYTES);
    starts.map(|start| start.max(extent.start)..(start + DISK_BLOCK_BYTES).min(extent.end))
}

/// Numbers and indexes stay far below this, so sums of them cannot overflow whatever a file says.
const MAX_NUMBER: u64 = 1 << 62;

/// A set of item numbers.
pub type Numbers = roaring::RoaringTreemap;

pub fn numbers_in(range: Range<u64>) -> Numbers {
    let mut numbers = Numbers::new();
    numbers.insert_range(range);
    numbers
}

/// Names one log for ever: an id is never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogId(pub u64);

/// Stores [`Numbers`] as a byte string in Roaring's portable format.
pub mod numbers_as_bytes {
    use super::Numbers;
    use bytes::Bytes;
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    pub fn serialize<S: Serializer>(numbers: &Numbers, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::with_capacity(numbers.serialized_size());
        numbers.serialize_into(&mut bytes).map_err(ser::Error::custom)?;
        serializer.serialize_bytes(&bytes)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Numbers, D::Error> {
        Numbers::deserialize_from(&Bytes::deserialize(deserializer)?[..]).map_err(de::Error::custom)
    }
}

pub fn to_cbor(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).expect("writing to memory cannot fail");
    bytes
}
