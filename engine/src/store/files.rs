//! Reading any stretch of a file through direct I/O, and documents that are kept twice.

use std::io;
use std::ops::Range;
use std::path::Path;

use segment_format::layout::DISK_BLOCK_BYTES;
use segment_format::layout::frame::FrameMemory;
use segment_format::layout::scan::Window;

use crate::error::{IoContext, StoreError};
use crate::seam::{self, Access, AlignedBytes, File};

/// The disk blocks around some stretch of a file.
pub struct Excerpt {
    bytes: AlignedBytes,
    offset: u32,
}

impl Excerpt {
    pub fn window(&self) -> Window<'_> {
        Window { bytes: &self.bytes, offset: self.offset }
    }

    pub fn covers(&self, extent: &Range<u32>) -> bool {
        self.window().clip(extent.clone()).len() == extent.len()
    }
}

/// Sectors that the disk cannot read come back as zeros, for checksums to judge, so they cost only what is in them.
pub async fn read_extent(file: &dyn File, extent: Range<u32>) -> io::Result<Excerpt> {
    let start = extent.start as usize / DISK_BLOCK_BYTES * DISK_BLOCK_BYTES;
    let end = (extent.end as usize).min(file.length()? as usize).next_multiple_of(DISK_BLOCK_BYTES).max(start);
    let is_bad_sector =
        |error: &io::Error| matches!(error.raw_os_error(), Some(libc::EIO | libc::ENODATA | libc::EILSEQ));
    let bytes = match file.read_at(start as u64, end - start).await {
        Err(error) if is_bad_sector(&error) => {
            let mut bytes = AlignedBytes::with_capacity(end - start);
            for at in (start..end).step_by(DISK_BLOCK_BYTES) {
                match file.read_at(at as u64, DISK_BLOCK_BYTES).await {
                    Err(error) if is_bad_sector(&error) => bytes.resize_zeroed(bytes.len() + DISK_BLOCK_BYTES),
                    block => bytes.append(&block?),
                }
            }
            bytes
        }
        bytes => bytes?,
    };
    Ok(Excerpt { bytes, offset: start as u32 })
}

/// A missing file reads as an empty one.
pub async fn read_if_present(path: &Path) -> Result<Vec<u8>, StoreError> {
    match seam::disk().open(path, Access::Read).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        file => Ok(read_extent(&*file.during("open", path)?, 0..u32::MAX).await.during("read", path)?.bytes.to_vec()),
    }
}

/// Overwrites both copies in place, `better_copy` last, so that one of them is whole at every moment.
/// `better_copy` follows the newest whole one, so that this holds for a retry too.
pub async fn write_twice(
    folder: &Path,
    names: [&str; 2],
    better_copy: &mut usize,
    document: &[u8],
) -> Result<(), StoreError> {
    for copy in [1 - *better_copy, *better_copy] {
        let path = folder.join(names[copy]);
        let file = seam::disk().open(&path, Access::Write).await.during("open", &path)?;
        file.write_at(0, AlignedBytes::padded(document)).await.during("write", &path)?;
        *better_copy = copy;
    }
    Ok(())
}
