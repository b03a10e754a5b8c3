//! Settings that can change while a node runs.

use super::prelude::*;

#[rustfmt::skip]
pub const VERBS: &[Verb] = &[
    verb(CTL, Cluster, ["set_cluster_name <name>", "Name the cluster", "Setting cluster name to {name} ..."],
        |call| call.put("cluster-name", json!({ "name": call.word("name") }))),
    verb(CTL, Cluster, ["enable_feature_flag <name> --opt-in/o --experimental/e", "Enable a feature flag, or all",
        "Enabling feature flag \"{name}\" ..."], enable_flag),
    verb(CTL, Node, ["set_log_level <level:debug|info|notice|warning|error|critical|none>",
        "Change what the node logs, until it restarts", "Setting log level to \"{level}\" ..."],
        |call| call.put("log-level", json!({ "level": call.word("level") }))),
    verb(CTL, Process, ["rotate_logs", "For logrotate's scripts; the node needs no telling", ""],
        |call| Ok(Answer::value(call, "The node reopens its log file by itself once that is moved.".to_owned()))),
    verb(CTL, Node, ["set_vm_memory_high_watermark <limit...>",
        "Change the memory limit until the node restarts: FRACTION, or absolute SIZE",
        "Setting memory threshold on {node} ..."],
        |call| call.put("node-limits", match call.words("limit")[..] {
            ["absolute", size] => json!({ "memory_bytes": bytes(size)? }),
            [fraction] | ["relative", fraction] => json!({ "memory_share": share(fraction, 1.0)? }),
            _ => return Err(failure(USAGE, "expected FRACTION, or absolute SIZE")),
        })),
    verb(CTL, Node, ["set_disk_free_limit <limit...>",
        "Change the free space to keep until the node restarts: SIZE, or mem_relative FRACTION",
        "Setting disk free limit on {node} ..."],
        |call| call.put("node-limits", match call.words("limit")[..] {
            ["mem_relative", fraction] => json!({ "disk_free_share": share(fraction, 1000.0)? }),
            [size] => json!({ "disk_free_bytes": bytes(size)? }),
            _ => return Err(failure(USAGE, "expected SIZE, or mem_relative FRACTION")),
        })),
];

fn enable_flag(call: &Call) -> Result<Answer> {
    let wanted = call.word("name");
    let mut flags = call.list("feature-flags")?;
    flags.retain(|flag| wanted == "all" || flag["name"] == wanted);
    if flags.is_empty() {
        return Err(call.fail(USAGE, "feature flag `{name}` is not supported by node {node}"));
    }
    for flag in flags.iter().filter(|flag| flag["state"] != "enabled") {
        call.put(&format!("feature-flags/{}/enable", escaped(&text(&flag["name"]))), json!({}))?;
    }
    Ok(Answer::Done)
}

fn share(text: &str, most: f64) -> Result<f64> {
    let share = text.parse().ok().filter(|share| (0.0..=most).contains(share));
    share.ok_or_else(|| failure(BAD_DATA, format!("`{text}` is not a number from 0 to {most}")))
}

/// As in RabbitMQ's tools, `MB` counts in thousands, and `M` and `MiB` in 1024s.
pub fn unit(name: &str) -> Option<u64> {
    let name = name.to_ascii_lowercase();
    if ["", "b", "bytes"].contains(&name.as_str()) {
        return Some(1);
    }
    let power = "kmgtp".find(name.get(..1)?)? as u32 + 1;
    match &name[1..] {
        "b" => Some(1000_u64.pow(power)),
        "" | "i" | "ib" => Some(1024_u64.pow(power)),
        _ => None,
    }
}

fn bytes(text: &str) -> Result<u64> {
    let (digits, name) = text.split_at(text.find(|symbol: char| !symbol.is_ascii_digit()).unwrap_or(text.len()));
    let bytes = digits.parse::<u64>().ok().and_then(|count| count.checked_mul(unit(name.trim())?));
    bytes.ok_or_else(|| failure(BAD_DATA, format!("`{text}` is not a size such as 50000000, 500MB or 2GiB")))
}
