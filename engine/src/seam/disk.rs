//! Folders, files, and the aligned memory that direct I/O needs.

use std::io;
use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::rc::Rc;

use aligned_vec::{AVec, RuntimeAlign};
use futures_util::future::LocalBoxFuture;
use segment_format::layout::DISK_BLOCK_BYTES;
use segment_format::layout::frame::FrameMemory;

const HUGE_PAGE_BYTES: usize = 2 << 20;

pub type Pending<'a, T> = LocalBoxFuture<'a, io::Result<T>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    /// Read and write, creating the file if it is missing.
    Write,
}

/// A file system. Changes to a folder's entries survive a power cut only after [`Disk::sync_folder`].
pub trait Disk {
    fn open<'a>(&'a self, path: &'a Path, access: Access) -> Pending<'a, Rc<dyn File>>;
    /// Creates or replaces a file of any length, and syncs it.
    fn write_whole<'a>(&'a self, path: &'a Path, contents: Vec<u8>) -> Pending<'a, ()>;
    fn rename<'a>(&'a self, from: &'a Path, to: &'a Path) -> Pending<'a, ()>;
    fn remove<'a>(&'a self, path: &'a Path) -> Pending<'a, ()>;
    /// Succeeds if the folder exists.
    fn create_folder<'a>(&'a self, path: &'a Path) -> Pending<'a, ()>;
    fn sync_folder<'a>(&'a self, path: &'a Path) -> Pending<'a, ()>;
    /// The names in a folder, sorted. Blocks, so it is for start-up.
    fn list(&self, folder: &Path) -> io::Result<Vec<String>>;
    fn free_bytes(&self, folder: &Path) -> io::Result<u64>;
}

/// A file that bypasses the page cache. Offsets and lengths are whole disk blocks.
pub trait File {
    /// Returns fewer bytes at the end of the file.
    fn read_at(&self, offset: u64, length: usize) -> Pending<'_, AlignedBytes>;
    /// Finishes when the bytes are synced, and hands the memory back.
    fn write_at(&self, offset: u64, bytes: AlignedBytes) -> Pending<'_, AlignedBytes>;
    /// Makes the file at least this long, so that writes within it cannot run out of space.
    fn allocate(&self, length: u64) -> Pending<'_, ()>;
    fn sync(&self) -> Pending<'_, ()>;
    fn length(&self) -> io::Result<u64>;
}

/// Memory that direct I/O accepts.
#[derive(Debug)]
pub struct AlignedBytes(AVec<u8, RuntimeAlign>);

impl AlignedBytes {
    pub fn with_capacity(capacity: usize) -> Self {
        Self(AVec::with_capacity(DISK_BLOCK_BYTES, capacity))
    }

    /// In huge pages where the kernel has them: a large write then reaches the device in a piece or two, not hundreds.
    #[allow(unsafe_code)]
    pub fn for_large_writes(capacity: usize) -> Self {
        let mut memory =
            AVec::<u8, RuntimeAlign>::with_capacity(HUGE_PAGE_BYTES, capacity.next_multiple_of(HUGE_PAGE_BYTES));
        // SAFETY: the range is this allocation, and the advice changes none of its contents. Refusal costs only speed.
        unsafe { libc::madvise(memory.as_mut_ptr().cast(), memory.capacity(), libc::MADV_HUGEPAGE) };
        Self(memory)
    }

    /// A copy of `bytes`, padded with zeros to whole disk blocks.
    pub fn padded(bytes: &[u8]) -> Self {
        let length = bytes.len().next_multiple_of(DISK_BLOCK_BYTES);
        let mut padded = Self::with_capacity(length);
        padded.append(bytes);
        padded.resize_zeroed(length);
        padded
    }

    pub fn capacity(&self) -> usize {
        self.0.capacity()
    }

    pub(crate) fn storage(&mut self) -> &mut AVec<u8, RuntimeAlign> {
        &mut self.0
    }
}

impl FrameMemory for AlignedBytes {
    fn append(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn resize_zeroed(&mut self, length: usize) {
        self.0.truncate(length);
        while self.len() < length {
            self.append(&[0; DISK_BLOCK_BYTES][..DISK_BLOCK_BYTES.min(length - self.len())]);
        }
    }
}

impl Deref for AlignedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for AlignedBytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}
