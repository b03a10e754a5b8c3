//! The crate as the node uses it: text in; a configuration and warnings, or errors, out.

mod access;
mod any_input;
mod cluster;
mod files;
mod keys;
mod standby;
mod syntax;
mod tls;
mod unsupported;
mod variables;

use leveret_config::{Config, Errors, Warning};

fn parse(text: &str) -> Result<(Config, Vec<Warning>), Errors> {
    leveret_config::parse("leveret.conf", text, &|name| match name {
        "PORT" => Some("5673".into()),
        "SECRET" => Some("hunter2 #'$(PORT)".into()),
        _ => None,
    })
}

/// The configuration from a file that must draw no warning.
#[track_caller]
fn clean(text: &str) -> Config {
    let (config, warnings) = parse(text).unwrap();
    assert_eq!(warnings, []);
    config
}

/// The configuration from a file that must draw exactly one warning.
#[track_caller]
fn warned(text: &str, expected: &str) -> Config {
    let (config, warnings) = parse(text).unwrap();
    assert!(matches!(&warnings[..], [only] if only.to_string().contains(expected)), "{text}: {warnings:?}");
    config
}

/// Asserts that the file has exactly one error.
#[track_caller]
fn refused(text: &str, expected: &str) {
    let errors = parse(text).expect_err(text);
    assert!(errors.iter().count() == 1 && errors.to_string().contains(expected), "{text}: {errors}");
}
