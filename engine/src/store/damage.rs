//! Items that cannot be read are fetched from another replica. With no good copy, their bytes are set aside, a report
//! is written, and the log's owner releases them.

use std::ops::Range;
use std::path::PathBuf;

use segment_format::layout::Numbers;
use segment_format::layout::file::FORMAT_VERSION;

use super::Store;
use super::files::read_extent;
use crate::log::LogCore;
use crate::seam::{self, Access};

type Place = Option<(PathBuf, Range<u32>)>;

impl Store {
    pub(super) fn is_shared(&self, log: &LogCore) -> bool {
        let members = log.data.borrow().members();
        members.nodes.iter().any(|node| *node != self.options.raft_id)
    }

    pub(super) async fn lose_items(&self, log: &LogCore, numbers: Numbers, place: Place) {
        if !self.is_shared(log) {
            return self.give_up_items(log, numbers, place).await;
        }
        let mut data = log.data.borrow_mut();
        let numbers = (numbers & data.needed()) - &data.lost - &data.state.missing;
        if let Some((path, extent)) = place.filter(|_| !numbers.is_empty()) {
            let (path, at, count, label) = (path.display(), extent.start, numbers.len(), &data.state.label);
            tracing::warn!("{path}, byte {at}: {count} messages of {label} are damaged; they will be fetched again");
        }
        data.miss(numbers);
        drop(data);
        log.notify();
    }

    pub(crate) async fn give_up_items(&self, log: &LogCore, numbers: Numbers, place: Place) {
        let (numbers, label) = {
            let data = log.data.borrow();
            ((numbers & data.needed()) - &data.lost, data.state.label.clone())
        };
        let (Some(first), Some(last)) = (numbers.min(), numbers.max()) else { return };
        let voids = log.data.borrow().voids();
        let what = format!("{} messages of {label} are lost, at offsets {first} to {last}", numbers.len());
        self.report_loss(&format!("log{}-{first}", log.id.0), &what, place).await;
        log.data.borrow_mut().lose(numbers, voids);
        log.notify();
    }

    /// The report stays until an operator removes it, and the node mentions it at every start.
    pub(crate) async fn report_loss(&self, subject: &str, what: &str, place: Place) {
        let (disk, folder) = (seam::disk(), &self.options.damaged_folder);
        let mut name = format!("{}-{subject}", self.folder.file_name().unwrap_or_default().display());
        let mut text = what.to_owned();
        if let Some((path, extent)) = &place {
            name = format!("{name}-{}-{}", path.file_stem().unwrap_or_default().display(), extent.start);
            text = format!("{}, byte {}: {what}", path.display(), extent.start);
        }
        let report = folder.join(format!("{name}.txt"));
        tracing::error!("{text}; delete {} once that is dealt with", report.display());
        let set_aside = async {
            if let Some((path, extent)) = place
                && let Ok(file) = disk.open(&path, Access::Read).await
            {
                let bytes = read_extent(&*file, extent.clone()).await?.window().clip(extent).to_vec();
                disk.write_whole(&folder.join(format!("{name}.bin")), bytes).await?;
            }
            let contents = format!("Leveret loss report, format version {FORMAT_VERSION}\n{text}\n");
            disk.write_whole(&report, contents.into_bytes()).await?;
            disk.sync_folder(folder).await
        };
        if let Err(error) = set_aside.await {
            tracing::error!("cannot write {}: {error}", report.display());
        }
    }
}
