//! A log file that rotates by size or time, and follows its name when logrotate moves it away.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use chrono::{DateTime, Datelike, Timelike};
use leveret_config::{Rotation, Schedule};

const HOUR_SECONDS: i64 = 3600;

pub struct LogFile {
    path: PathBuf,
    rotation: Rotation,
    file: File,
    /// So that a failure which lasts is reported once.
    is_stuck: bool,
}

impl LogFile {
    pub fn open(path: PathBuf, rotation: Rotation) -> io::Result<Self> {
        Ok(Self { file: append_to(&path)?, path, rotation, is_stuck: false })
    }

    /// Asks the file system each time, since others may truncate, move or delete the file.
    fn prepare(&mut self, line_bytes: u64) -> io::Result<()> {
        let held = self.file.metadata()?;
        if !fs::metadata(&self.path).is_ok_and(|named| (named.dev(), named.ino()) == (held.dev(), held.ino())) {
            self.file = append_to(&self.path)?;
        } else if self.is_due(&held, line_bytes) && fs::symlink_metadata(&self.path)?.is_file() {
            self.rotate()?;
        }
        Ok(())
    }

    fn is_due(&self, file: &Metadata, line_bytes: u64) -> bool {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs() as i64);
        let is_full = self.rotation.max_bytes.is_some_and(|max| file.len() + line_bytes > max);
        let due = self.rotation.schedule.and_then(|schedule| next_after(schedule, file.mtime()));
        file.len() > 0 && (is_full || due.is_some_and(|due| due <= now))
    }

    /// `FILE.0` is the newest, as in RabbitMQ.
    fn rotate(&mut self) -> io::Result<()> {
        let old = |number: usize| self.path.with_added_extension(number.to_string());
        let kept = (0..self.rotation.count.saturating_sub(1)).take_while(|&number| old(number).exists()).count();
        (0..kept).rev().try_for_each(|number| fs::rename(old(number), old(number + 1)))?;
        if self.rotation.count == 0 { fs::remove_file(&self.path) } else { fs::rename(&self.path, old(0)) }?;
        self.file = append_to(&self.path)?;
        Ok(())
    }
}

impl Write for LogFile {
    /// If no new file can be had, the old one takes the line.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let failure = self.prepare(line.len() as u64).err();
        if let (Some(error), false) = (&failure, self.is_stuck) {
            let _ = writeln!(io::stderr(), "cannot rotate or reopen the log file {}: {error}", self.path.display());
        }
        self.is_stuck = failure.is_some();
        self.file.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    OpenOptions::new().create(true).append(true).open(path)
}

fn next_after(schedule: Schedule, time: i64) -> Option<i64> {
    let first = time - time.rem_euclid(HOUR_SECONDS) + i64::from(schedule.minute) * 60;
    let hourly = (0..32 * 24).map(|hours| first + hours * HOUR_SECONDS).filter(|&candidate| candidate > time);
    let next = hourly.filter_map(|candidate| DateTime::from_timestamp(candidate, 0)).find(|at| {
        schedule.hour.is_none_or(|hour| hour == at.hour())
            && schedule.day_of_week.is_none_or(|day| day == at.weekday().num_days_from_sunday())
            && schedule.day_of_month.is_none_or(|day| day.min(at.num_days_in_month().into()) == at.day())
    });
    next.map(|at| at.timestamp())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schedule_names_its_next_minute() {
        let time = |text: &str| DateTime::parse_from_rfc3339(&format!("2026-{text}:00Z")).unwrap().timestamp();
        let midnight = Schedule { hour: Some(0), ..Schedule::default() };
        for (schedule, next) in [
            (Schedule { minute: 31, ..Schedule::default() }, "02-03T10:31"),
            (Schedule { minute: 30, ..Schedule::default() }, "02-03T11:30"),
            (midnight, "02-04T00:00"),
            (Schedule { day_of_week: Some(0), ..midnight }, "02-08T00:00"),
            (Schedule { day_of_month: Some(31), ..midnight }, "02-28T00:00"),
            (Schedule { day_of_month: Some(3), ..midnight }, "03-03T00:00"),
        ] {
            assert_eq!(next_after(schedule, time("02-03T10:30")), Some(time(next)), "{schedule:?}");
        }
    }
}
