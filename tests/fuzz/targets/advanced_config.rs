//! Any text is static shovels, with their URIs and declarations, or an error.
#![no_main]

use libfuzzer_sys::fuzz_target;

fuzz_target!(|text: &str| {
    for (_, shovel) in leveret_links::advanced_config::parse(text, false).unwrap_or_default().shovels {
        assert!(!shovel.source.uris.is_empty() && !shovel.destination.uris.is_empty(), "an end is nowhere");
    }
});
