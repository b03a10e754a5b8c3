//! Leveret's bytes on disk, as `docs/format.md` describes them. No runtime, and nothing here writes a file.

#[doc(hidden)]
pub mod layout;
