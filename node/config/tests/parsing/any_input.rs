use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::parse;

/// Real keys with nearly valid values get past the syntax, which random text seldom does.
fn line() -> impl Strategy<Value = String> {
    let keys: Vec<_> = include_str!("every_key.conf").lines().filter_map(|line| line.split_once(" = ")).collect();
    let value = r"(none|ANONYMOUS|false|[0-9]{1,21}|[KMGPiB]|\$\((PORT|heartbeat|é)\)|[$()<'#:.\[\] é\\-]){0,4}";
    prop_oneof![
        8 => (select(keys), value).prop_map(|((key, _), value)| format!("{key} = {value}")),
        1 => r"[a-z_.\\]{0,20}=.{0,8}",
        1 => any::<String>(),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(5672),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn parsing_never_panics_and_every_error_has_a_line(lines in prop::collection::vec(line(), 0..8)) {
        match parse(&lines.join("\n")) {
            Ok((config, _)) => prop_assert!(!config.auth_mechanisms.is_empty()),
            Err(errors) => prop_assert!(errors.iter().all(|error| error.starts_with("leveret.conf line "))),
        }
    }
}
