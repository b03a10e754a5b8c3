//! Leveret's bytes on disk, as `docs/format.md` describes them. No runtime, and nothing here writes a file.
//!
//! The reader takes no lock and is safe beside a running node. Later releases keep this interface, and read every
//! earlier format version through it.
//!
//! ```no_run
//! use segment_format::{Reader, Selection};
//!
//! for store in Reader::open("/var/lib/leveret")?.stores() {
//!     let mut store = store?;
//!     for log in store.logs() {
//!         for item in store.items(log.name.id, &Selection::default())? {
//!             let item = item?;
//!             println!("{}: offset {}, {} bytes", log.name, item.offset, item.bytes().len());
//!         }
//!     }
//! }
//! # Ok::<(), segment_format::Error>(())
//! ```

#[doc(hidden)]
pub mod layout;
mod reader;

pub use reader::{
    Error, FileRole, FileUsage, Finding, FindingKind, Inspection, Item, Items, Log, LogName, Reader, Selection, Store,
};
