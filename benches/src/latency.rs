//! Latency histograms and their percentiles.

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::units::format_micros;

const HOUR_NS: u64 = 3_600_000_000_000;

/// Nanoseconds to three significant digits, in a fixed amount of memory. Anything above an hour counts as an hour.
pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new_with_max(HOUR_NS, 3).expect("the bounds are valid"))
    }
}

impl Latencies {
    pub fn record_ns(&mut self, latency_ns: u64) {
        self.0.saturating_record(latency_ns);
    }

    pub fn add(&mut self, other: &Self) {
        self.0.add(&other.0).expect("all histograms have the same bounds");
    }

    pub fn histogram(&self) -> &Histogram<u64> {
        &self.0
    }

    /// `None` if nothing was recorded.
    pub fn percentiles(&self) -> Option<Percentiles> {
        let micros_at = |quantile| self.0.value_at_quantile(quantile) as f64 / 1e3;
        (!self.0.is_empty()).then(|| Percentiles {
            samples: self.0.len(),
            min_us: self.0.min() as f64 / 1e3,
            mean_us: self.0.mean().round() / 1e3,
            p50_us: micros_at(0.5),
            p90_us: micros_at(0.9),
            p99_us: micros_at(0.99),
            p99_9_us: micros_at(0.999),
            p99_99_us: micros_at(0.9999),
            max_us: self.0.max() as f64 / 1e3,
        })
    }
}

#[derive(Debug, Serialize)]
pub struct Percentiles {
    pub samples: u64,
    pub min_us: f64,
    pub mean_us: f64,
    pub p50_us: f64,
    pub p90_us: f64,
    pub p99_us: f64,
    pub p99_9_us: f64,
    pub p99_99_us: f64,
    pub max_us: f64,
}

impl Percentiles {
    /// The table headings for [`Self::cells`].
    pub const HEADINGS: [&str; 5] = ["p50", "p90", "p99", "p99.9", "max"];

    pub fn cells(&self) -> [String; 5] {
        [self.p50_us, self.p90_us, self.p99_us, self.p99_9_us, self.max_us].map(format_micros)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_keep_three_digits() {
        let mut latencies = Latencies::default();
        assert!(latencies.percentiles().is_none());
        (1..=100).for_each(|micros| latencies.record_ns(micros * 1000));
        assert_eq!(latencies.percentiles().unwrap().cells(), ["50.0 µs", "90.0 µs", "99.0 µs", "100 µs", "100 µs"]);
    }

    #[test]
    fn a_latency_out_of_range_still_counts() {
        let mut latencies = Latencies::default();
        latencies.record_ns(u64::MAX);
        assert!(latencies.percentiles().unwrap().max_us >= 3.6e9);
    }
}
