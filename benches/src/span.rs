//! When a phase of a run took place, and what it cost the generator.

use std::fmt;
use std::time::{Duration, Instant, SystemTime};

use rustix::time::{ClockId, clock_gettime};
use serde::Serialize;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Span {
    /// For lining the phase up with what was measured of the broker.
    pub start_unix_seconds: f64,
    pub seconds: f64,
    pub generator_cpu_seconds: f64,
}

impl Span {
    pub fn of<T, E>(work: impl FnOnce() -> Result<T, E>) -> Result<(T, Self), E> {
        let start_unix_seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        let (start, cpu_before) = (Instant::now(), cpu_time());
        let outcome = work()?;
        let generator_cpu_seconds = cpu_time().saturating_sub(cpu_before).as_secs_f64();
        Ok((outcome, Self { start_unix_seconds, seconds: start.elapsed().as_secs_f64(), generator_cpu_seconds }))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "The generator used {:.0}% of a core.", 100.0 * self.generator_cpu_seconds / self.seconds.max(1e-6))
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}
