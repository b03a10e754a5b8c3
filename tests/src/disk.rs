//! A disk that is as bad as the engine allows for: unfinished writes tear at any sector, unsynced changes to a folder
//! are lost in any combination, and it can fill up, rot, fail, hang and lie.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::time::Duration;

use leveret_engine::seam::channel::Waiters;
use leveret_engine::seam::{self, Access, AlignedBytes, Disk, File, Pending};
use segment_format::layout::DISK_BLOCK_BYTES;

use crate::random_below;

const SECTOR_BYTES: usize = 512;
const EIO: i32 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// No operation ends.
    Hang,
    /// Writes fail, having done any part of their work.
    WriteErrors,
    /// Writes and syncs succeed, but make nothing durable. No broker can survive this; it shows that a test can fail.
    LyingSyncs,
}

#[derive(Default)]
struct Inode {
    bytes: RefCell<Vec<u8>>,
    /// What a power cut leaves, if the last write was only said to be synced.
    really_synced: RefCell<Option<Vec<u8>>>,
    bad_blocks: RefCell<BTreeSet<usize>>,
}

/// Folders are entries too.
type Entries = BTreeMap<PathBuf, Rc<Inode>>;

/// Removes one name, adds one, or does both at once.
struct FolderChange {
    removed: Option<PathBuf>,
    added: Option<(PathBuf, Rc<Inode>)>,
}

impl FolderChange {
    fn apply(&self, entries: &mut Entries) {
        self.removed.iter().for_each(|path| drop(entries.remove(path)));
        entries.extend(self.added.clone());
    }

    fn folder(&self) -> Option<&Path> {
        self.removed.as_ref().or(self.added.as_ref().map(|(path, _)| path))?.parent()
    }
}

struct UnfinishedWrite {
    inode: Rc<Inode>,
    offset: usize,
    bytes: Vec<u8>,
}

impl UnfinishedWrite {
    fn land(&self, piece_bytes: usize, lands: impl Fn() -> bool) {
        let mut file = self.inode.bytes.borrow_mut();
        for (at, piece) in (self.offset..).step_by(piece_bytes).zip(self.bytes.chunks(piece_bytes)).filter(|_| lands())
        {
            let length = file.len().max(at + piece.len());
            file.resize(length, 0);
            file[at..at + piece.len()].copy_from_slice(piece);
            let blocks = at / DISK_BLOCK_BYTES..(at + piece.len()).div_ceil(DISK_BLOCK_BYTES);
            self.inode.bad_blocks.borrow_mut().retain(|block| !blocks.contains(block));
        }
    }

    fn tear(&self) {
        let tenths_lost = [0, 1, 5, 10][random_below(4)];
        self.land(SECTOR_BYTES, || random_below(10) >= tenths_lost);
    }
}

#[derive(Default)]
pub struct SimDisk {
    this: Weak<Self>,
    pub capacity_bytes: Cell<u64>,
    visible: RefCell<Entries>,
    durable: RefCell<Entries>,
    /// A removed file keeps its space while it is open.
    open_files: RefCell<Vec<Weak<SimFile>>>,
    unsynced: RefCell<Vec<FolderChange>>,
    unfinished: RefCell<BTreeMap<u64, UnfinishedWrite>>,
    /// Every operation that changes the disk counts as a write.
    writes: Cell<u64>,
    hang_at_write: Cell<Option<u64>>,
    fault: Cell<Option<Fault>>,
    fault_changed: Waiters,
}

impl SimDisk {
    pub(crate) fn new() -> Rc<Self> {
        Rc::new_cyclic(|this| Self { this: this.clone(), capacity_bytes: Cell::new(1 << 40), ..Self::default() })
    }

    pub fn writes(&self) -> u64 {
        self.writes.get()
    }

    pub fn set_fault(&self, fault: Option<Fault>) {
        self.fault.set(fault);
        self.fault_changed.wake();
    }

    /// Returns when the disk has hung in the middle of the write that is `later` writes from now.
    pub async fn hang_after(&self, later: u64) {
        self.hang_at_write.set(Some(self.writes() + later));
        self.fault_changed.until(|| (self.fault.get() == Some(Fault::Hang)).then_some(())).await;
    }

    pub(crate) fn interrupt(&self, loses_power: bool) {
        self.unfinished.take().values().for_each(UnfinishedWrite::tear);
        self.open_files.take();
        self.hang_at_write.set(None);
        self.set_fault(None);
        if loses_power {
            let mut durable = self.durable.borrow_mut();
            self.unsynced.take().iter().filter(|_| random_below(2) == 0).for_each(|change| change.apply(&mut durable));
            let folders = durable.clone();
            durable.retain(|path, _| {
                path.parent()
                    .is_some_and(|folder| folder == Path::new(crate::node::DATA) || folders.contains_key(folder))
            });
            for inode in durable.values() {
                inode.really_synced.take().into_iter().for_each(|bytes| drop(inode.bytes.replace(bytes)));
            }
            self.visible.replace(durable.clone());
        }
    }

    pub fn used_bytes(&self) -> u64 {
        self.open_files.borrow_mut().retain(|file| file.strong_count() > 0);
        let mut inodes: Vec<_> = self.visible.borrow().values().cloned().collect();
        inodes.extend(self.open_files.borrow().iter().filter_map(|file| Some(file.upgrade()?.inode.clone())));
        inodes.sort_by_key(Rc::as_ptr);
        inodes.dedup_by_key(|inode| Rc::as_ptr(inode));
        inodes.iter().map(|inode| inode.bytes.borrow().len() as u64).sum()
    }

    /// The files whose paths contain `part`.
    pub fn files(&self, part: &str) -> Vec<PathBuf> {
        let visible = self.visible.borrow();
        let files = visible.iter().filter(|(_, inode)| !inode.bytes.borrow().is_empty()).map(|(path, _)| path);
        files.filter(|path| path.to_string_lossy().contains(part)).cloned().collect()
    }

    /// Looks at, or damages, a file behind the node's back.
    pub fn with_file<T>(&self, path: &Path, action: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        action(&mut self.visible.borrow()[path].bytes.borrow_mut())
    }

    pub fn make_unreadable(&self, path: &Path, offset: usize) {
        self.visible.borrow()[path].bad_blocks.borrow_mut().insert(offset / DISK_BLOCK_BYTES);
    }

    /// Every file with its contents, for [`SimDisk::restore`].
    pub fn image(&self) -> Vec<(PathBuf, Vec<u8>)> {
        self.visible.borrow().iter().map(|(path, inode)| (path.clone(), inode.bytes.borrow().clone())).collect()
    }

    pub fn restore(&self, image: &[(PathBuf, Vec<u8>)]) {
        let inode = |bytes: &Vec<u8>| Rc::new(Inode { bytes: bytes.clone().into(), ..Inode::default() });
        self.visible.replace(image.iter().map(|(path, bytes)| (path.clone(), inode(bytes))).collect());
        self.durable.replace(self.visible.borrow().clone());
        self.unsynced.take();
    }

    async fn take_time(&self) {
        let is_slow = random_below(50) == 0;
        seam::sleep(Duration::from_micros(20 + random_below(if is_slow { 20_000 } else { 400 }) as u64)).await;
        self.fault_changed.until(|| (self.fault.get() != Some(Fault::Hang)).then_some(())).await;
    }

    fn count_write(&self) -> u64 {
        if self.hang_at_write.get() == Some(self.writes()) {
            self.set_fault(Some(Fault::Hang));
        }
        self.writes.replace(self.writes() + 1)
    }

    async fn change(&self, removed: Option<&Path>, added: Option<(&Path, Rc<Inode>)>) {
        let change = FolderChange {
            removed: removed.map(Path::to_owned),
            added: added.map(|(path, inode)| (path.to_owned(), inode)),
        };
        self.count_write();
        self.take_time().await;
        change.apply(&mut self.visible.borrow_mut());
        self.unsynced.borrow_mut().push(change);
    }

    fn find(&self, path: &Path) -> io::Result<Rc<Inode>> {
        self.visible.borrow().get(path).cloned().ok_or(io::ErrorKind::NotFound.into())
    }

    async fn find_or_create(&self, path: &Path) -> Rc<Inode> {
        if let Ok(inode) = self.find(path) {
            return inode;
        }
        let inode = Rc::<Inode>::default();
        self.change(None, Some((path, inode.clone()))).await;
        inode
    }

    fn require_room(&self, inode: &Inode, length: usize) -> io::Result<()> {
        let growth = length.saturating_sub(inode.bytes.borrow().len()) as u64;
        if growth > 0 && growth > self.free_bytes(Path::new(""))? {
            Err(io::ErrorKind::StorageFull.into())
        } else {
            Ok(())
        }
    }

    fn is_lying(&self) -> bool {
        self.fault.get() == Some(Fault::LyingSyncs)
    }

    /// An honest write syncs the whole file.
    fn prepare_to_write(&self, inode: &Inode) {
        let earlier = inode.really_synced.take();
        inode.really_synced.replace(self.is_lying().then(|| earlier.unwrap_or_else(|| inode.bytes.borrow().clone())));
    }

    async fn write(&self, inode: Rc<Inode>, offset: usize, bytes: Vec<u8>) -> io::Result<()> {
        self.require_room(&inode, offset + bytes.len())?;
        self.prepare_to_write(&inode);
        let id = self.count_write();
        self.unfinished.borrow_mut().insert(id, UnfinishedWrite { inode, offset, bytes });
        self.take_time().await;
        let write = self.unfinished.borrow_mut().remove(&id).expect("an interrupted task never resumes");
        if self.fault.get() == Some(Fault::WriteErrors) {
            write.tear();
            return Err(io::Error::from_raw_os_error(EIO));
        }
        write.land(write.bytes.len().max(1), || true);
        Ok(())
    }
}

impl Disk for SimDisk {
    fn open<'a>(&'a self, path: &'a Path, access: Access) -> Pending<'a, Rc<dyn File>> {
        Box::pin(async move {
            self.take_time().await;
            let inode = if access == Access::Write { self.find_or_create(path).await } else { self.find(path)? };
            let file = Rc::new(SimFile { disk: self.this.upgrade().expect("it is being called"), inode });
            self.open_files.borrow_mut().push(Rc::downgrade(&file));
            Ok(file as Rc<dyn File>)
        })
    }

    fn write_whole<'a>(&'a self, path: &'a Path, contents: Vec<u8>) -> Pending<'a, ()> {
        Box::pin(async move {
            let inode = self.find_or_create(path).await;
            self.prepare_to_write(&inode);
            inode.bytes.take();
            self.write(inode, 0, contents).await
        })
    }

    fn rename<'a>(&'a self, from: &'a Path, to: &'a Path) -> Pending<'a, ()> {
        Box::pin(async move {
            self.change(Some(from), Some((to, self.find(from)?))).await;
            Ok(())
        })
    }

    fn remove<'a>(&'a self, path: &'a Path) -> Pending<'a, ()> {
        Box::pin(async move {
            self.find(path)?;
            self.change(Some(path), None).await;
            Ok(())
        })
    }

    fn create_folder<'a>(&'a self, path: &'a Path) -> Pending<'a, ()> {
        Box::pin(async move {
            self.find_or_create(path).await;
            Ok(())
        })
    }

    fn sync_folder<'a>(&'a self, path: &'a Path) -> Pending<'a, ()> {
        Box::pin(async move {
            self.count_write();
            self.take_time().await;
            let mut unsynced = self.unsynced.borrow_mut();
            unsynced
                .extract_if(.., |change| !self.is_lying() && change.folder() == Some(path))
                .for_each(|change| change.apply(&mut self.durable.borrow_mut()));
            Ok(())
        })
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let visible = self.visible.borrow();
        let inside = visible.keys().filter(|path| path.parent() == Some(folder));
        Ok(inside.filter_map(|path| Some(path.file_name()?.to_string_lossy().into_owned())).collect())
    }

    fn free_bytes(&self, _: &Path) -> io::Result<u64> {
        Ok(self.capacity_bytes.get().saturating_sub(self.used_bytes()))
    }
}

struct SimFile {
    disk: Rc<SimDisk>,
    inode: Rc<Inode>,
}

fn require_aligned(offset: u64, length: usize) {
    assert!((offset as usize | length).is_multiple_of(DISK_BLOCK_BYTES), "direct I/O of {length} bytes at {offset}");
}

impl File for SimFile {
    fn read_at(&self, offset: u64, length: usize) -> Pending<'_, AlignedBytes> {
        require_aligned(offset, length);
        Box::pin(async move {
            self.disk.take_time().await;
            let (start, file) = (offset as usize, self.inode.bytes.borrow());
            if self
                .inode
                .bad_blocks
                .borrow()
                .range(start / DISK_BLOCK_BYTES..(start + length) / DISK_BLOCK_BYTES)
                .next()
                .is_some()
            {
                return Err(io::Error::from_raw_os_error(EIO));
            }
            Ok(AlignedBytes::padded(&file[start.min(file.len())..(start + length).min(file.len())]))
        })
    }

    fn write_at(&self, offset: u64, bytes: AlignedBytes) -> Pending<'_, AlignedBytes> {
        require_aligned(offset, bytes.len());
        Box::pin(
            async move { self.disk.write(self.inode.clone(), offset as usize, bytes.to_vec()).await.map(|()| bytes) },
        )
    }

    fn allocate(&self, length: u64) -> Pending<'_, ()> {
        Box::pin(async move {
            self.disk.count_write();
            self.disk.take_time().await;
            self.disk.require_room(&self.inode, length as usize)?;
            let length = self.length()?.max(length);
            self.inode.bytes.borrow_mut().resize(length as usize, 0);
            Ok(())
        })
    }

    fn sync(&self) -> Pending<'_, ()> {
        Box::pin(async move {
            self.disk.take_time().await;
            Ok(())
        })
    }

    fn length(&self) -> io::Result<u64> {
        Ok(self.inode.bytes.borrow().len() as u64)
    }
}
