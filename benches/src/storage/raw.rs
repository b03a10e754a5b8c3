//! The disk's limit: direct, synchronous calls one at a time, as the journal makes them, with no engine above.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use leveret_engine::seam::{self, Access, AlignedBytes, File};
use serde::Serialize;

use super::contents::noise;
use super::meter::{Measurement, Meter, Tally};
use crate::units::format_bytes;

#[derive(Serialize)]
pub struct RawResult {
    pub call_bytes: u64,
    /// To space that is allocated but was never written, which costs the file system a record of its own.
    pub write_new: Measurement,
    pub write_recycled: Measurement,
    pub read: Measurement,
}

struct Calls<'a> {
    file: &'a dyn File,
    call_bytes: u64,
    meter: &'a Meter,
    step: &'a str,
}

pub async fn measure(path: &Path, call_bytes: u64, max_bytes: u64, meter: &Meter, step: &str) -> Result<RawResult> {
    let file = seam::disk().open(path, Access::Write).await?;
    let file_calls = max_bytes / call_bytes;
    file.allocate(file_calls * call_bytes).await?;
    file.sync().await?;

    let calls = Calls { file: &*file, call_bytes, meter, step };
    let write_new = calls.write("write-new", 0..file_calls).await?;
    let written = (0..write_new.count).cycle();
    let write_recycled = calls.write("write-recycled", written.clone()).await?;
    let read = calls.read(written).await?;
    seam::disk().remove(path).await?;
    Ok(RawResult { call_bytes, write_new, write_recycled, read })
}

impl Calls<'_> {
    async fn write(&self, name: &str, places: impl Iterator<Item = u64>) -> Result<Measurement> {
        let mut buffer = Some(AlignedBytes::padded(&noise(self.call_bytes as usize)));
        let write = async |offset| {
            buffer = Some(self.file.write_at(offset, buffer.take().expect("each write hands it back")).await?);
            Ok(())
        };
        self.repeat(name, places, write).await
    }

    async fn read(&self, places: impl Iterator<Item = u64>) -> Result<Measurement> {
        let read = async |offset| {
            let bytes = self.file.read_at(offset, self.call_bytes as usize).await?;
            ensure!(bytes.len() as u64 == self.call_bytes, "the file ends early, at byte {offset}");
            Ok(())
        };
        self.repeat("read", places, read).await
    }

    async fn repeat(
        &self,
        name: &str,
        places: impl Iterator<Item = u64>,
        mut call: impl AsyncFnMut(u64) -> Result<()>,
    ) -> Result<Measurement> {
        let tally = Tally::default();
        let phase = self.meter.begin(format!("{}, {}: {name}", self.step, format_bytes(self.call_bytes)));
        for place in places {
            let start = Instant::now();
            call(place * self.call_bytes).await?;
            tally.time_since(start);
            tally.add(1, self.call_bytes);
            if !phase.has_time_left(&tally)? {
                break;
            }
        }
        phase.conclude(&format!("raw-{name}-{}B", self.call_bytes), tally, phase.elapsed())
    }
}
