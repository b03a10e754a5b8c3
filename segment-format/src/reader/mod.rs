//! The public reader. It parses nothing itself, only reads, and lets no type of `layout` out.

mod census;
mod data_file;
mod documents;
mod error;
mod finding;
mod inspect;
mod items;
mod mapping;
mod snapshot;
mod store;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::layout::file::{
    CHECKPOINT_NAMES, DAMAGED_FOLDER, FileError, FileHeader, FileId, FileKind, IDENTITY_NAMES, METADATA_STORE,
    store_name, store_number,
};
use data_file::{DataFile, names_in};
pub use error::Error;
use error::IoContext;
pub use finding::{Finding, FindingKind};
pub use inspect::{FileRole, FileUsage, Inspection};
pub use items::{Item, Items, Selection};
pub use store::{Log, LogName, Store};

/// More than any machine has shards.
const MAX_STORES: usize = 1 << 14;

/// A data directory, one store's folder in it, or one file.
#[derive(Debug)]
pub struct Reader {
    path: PathBuf,
    subject: Subject,
}

#[derive(Debug)]
enum Subject {
    Directory { stores: Vec<PathBuf> },
    Store,
    Frames,
    Checkpoint,
    Identity,
}

impl Reader {
    /// Finds out what `path` is. Stores are read only when [`Reader::stores`] reaches them.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let is_folder = fs::metadata(path).at(path)?.is_dir();
        let subject = if is_folder { classify_folder(path)? } else { classify_file(path)? };
        Ok(Self { path: path.to_owned(), subject })
    }

    /// Each store as it is when the iterator reaches it. A file gives its store, cut down to what that file holds.
    pub fn stores(&self) -> impl Iterator<Item = Result<Store, Error>> {
        let paths = match &self.subject {
            Subject::Directory { stores } => &stores[..],
            Subject::Identity => &[],
            _ => std::slice::from_ref(&self.path),
        };
        paths.iter().map(|path| match self.subject {
            Subject::Frames => Store::of_file(path),
            Subject::Checkpoint => Store::of_checkpoint(path),
            _ => Store::of_folder(path),
        })
    }

    /// What is amiss outside the stores: a damaged identity, and the loss reports that nobody has cleared.
    pub fn findings(&self) -> Result<Vec<Finding>, Error> {
        match self.subject {
            Subject::Directory { .. } => {
                let copies = IDENTITY_NAMES.map(|name| self.path.join(name));
                let mut findings = documents::check(documents::identity, &copies)?;
                findings.extend(loss_reports(&self.path.join(DAMAGED_FOLDER))?);
                Ok(findings)
            }
            Subject::Identity => documents::check(documents::identity, std::slice::from_ref(&self.path)),
            _ => Ok(Vec::new()),
        }
    }
}

fn classify_folder(path: &Path) -> Result<Subject, Error> {
    let names = names_in(path)?;
    let mut numbers: BTreeSet<usize> = names.iter().filter_map(|name| store_number(name)).collect();
    if !numbers.is_empty() || names.iter().any(|name| IDENTITY_NAMES.contains(&name.as_str())) {
        // A store that the identity counts is read even if its folder is gone, so that it is missed.
        for name in IDENTITY_NAMES {
            if let Ok(identity) = documents::read(documents::identity, &path.join(name))? {
                numbers.extend(0..identity.stores.min(MAX_STORES));
            }
        }
        let stores = [METADATA_STORE.to_owned()].into_iter().chain(numbers.into_iter().map(store_name));
        Ok(Subject::Directory { stores: stores.map(|name| path.join(name)).collect() })
    } else if names.iter().any(|name| CHECKPOINT_NAMES.contains(&name.as_str()) || FileId::from_name(name).is_some()) {
        Ok(Subject::Store)
    } else {
        Err(Error::Foreign { path: path.to_owned() })
    }
}

/// By its header, or by its name if that is damaged.
fn classify_file(path: &Path) -> Result<Subject, Error> {
    let foreign = || Error::Foreign { path: path.to_owned() };
    let header = DataFile::open(path, false)?.ok_or_else(foreign)?.header()?;
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    match header {
        Ok(FileHeader { kind: FileKind::Checkpoint, .. }) => Ok(Subject::Checkpoint),
        Ok(FileHeader { kind: FileKind::Identity, .. }) => Ok(Subject::Identity),
        Ok(_) => Ok(Subject::Frames),
        Err(_) if CHECKPOINT_NAMES.contains(&name) => Ok(Subject::Checkpoint),
        Err(_) if IDENTITY_NAMES.contains(&name) => Ok(Subject::Identity),
        Err(FileError::DamagedHeader(_)) => Ok(Subject::Frames),
        Err(_) if name.ends_with(".seg") || name.ends_with(".jnl") => Ok(Subject::Frames),
        Err(_) => Err(foreign()),
    }
}

fn loss_reports(folder: &Path) -> Result<Vec<Finding>, Error> {
    let mut findings = Vec::new();
    for name in names_in(folder)?.into_iter().filter(|name| name.ends_with(".txt")) {
        let path = folder.join(name);
        let Some(file) = DataFile::open(&path, false)? else { continue };
        let text = String::from_utf8_lossy(&file.read(0..4096)?).into_owned();
        let what = text.lines().nth(1).unwrap_or("something was lost").replace(char::is_control, " ");
        findings.push(Finding::new(FindingKind::LossReport, &path, None, format!("the node reported: {what}")));
    }
    Ok(findings)
}
