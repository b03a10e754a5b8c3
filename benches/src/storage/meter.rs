//! Timing one measurement after another, with progress and the histogram log.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::hdr_log::HdrLog;
use crate::latency::{Latencies, Percentiles};
use crate::output::Output;
use crate::progress::{self, Progress};

/// Lasts for the whole run.
pub struct Meter {
    start: Instant,
    duration: Duration,
    stop: Arc<AtomicBool>,
    progress: RefCell<Progress>,
    hdr_log: RefCell<Option<HdrLog>>,
}

/// The stretch of the run that one measurement takes.
pub struct Phase<'a> {
    meter: &'a Meter,
    title: String,
    start: Instant,
    last_shown: Cell<Instant>,
}

/// Operations of one kind. Tasks on one thread share it.
#[derive(Default)]
pub struct Tally {
    count: Cell<u64>,
    bytes: Cell<u64>,
    busy: Cell<Duration>,
    latencies: RefCell<Latencies>,
}

#[derive(Serialize)]
pub struct Measurement {
    /// Entries for the engine, and calls for the raw disk.
    pub count: u64,
    pub bytes: u64,
    pub seconds: f64,
    pub per_second: f64,
    /// In millions of bytes.
    pub megabytes_per_second: f64,
    pub latency: Option<Percentiles>,
}

impl Meter {
    pub fn start(output: &Output, duration: Duration, stop: Arc<AtomicBool>) -> Result<Self> {
        let mut hdr_log = output.create_hdr_log()?;
        if let Some(log) = &mut hdr_log {
            log.begin(SystemTime::now())?;
        }
        Ok(Self { start: Instant::now(), duration, stop, progress: output.progress().into(), hdr_log: hdr_log.into() })
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    pub fn begin(&self, title: String) -> Phase<'_> {
        self.progress.borrow_mut().update(self.elapsed(), &title);
        Phase { meter: self, title, start: Instant::now(), last_shown: Instant::now().into() }
    }
}

impl Phase<'_> {
    /// Shows progress when that is due, and fails if the run has been interrupted.
    pub fn has_time_left(&self, tally: &Tally) -> Result<bool> {
        ensure!(!self.meter.stop.load(Ordering::Relaxed), "interrupted");
        let now = Instant::now();
        if now - self.last_shown.get() >= progress::INTERVAL {
            self.last_shown.set(now);
            let rate = tally.bytes.get() as f64 / 1e6 / (now - self.start).as_secs_f64();
            self.meter.progress.borrow_mut().update(now - self.meter.start, &format!("{}, {rate:.1} MB/s", self.title));
        }
        Ok(now - self.start < self.meter.duration)
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    /// Logs the tally's latencies under `tag`, and takes its rates over `time`.
    pub fn conclude(&self, tag: &str, tally: Tally, time: Duration) -> Result<Measurement> {
        let (count, bytes, latencies) = (tally.count.get(), tally.bytes.get(), tally.latencies.into_inner());
        if let Some(log) = &mut *self.meter.hdr_log.borrow_mut() {
            log.write(tag, self.start - self.meter.start..self.meter.elapsed(), &latencies)?;
        }
        let seconds = time.as_secs_f64();
        let per_second = |amount: f64| if seconds > 0.0 { (amount / seconds * 1e3).round() / 1e3 } else { 0.0 };
        Ok(Measurement {
            count,
            bytes,
            seconds,
            per_second: per_second(count as f64),
            megabytes_per_second: per_second(bytes as f64 / 1e6),
            latency: latencies.percentiles(),
        })
    }
}

impl Tally {
    pub fn add(&self, count: u64, bytes_each: u64) {
        self.count.update(|total| total + count);
        self.bytes.update(|total| total + count * bytes_each);
    }

    pub fn time_since(&self, start: Instant) {
        let latency = start.elapsed();
        self.busy.update(|busy| busy + latency);
        self.latencies.borrow_mut().record_ns(latency.as_nanos() as u64);
    }

    /// The sum of the latencies.
    pub fn busy(&self) -> Duration {
        self.busy.get()
    }
}
