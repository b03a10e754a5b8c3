//! Sizes, times and counts as people type and read them.

use std::time::Duration;

/// Reads `512`, `16B`, `4KiB` or `1.5MB`.
pub fn parse_bytes(text: &str) -> Result<u64, String> {
    let units =
        [("", 1.0), ("B", 1.0), ("kB", 1e3), ("MB", 1e6), ("GB", 1e9), ("KiB", KIB), ("MiB", MIB), ("GiB", GIB)];
    let bytes = parse_scaled(text, &units).ok_or("expected a size such as 16, 4KiB or 2MiB")?;
    Ok(bytes.round() as u64)
}

/// Reads `10` (seconds), `500ms`, `1.5s`, `2m` or `1h`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    parse_scaled(text, &[("", 1.0), ("ms", 1e-3), ("s", 1.0), ("m", 60.0), ("h", 3600.0)])
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .filter(|duration| !duration.is_zero() && *duration <= YEAR)
        .ok_or_else(|| "expected a time above zero and up to a year, such as 500ms, 10s or 2m".to_owned())
}

const KIB: f64 = 1024.0;
const MIB: f64 = KIB * KIB;
const GIB: f64 = KIB * MIB;
const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

fn parse_scaled(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (_, scale) = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))?;
    Some(number.parse::<f64>().ok()? * scale)
}

/// Writes `1,234,567`.
pub fn format_count(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", format_count(count / 1000), count % 1000),
    }
}

/// Writes a size exactly, in the largest binary unit that divides it.
pub fn format_bytes(bytes: u64) -> String {
    [(30, "GiB"), (20, "MiB"), (10, "KiB")]
        .into_iter()
        .find(|&(shift, _)| bytes != 0 && bytes.trailing_zeros() >= shift)
        .map_or_else(|| format!("{bytes} B"), |(shift, unit)| format!("{} {unit}", bytes >> shift))
}

/// Writes a time to three significant digits, which is what the histograms keep.
pub fn format_micros(micros: f64) -> String {
    let (value, unit) = match micros {
        ..999.5 => (micros, "µs"),
        ..999_500.0 => (micros / 1e3, "ms"),
        _ => (micros / 1e6, "s"),
    };
    let decimals = usize::from(value < 9.995) + usize::from(value < 99.95);
    format!("{value:.decimals$} {unit}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_binary_and_decimal_units() {
        assert_eq!(["16", "16B", "4kib", "1.5 MB"].map(|text| parse_bytes(text).unwrap()), [16, 16, 4096, 1_500_000]);
        assert!(["", "-1", "4K", "KiB", "1.2.3"].iter().all(|text| parse_bytes(text).is_err()));
    }

    #[test]
    fn a_bare_time_is_in_seconds() {
        assert_eq!(["2", "250ms", "2m"].map(|text| parse_duration(text).unwrap().as_millis()), [2000, 250, 120_000]);
        assert!(["0", "1d", "99999999999h"].iter().all(|text| parse_duration(text).is_err()));
    }

    #[test]
    fn figures_are_written_for_reading() {
        assert_eq!([0, 999, 1_002_003].map(format_count), ["0", "999", "1,002,003"]);
        assert_eq!([0, 1000, 2048, 4 << 20].map(format_bytes), ["0 B", "1000 B", "2 KiB", "4 MiB"]);
        assert_eq!([1.234, 999.7, 45_670.0, 2e8].map(format_micros), ["1.23 µs", "1.00 ms", "45.7 ms", "200 s"]);
    }
}
