//! The log engine on a disk, beside that disk's limit.
//!
//! One shard runs every `case` on one `store`: its `logs` are written, read back from the disk, checked against their
//! `contents`, and erased. Then `raw` repeats the write sizes of those cases on a bare file. Nothing is touched outside
//! the `scratch` folder.

mod case;
mod contents;
mod logs;
mod meter;
mod options;
mod raw;
mod report;
mod run;
mod scratch;
mod store;

pub use options::Options;
pub(crate) use run::run;
