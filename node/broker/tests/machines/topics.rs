//! Topic routing against the definition.

use std::collections::BTreeSet;

use leveret_broker::metadata::{Change, Metadata};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::metadata::{apply, binding, founded, queue, route, to_queue};
use crate::seeded;

const TOPIC: &str = "amq.topic";

fn matches(pattern: &[&str], key: &[&str]) -> bool {
    match (pattern, key) {
        ([], key) => key.is_empty(),
        (["#", rest @ ..], key) => (0..=key.len()).any(|skipped| matches(rest, &key[skipped..])),
        (_, []) => false,
        ([word, rest @ ..], [first, others @ ..]) => (*word == "*" || word == first) && matches(rest, others),
    }
}

/// The empty key has no words, though `.` has two.
fn words(key: &str) -> Vec<&str> {
    key.split('.').filter(|_| !key.is_empty()).collect()
}

fn dotted(words: &'static [&'static str]) -> impl Strategy<Value = String> {
    vec(select(words), 0..5).prop_map(|words| words.join("."))
}

/// Each pattern leads to a queue named after it.
fn bound(patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Metadata {
    let mut metadata = founded();
    for pattern in patterns {
        let pattern = pattern.as_ref();
        apply(&mut metadata, Change::DeclareQueue(queue(pattern)));
        apply(&mut metadata, Change::Bind(binding(TOPIC, pattern, to_queue(pattern))));
    }
    metadata
}

/// Trying each way to share the words between the hashes would take for ever.
#[test]
fn a_pattern_full_of_hashes_is_matched_without_trying_every_split() {
    let patterns = ["#.".repeat(127) + "b", "#.a.".repeat(63) + "b"];
    let (metadata, key) = (bound(&patterns), "a.".repeat(127));
    assert_eq!(route(&metadata, TOPIC, &format!("{key}c")), [""; 0]);
    assert_eq!(route(&metadata, TOPIC, &format!("{key}b")), patterns);
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_key_reaches_exactly_the_patterns_that_match_and_are_still_bound(
        patterns in vec((dotted(&["a", "b", "", "*", "#", "#", "a#"]), prop::bool::weighted(0.3)), 0..12),
        keys in vec(dotted(&["a", "a", "b", "b", "", "*", "#"]), 12),
    ) {
        let mut left: BTreeSet<&str> = patterns.iter().map(|(pattern, _)| pattern.as_str()).collect();
        let mut metadata = bound(&left);
        for (pattern, _) in patterns.iter().filter(|(_, is_unbound)| *is_unbound) {
            apply(&mut metadata, Change::Unbind(binding(TOPIC, pattern, to_queue(pattern))));
            left.remove(pattern.as_str());
        }
        for key in keys {
            let expected: Vec<_> =
                left.iter().copied().filter(|pattern| matches(&words(pattern), &words(&key))).collect();
            prop_assert_eq!(route(&metadata, TOPIC, &key), expected, "key {:?}", key);
        }
    }
}
