//! Rates and sizes.

use leveret_broker::queue::Sizes;
use leveret_broker::traffic::{Counter, Meter, Traffic};

#[test]
fn a_rate_follows_the_traffic_and_falls_to_nothing_by_itself() {
    let (mut meter, mut traffic) = (Meter::default(), Traffic::default());
    traffic[Counter::Published] = 10;
    (60_000..80_000).step_by(100).for_each(|now_ms| meter.add(now_ms, &traffic));
    let rate_at = |now_ms| meter.read(now_ms).unwrap().rate(Counter::Published).round();
    assert_eq!([rate_at(80_000), rate_at(82_000), rate_at(85_000)], [100.0, 56.0, 0.0]);
    assert_eq!(meter.read(85_000).unwrap().total[Counter::Published], 2000);
}

#[test]
fn the_latest_messages_of_a_long_history_weigh_about_what_they_did() {
    let (mut sizes, size) = (Sizes::default(), |number: u64| 1 + number / 100 + number * 7 % 50);
    (0..100_000).for_each(|number| sizes.push(number, size(number) as f64));
    for first in [0, 50_000, 99_000, 99_990, 99_999] {
        let (weight, truth) = (sizes.weigh(&(first..100_000).collect()), (first..100_000).map(size).sum::<u64>());
        assert!(weight.abs_diff(truth) <= truth / 50, "from {first}: {weight} for {truth}");
    }
}
