//! A segment mapped into memory: the crate's only `unsafe`.
//!
//! A mapping needs no file descriptor and outlives the file's name, so a reader can hold every segment of a store
//! while compaction removes them.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::ops::Range;

use memmap2::{Advice, Mmap, UncheckedAdvice};

use crate::layout::by_disk_block;

pub struct Mapping(Mmap);

impl Mapping {
    pub fn new(segment: &File) -> io::Result<Self> {
        // SAFETY: the mapped bytes must not change. A node only ever appends to a segment or unlinks it. Journal
        // files and checkpoints, which it overwrites, are never mapped.
        unsafe { Mmap::map(segment) }.map(Self)
    }

    pub fn bytes(&self) -> u64 {
        self.0.len() as u64
    }

    /// `extent` must lie within the file. What the disk cannot read comes back as zeros, for checksums to judge.
    pub fn read(&self, extent: Range<usize>) -> Cow<'_, [u8]> {
        if extent.is_empty() || self.fault_in(extent.clone()) {
            return Cow::Borrowed(&self.0[extent]);
        }
        let mut bytes = vec![0; extent.len()];
        for part in by_disk_block(&extent) {
            if self.fault_in(part.clone()) {
                bytes[part.start - extent.start..part.end - extent.start].copy_from_slice(&self.0[part]);
            }
        }
        Cow::Owned(bytes)
    }

    /// Fails where touching the pages would raise SIGBUS. Kernels before 5.14 cannot tell, and get the benefit of
    /// the doubt.
    fn fault_in(&self, extent: Range<usize>) -> bool {
        let outcome = self.0.advise_range(Advice::PopulateRead, extent.start, extent.len());
        outcome.err().is_none_or(|error| error.kind() == io::ErrorKind::InvalidInput)
    }

    /// Keeps the resident set from growing with every segment that is read.
    pub fn release_pages(&self) {
        // SAFETY: the mapping is shared and read-only, so a dropped page reads back from the file as it was.
        let _ = unsafe { self.0.unchecked_advise(UncheckedAdvice::DontNeed) };
    }
}
