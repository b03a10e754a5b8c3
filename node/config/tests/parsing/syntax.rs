use leveret_config::Config;

use crate::{clean, parse, refused, warned};

#[test]
fn a_file_without_settings_gives_the_defaults() {
    assert_eq!(clean(""), Config::default());
    assert_eq!(clean("\n  \t\n# heartbeat = 1\n"), Config::default());
}

#[test]
fn the_way_an_editor_saved_the_file_makes_no_difference() {
    let expected = clean("heartbeat = 5\ndefault_user = ada\n");
    for text in [
        "\u{feff}heartbeat = 5\r\ndefault_user = ada\r\n",
        "\theartbeat=5 \t\n\n  default_user\t=  ada  ",
        "heartbeat = 5 # seconds\ndefault_user = 'ada' # not guest\n",
        "heartbeat\u{a0}=\u{a0}5\n\u{feff}default_user = ada",
    ] {
        assert_eq!(clean(text), expected, "{text:?}");
    }
}

#[test]
fn single_quotes_keep_hashes_and_spaces() {
    assert_eq!(clean("default_pass = ' a#b = c '").default_pass, " a#b = c ");
    assert_eq!(clean("default_pass = it's=ok").default_pass, "it's=ok");
}

#[test]
fn a_value_cut_short_by_a_hash_draws_a_warning() {
    assert_eq!(warned("default_pass = ab#cd", "ends at `#`").default_pass, "ab");
}

#[test]
fn double_quotes_stay_in_the_value_and_are_pointed_out() {
    assert_eq!(warned("default_user = \"ada\"", "quotes are part of the value").default_user, "\"ada\"");
    refused("heartbeat = \"5\"", "remove the quotes");
}

#[test]
fn the_later_of_two_lines_wins() {
    let warning = "line 1: `heartbeat` has no effect here, because line 2 sets it again";
    assert_eq!(warned("heartbeat = 1\nheartbeat = 2", warning).heartbeat_seconds, 2);
}

#[test]
fn an_escaped_dot_is_part_of_a_name() {
    assert_eq!(clean(r"default_user_tags.a\.b = true").default_user_tags, ["a.b"]);
}

#[test]
fn a_malformed_line_is_an_error_that_names_the_cause() {
    refused("heartbeat 5", "line 1: expected `key = value`");
    refused("heartbeat = # later", "has no value");
    refused("default_user = 'ada", "lacks its closing quote");
    refused("default_user = 'ada' lovelace", "text after its closing quote");
    refused("; heartbeat = 5", "a comment starts with `#`");
    refused("log..level = info", "expected a key");
    refused("[server]\nheartbeat = 5", "no [sections]");
    refused("include conf.d/*.conf", "`include` is not supported");
    refused("# note\rheartbeat = 5\r", "carriage return");
    refused("a\0=\0b\0\n\0", "UTF-16");
}

#[test]
fn a_file_of_erlang_terms_gets_one_message() {
    refused(
        "%% -*- mode: erlang -*-\n[\n  {rabbit, [\n    {heartbeat, 5}\n  ]}\n].\n",
        "line 2: this is the Erlang-term",
    );
    refused("[].", "Erlang-term");
}

#[test]
fn every_error_is_reported_in_line_order() {
    let errors = parse("nonsense = 1\nshards = 0\n?\nheartbeat = $(UNSET)\nlisteners.ssl.1 = 5671").unwrap_err();
    let places: Vec<_> = errors.iter().map(|error| error.split_once(':').unwrap().0).collect();
    assert_eq!(places, [1, 2, 3, 4, 5].map(|line| format!("leveret.conf line {line}")));
}

#[test]
fn values_can_come_from_the_environment_and_from_other_keys() {
    let config = clean("cluster_name = $(default_user)-$(PORT)\ndefault_user = u$(PORT)");
    assert_eq!(config.cluster_name.unwrap(), "u5673-5673");
}

#[test]
fn text_from_the_environment_is_taken_literally() {
    assert_eq!(clean("default_pass = $(SECRET)").default_pass, "hunter2 #'$(PORT)");
}

#[test]
fn a_substitution_that_cannot_be_made_is_an_error() {
    refused("default_pass = $(UNSET)", "environment variable `UNSET`, which is not set");
    refused("default_pass = $(<pass.txt)", "not supported");
    refused("default_user = x$(default_user)", "refers to itself");
    refused(&format!("default_pass = {}\ncluster_name = $(default_pass)", "x".repeat(5000)), "grows past");
}

#[test]
fn no_message_or_debug_output_shows_a_password() {
    for text in [
        "default_pass = hunter2\nanonymous_login_pass = hunter2",
        "default_pass = hunter2\ndefault_pass = \"hunter2#hunter2",
        "default_pass hunter2",
        "default_pass: hunter2=",
        "default_pas = hunter2",
        "default_pass = 'hunter2",
        "default_pass = a$(hunter2)",
        "default_pass = encrypted:hunter2",
        "heartbeat = $(SECRET)",
        "ssl_options.password = hunter2",
        "stomp.default_pass = hunter2",
    ] {
        let shown = format!("{:?}", parse(text));
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}
