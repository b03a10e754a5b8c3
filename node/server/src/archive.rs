//! The bytes of a backup: a header, and then records that each carry a checksum of everything up to their end.

use std::io::{self, Read};

use leveret_broker::Name;
use leveret_broker::metadata::Provision;
use leveret_broker::queue::Shipment;
use leveret_engine::peer::MAX_FRAME_BYTES;
use serde::{Deserialize, Serialize};

use crate::packing::{pack_cbor, unpack_cbor};

const MAGIC: &[u8; 12] = b"LEVERET BAK\n";
const VERSION: u32 = 1;

/// In this order: the start, the definitions, each queue with its shipments, and the end.
#[derive(Debug, Serialize, Deserialize)]
pub enum Record {
    Start {
        cluster: String,
        time_ms: u64,
    },
    Definitions(Vec<Provision>),
    Queue {
        vhost: Name,
        name: Name,
    },
    Shipment(Box<Shipment>),
    End,
    /// In place of the rest, if the node could not go on.
    Failure(String),
}

#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error("{0}")]
    Io(io::Error),
    #[error("it is not a Leveret backup")]
    Foreign,
    #[error("it is in backup format {0}, and this release reads format {VERSION}")]
    Version(u32),
    #[error("it is partial: it breaks off in or before the record at byte {0}")]
    Partial(u64),
    #[error("it is damaged: the record at byte {0} does not match its checksum")]
    Damaged(u64),
    #[error("the record at byte {0} cannot be read: {1}")]
    Unreadable(u64, io::Error),
    #[error("{0}")]
    Failed(String),
}

fn checksum(earlier: u32, parts: &[&[u8]]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(earlier);
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}

#[derive(Default)]
pub struct Writer(Option<u32>);

impl Writer {
    /// The first record comes with the header.
    pub fn encode(&mut self, record: &Record) -> Vec<u8> {
        let (body, version) = (pack_cbor(record), VERSION.to_le_bytes());
        let header = if self.0.is_none() { [&MAGIC[..], &version].concat() } else { Vec::new() };
        let length = (body.len() as u32).to_le_bytes();
        let sum = *self.0.insert(checksum(self.0.unwrap_or(0), &[&header, &length, &body]));
        [&header[..], &length, &body, &sum.to_le_bytes()].concat()
    }
}

/// Reads no byte past the record that it is asked for.
pub struct Reader<R> {
    source: R,
    offset: u64,
    checksum: u32,
}

impl<R: Read> Reader<R> {
    pub fn open(source: R) -> Result<Self, ArchiveError> {
        let mut reader = Self { source, offset: 0, checksum: 0 };
        let header = reader.take(MAGIC.len() + 4)?;
        let (magic, version) = header.split_at(header.len().min(MAGIC.len()));
        match version.try_into().map(u32::from_le_bytes) {
            _ if !MAGIC.starts_with(magic) => Err(ArchiveError::Foreign),
            Err(_) => Err(ArchiveError::Partial(0)),
            Ok(VERSION) => Ok(Self { offset: header.len() as u64, checksum: checksum(0, &[&header]), ..reader }),
            Ok(other) => Err(ArchiveError::Version(other)),
        }
    }

    /// Fewer at the end. A length that is damaged reserves no memory.
    fn take(&mut self, length: usize) -> Result<Vec<u8>, ArchiveError> {
        let mut bytes = Vec::new();
        self.source.by_ref().take(length as u64).read_to_end(&mut bytes).map(|_| bytes).map_err(ArchiveError::Io)
    }

    fn number(&mut self) -> Result<[u8; 4], ArchiveError> {
        self.take(4)?.try_into().map_err(|_| ArchiveError::Partial(self.offset))
    }

    pub fn next_record(&mut self) -> Result<Record, ArchiveError> {
        let (offset, prefix) = (self.offset, self.number()?);
        let length = Some(u32::from_le_bytes(prefix) as usize).filter(|length| *length <= MAX_FRAME_BYTES);
        let body = self.take(length.ok_or(ArchiveError::Damaged(offset))?)?;
        self.checksum = checksum(self.checksum, &[&prefix, &body]);
        if self.number()? != self.checksum.to_le_bytes() {
            return Err(ArchiveError::Damaged(offset));
        }
        self.offset += body.len() as u64 + 8;
        match unpack_cbor(&body).map_err(|cause| ArchiveError::Unreadable(offset, cause))? {
            Record::Failure(reason) => Err(ArchiveError::Failed(reason)),
            record => Ok(record),
        }
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }
}
