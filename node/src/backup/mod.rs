//! `leveret backup` and `leveret restore`. The command reads and writes the file, as whoever ran it; the node's part
//! runs on a thread of its control socket.

mod inventory;
mod loading;
mod recency;
mod writing;

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use leveret_broker::metadata::Mirror;
use leveret_server::archive::{Record, Writer};

use crate::control::Target;
use crate::output::Output;
use inventory::Inventory;
pub use loading::load;
pub use writing::write;

#[derive(clap::Args)]
pub struct BackupOptions {
    /// The file to write, which must not exist; it holds password hashes, and only its owner can read it
    file: PathBuf,
    #[command(flatten)]
    target: Target,
    /// Print one JSON document instead of text
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct RestoreOptions {
    /// A backup, or the files in which a site has set aside what only it held
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Only check the files and say what they hold; this needs no node
    #[arg(long, visible_alias = "dry-run")]
    check: bool,
    /// Leave the shovels and federation upstreams paused, as for a drill beside the original
    #[arg(long, conflicts_with = "check")]
    pause_links: bool,
    #[command(flatten)]
    target: Target,
    /// Print one JSON document instead of text
    #[arg(long)]
    json: bool,
}

pub fn take(BackupOptions { file, target, json }: BackupOptions) -> ExitCode {
    let output = Output { is_json: json };
    let inventory = download(&file, &target).with_context(|| format!("no backup was written to {}", file.display()));
    output.finish(inventory.and_then(|inventory| inventory.print(&output, "Backed up")))
}

/// The file gets its name only once it has been synced, read back and found whole.
fn download(path: &Path, target: &Target) -> anyhow::Result<Inventory> {
    ensure!(path.symlink_metadata().is_err(), "it exists");
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut file = tempfile::Builder::new().prefix(".leveret-backup-").tempfile_in(folder)?;
    io::copy(&mut target.find(None)?.back_up()?, &mut file)?;
    file.as_file().sync_all()?;
    file.rewind()?;
    let mut inventory = Inventory::default();
    inventory.add(BufReader::new(&file))?;
    file.persist_noclobber(path)?;
    File::open(folder)?.sync_all()?;
    Ok(inventory)
}

pub fn restore(options: RestoreOptions) -> ExitCode {
    let output = Output { is_json: options.json };
    let verb = if options.check { "Whole:" } else { "Restored" };
    output.finish(check_and_upload(&options).and_then(|inventory| inventory.print(&output, verb)))
}

fn check_and_upload(
    RestoreOptions { files, check, pause_links, target, .. }: &RestoreOptions,
) -> anyhow::Result<Inventory> {
    let (mut inventory, mut lengths) = (Inventory::default(), Vec::new());
    for path in files {
        let length = File::open(path).map_err(Into::into).and_then(|file| inventory.add(BufReader::new(file)));
        lengths.push(length.with_context(|| format!("nothing was changed, since {} cannot be used", path.display()))?);
    }
    if *check {
        return Ok(inventory);
    }
    let mut definitions = Mirror::default().follow(inventory.definitions(), None, &[]).map_err(refused)?;
    if *pause_links {
        definitions.extend(leveret_links::pausing::everything(inventory.definitions()));
    }
    let client = target.find(None)?;
    client.ensure_trusted()?;
    client.restore(files.len(), |socket| {
        let mut socket = BufWriter::new(socket);
        socket.write_all(&Writer::default().encode(&Record::Definitions(definitions)))?;
        for (path, length) in files.iter().zip(lengths) {
            io::copy(&mut io::Read::take(File::open(path)?, length), &mut socket)?;
        }
        socket.flush()
    })?;
    Ok(inventory)
}

fn refused(refusal: leveret_broker::Refusal) -> anyhow::Error {
    anyhow::anyhow!(refusal.reason)
}
