//! Compressing what goes to a standby or into a backup.

use std::cell::RefCell;
use std::io;

use bytes::Bytes;
use leveret_engine::peer::MAX_FRAME_BYTES;
use leveret_engine::to_cbor;
use zstd::bulk::Compressor;

const LEVEL: i32 = 1;

thread_local! {
    /// Making one costs more than a small shipment does.
    static COMPRESSOR: RefCell<Compressor<'static>> =
        RefCell::new(Compressor::new(LEVEL).expect("zstd has that level"));
}

pub fn pack(raw: &[u8]) -> Bytes {
    COMPRESSOR.with_borrow_mut(|compressor| compressor.compress(raw)).expect("it is compressed into memory").into()
}

pub fn unpack(packed: &[u8]) -> io::Result<Vec<u8>> {
    let size = zstd::zstd_safe::get_frame_content_size(packed).ok().flatten();
    let size = size.filter(|size| *size <= MAX_FRAME_BYTES as u64).ok_or(io::ErrorKind::InvalidData)?;
    zstd::bulk::decompress(packed, size as usize)
}

pub fn pack_cbor(value: &impl serde::Serialize) -> Bytes {
    pack(&to_cbor(value))
}

pub fn unpack_cbor<T: serde::de::DeserializeOwned>(packed: &[u8]) -> io::Result<T> {
    ciborium::from_reader(&unpack(packed)?[..]).map_err(|cause| io::Error::other(cause.to_string()))
}
