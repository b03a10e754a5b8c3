//! Any text is a configuration or a list of errors.
#![no_main]

use libfuzzer_sys::fuzz_target;

fuzz_target!(|bytes: &[u8]| {
    // Some names are set, and to text that would expand again if it were allowed to. RabbitMQ's own variables are
    // not, since their errors name no file.
    let is_set = |name: &str| name.len().is_multiple_of(2) && !name.starts_with("RABBITMQ_");
    let environment = |name: &str| is_set(name).then(|| format!("$({name})"));
    match leveret_config::parse("leveret.conf", &String::from_utf8_lossy(bytes), &environment) {
        Ok((config, warnings)) => {
            assert!(!config.auth_mechanisms.is_empty(), "nobody could log in");
            assert!(warnings.iter().all(|warning| warning.to_string().contains("leveret.conf")));
        }
        Err(errors) => assert!(errors.to_string().contains("leveret.conf")),
    }
});
