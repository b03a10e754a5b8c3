//! File names, and the header that opens every file.

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub const FORMAT_VERSION: u32 = 1;
pub const HEADER_BYTES: usize = 36;
const MAGIC: &[u8; 8] = b"LEVERET\0";

pub const IDENTITY_NAMES: [&str; 2] = ["identity.a", "identity.b"];
pub const METADATA_STORE: &str = "metadata";
pub const DAMAGED_FOLDER: &str = "damaged";
pub const CHECKPOINT_NAMES: [&str; 2] = ["checkpoint.a", "checkpoint.b"];

pub fn store_name(number: usize) -> String {
    format!("store-{number}")
}

/// `None` unless [`store_name`] gives this very name.
pub fn store_number(name: &str) -> Option<usize> {
    name.strip_prefix("store-")?.parse().ok().filter(|number| store_name(*number) == name)
}

/// Numbers a store's journal and segment files. Journals take the even ids and keep them when they become
/// segments by rename; packed segments take the odd ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileId(pub u64);

impl FileId {
    pub fn began_as_journal(self) -> bool {
        self.0.is_multiple_of(2)
    }

    pub fn journal_name(self) -> String {
        format!("{:010}.jnl", self.0)
    }

    pub fn segment_name(self) -> String {
        format!("{:010}.seg", self.0)
    }

    pub fn from_name(name: &str) -> Option<Self> {
        let id = Self(name.split_once('.')?.0.parse::<u64>().ok().filter(|id| *id < super::MAX_NUMBER)?);
        (name == id.journal_name() || name == id.segment_name()).then_some(id)
    }

    /// What every frame of this file carries, so that bytes left from the file's earlier uses never pass for new.
    /// The store's random salt keeps a message body from imitating a frame.
    pub fn stamp(self, salt: u64) -> u64 {
        self.0 ^ salt
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Journal = 1,
    Segment = 2,
    Checkpoint = 3,
    Identity = 4,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FileError {
    #[error("not a Leveret file, or its header is damaged")]
    Foreign,
    #[error("written in format version {0}, but this release reads up to {FORMAT_VERSION}; use a newer Leveret")]
    Newer(u32),
    #[error("checksum mismatch in the header, which claims format version {0} (this release: {FORMAT_VERSION})")]
    DamagedHeader(u32),
    #[error("checksum mismatch in the contents")]
    DamagedBody,
    #[error("unreadable contents: {0}")]
    Malformed(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileHeader {
    pub kind: FileKind,
    pub stamp: u64,
    body_bytes: u32,
    body_crc: u32,
}

impl FileHeader {
    /// The header of a file of frames.
    pub fn new(kind: FileKind, stamp: u64) -> Self {
        Self { kind, stamp, body_bytes: 0, body_crc: 0 }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.put_u32_le(FORMAT_VERSION);
        bytes.put_u32_le(self.kind as u32);
        bytes.put_u64_le(self.stamp);
        bytes.put_u32_le(self.body_bytes);
        bytes.put_u32_le(self.body_crc);
        bytes.put_u32_le(crc32fast::hash(&bytes));
        bytes
    }

    pub fn decode(file: &[u8]) -> Result<Self, FileError> {
        let header = file.get(..HEADER_BYTES).ok_or(FileError::Foreign)?;
        let mut fields = header.strip_prefix(MAGIC).ok_or(FileError::Foreign)?;
        let (version, kind, stamp) = (fields.get_u32_le(), fields.get_u32_le(), fields.get_u64_le());
        let (body_bytes, body_crc) = (fields.get_u32_le(), fields.get_u32_le());
        if fields.get_u32_le() != crc32fast::hash(&header[..HEADER_BYTES - 4]) {
            return Err(FileError::DamagedHeader(version));
        }
        if version > FORMAT_VERSION {
            return Err(FileError::Newer(version));
        }
        let kinds = [FileKind::Journal, FileKind::Segment, FileKind::Checkpoint, FileKind::Identity];
        let kind = kinds.into_iter().find(|known| *known as u32 == kind).ok_or(FileError::Foreign)?;
        Ok(Self { kind, stamp, body_bytes, body_crc })
    }
}

/// A whole file that holds one CBOR value.
pub fn encode_document(kind: FileKind, value: &impl Serialize) -> Vec<u8> {
    let body = super::to_cbor(value);
    let header = FileHeader { kind, stamp: 0, body_bytes: body.len() as u32, body_crc: crc32fast::hash(&body) };
    [header.encode(), body].concat()
}

pub fn decode_document<T: DeserializeOwned>(kind: FileKind, file: &[u8]) -> Result<T, FileError> {
    let header = FileHeader::decode(file)?;
    if header.kind != kind {
        return Err(FileError::Foreign);
    }
    let body = file[HEADER_BYTES..].get(..header.body_bytes as usize);
    let body = body.filter(|body| crc32fast::hash(body) == header.body_crc).ok_or(FileError::DamagedBody)?;
    ciborium::from_reader(body).map_err(|error| FileError::Malformed(error.to_string()))
}

/// The document that makes a folder a data directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub raft_id: u64,
    /// How many `store-N` folders must exist beside the metadata store.
    pub stores: usize,
    /// Which cluster the node has promised itself to, in the server's words; empty until it has.
    pub cluster: bytes::Bytes,
}
