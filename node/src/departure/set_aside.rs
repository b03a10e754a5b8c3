//! Moving a node's old data into a folder of the data directory. That folder is a data directory in its turn.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Context;
use chrono::DateTime;
use segment_format::layout::file::{DAMAGED_FOLDER, IDENTITY_NAMES, METADATA_STORE, store_number};

const PREFIX: &str = "set-aside-";

pub fn unused_name(data_dir: &Path) -> String {
    let seconds = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let time = DateTime::from_timestamp(seconds as i64, 0).unwrap_or_default().format("%Y%m%dT%H%M%SZ");
    let (mut name, mut count) = (format!("{PREFIX}{time}"), 1);
    while data_dir.join(&name).exists() {
        count += 1;
        name = format!("{PREFIX}{time}-{count}");
    }
    name
}

pub fn is_name(name: &str) -> bool {
    name.starts_with(PREFIX) && !name.contains('/')
}

/// May be repeated after a crash. The operator's own files, such as a configuration or a secret, stay where they are.
pub fn move_data(data_dir: &Path, folder: &str) -> anyhow::Result<()> {
    let aside = data_dir.join(folder);
    let move_all = || -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&aside)?;
        File::open(data_dir)?.sync_all()?;
        for entry in fs::read_dir(data_dir)?.collect::<io::Result<Vec<_>>>()? {
            if entry.file_name().to_str().is_some_and(is_data) {
                fs::rename(entry.path(), aside.join(entry.file_name()))?;
            }
        }
        File::open(&aside)?.sync_all()?;
        File::open(data_dir)?.sync_all()
    };
    move_all().with_context(|| format!("cannot move the node's old data into {}", aside.display()))
}

fn is_data(name: &str) -> bool {
    store_number(name).is_some() || IDENTITY_NAMES.contains(&name) || [METADATA_STORE, DAMAGED_FOLDER].contains(&name)
}
