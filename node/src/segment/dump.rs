//! `leveret segment dump`: which messages to print, and what to do at damage.

use std::io::Write;

use anyhow::bail;
use chrono::DateTime;
use clap::Args;
use segment_format::{Error, Finding, FindingKind, LogName, Reader, Selection};

use super::output::{warn_if_guessing, write_json};
use super::{Target, message};
use crate::output::warn;
use crate::terminal::printable;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    target: Target,
    /// Only queues of this name
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,
    /// Only queues in this vhost
    #[arg(long, value_name = "NAME")]
    vhost: Option<String>,
    /// Only the log with this id, as `ls` shows it; for a queue whose name is lost
    #[arg(long, value_name = "ID")]
    log: Option<u64>,
    /// Start at this offset
    #[arg(long, value_name = "N")]
    from_offset: Option<u64>,
    /// Stop after this offset
    #[arg(long, value_name = "N")]
    to_offset: Option<u64>,
    /// Only messages stored at or after this time: RFC 3339, or milliseconds since 1970
    #[arg(long, value_name = "TIME", value_parser = parse_time_ms)]
    since: Option<u64>,
    /// Only messages stored at or before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time_ms)]
    until: Option<u64>,
    /// Also messages that were acknowledged or dropped, and are still on disk
    #[arg(long)]
    released: bool,
    /// Go on past damage, and do without checkpoints if need be
    #[arg(long)]
    salvage: bool,
}

fn parse_time_ms(text: &str) -> Result<u64, &'static str> {
    let date = || DateTime::parse_from_rfc3339(text).ok().map(|time| time.timestamp_millis().max(0).cast_unsigned());
    text.parse().ok().or_else(date).ok_or("expected a time like 2026-01-31T08:00:00Z, or milliseconds since 1970")
}

impl Options {
    fn selection(&self) -> Selection {
        let mut selection = Selection::default();
        selection.offsets = self.from_offset.unwrap_or(0)..=self.to_offset.unwrap_or(u64::MAX);
        selection.times_ms = self.since.unwrap_or(0)..=self.until.unwrap_or(u64::MAX);
        (selection.released, selection.salvage) = (self.released, self.salvage);
        selection
    }

    fn wants(&self, log: &LogName) -> bool {
        // The metadata log has no items today. It holds password hashes, so it stays out whatever it comes to have.
        log.id != 0
            && log.kind != "metadata"
            && self.log.is_none_or(|id| id == log.id)
            && self.queue.as_ref().is_none_or(|queue| *queue == log.queue)
            && self.vhost.as_ref().is_none_or(|vhost| *vhost == log.vhost)
    }

    fn is_filtered(&self) -> bool {
        self.queue.is_some() || self.vhost.is_some() || self.log.is_some()
    }

    /// A dump that is not a salvage is whole, or fails.
    fn meet(&self, damage: &Finding) -> anyhow::Result<()> {
        if !self.salvage {
            bail!(
                "{}\n       run `leveret segment verify {}` to list all damage, or add --salvage to go on past it",
                printable(damage.to_string()),
                self.target.path.display()
            );
        }
        warn(damage);
        Ok(())
    }
}

pub fn run(options: &Options, out: &mut impl Write) -> anyhow::Result<()> {
    let (path, selection) = (&options.target.path, options.selection());
    let (mut has_matched, mut unsearched) = (false, None);
    for store in Reader::open(path)?.stores() {
        let mut store = store?;
        if store.is_only_a_checkpoint() {
            bail!("{} is a checkpoint, which holds no messages; name its folder instead", path.display());
        }
        let logs: Vec<_> = store.logs().into_iter().map(|log| log.name).filter(|log| options.wants(log)).collect();
        // Lost items are met in their place.
        let concerns = |finding: &Finding| match finding.kind {
            FindingKind::LostWrites | FindingKind::LostDocument => true,
            FindingKind::LostEntry => finding.log.as_ref().is_some_and(|log| options.wants(log)),
            _ => false,
        };
        let mut damage = store.findings().into_iter().filter(concerns);
        if logs.is_empty() && options.is_filtered() {
            unsearched = unsearched.or(damage.next());
            continue;
        }
        has_matched = true;
        damage.try_for_each(|damage| options.meet(&damage))?;
        warn_if_guessing(&store);
        for log in &logs {
            let mut is_first = true;
            for item in store.items(log.id, &selection)? {
                match item {
                    Ok(item) if options.target.json => write_json(out, &message::to_json(log, &item))?,
                    Ok(item) => {
                        if std::mem::take(&mut is_first) {
                            message::write_heading(out, log)?;
                        }
                        message::write_row(out, &item)?;
                    }
                    Err(Error::Lost(damage)) => options.meet(&damage)?,
                    Err(error) => return Err(error.into()),
                }
            }
        }
    }
    if !has_matched && options.is_filtered() {
        unsearched.iter().for_each(warn);
        bail!("no such queue in {0}; run `leveret segment ls {0}` to list them", path.display());
    }
    Ok(())
}
