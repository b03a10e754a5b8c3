//! `leveret manual`.

use std::fs;
use std::path::PathBuf;

use anyhow::Context;

#[derive(clap::Args)]
pub struct Options {
    /// Where the pages go; made if it is missing
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn write(Options { folder }: &Options, whole: clap::Command) -> anyhow::Result<()> {
    fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(whole, folder))
        .with_context(|| format!("cannot write man pages to {}", folder.display()))
}
