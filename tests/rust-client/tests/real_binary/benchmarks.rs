//! The benchmarks' output. No figure is judged: the machine may be busy with anything.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::Deserializer;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use serde_json::Value;

use crate::node::{Node, folder, leveret};

const SMALL_STORAGE_RUN: &str =
    "storage --dir . --sizes 100,70KiB --batches 3 --logs 1,4 --duration 30ms --max-bytes 8MiB";

fn bench(folder: &Path, arguments: &str) -> Result<String, String> {
    let output = leveret().arg("bench").args(arguments.split(' ')).current_dir(folder).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// The report, and how many samples the histogram log holds under each tag.
fn bench_for_machines(folder: &Path, arguments: &str) -> (Value, BTreeMap<String, u64>) {
    let report = serde_json::from_str(&bench(folder, &format!("{arguments} --json --hdr-log run.hlog")).unwrap());
    let (log, mut samples) = (fs::read(folder.join("run.hlog")).unwrap(), BTreeMap::new());
    for entry in IntervalLogIterator::new(&log) {
        if let LogEntry::Interval(line) = entry.unwrap() {
            let encoded = BASE64_STANDARD.decode(line.encoded_histogram()).unwrap();
            let histogram: Histogram<u64> = Deserializer::new().deserialize(&mut &encoded[..]).unwrap();
            *samples.entry(line.tag().unwrap().as_str().to_owned()).or_default() += histogram.len();
        }
    }
    (report.unwrap(), samples)
}

fn names_in(folder: &Path) -> Vec<String> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn the_amqp_benchmark_accounts_for_every_message_in_its_report_and_its_log() {
    let folder = folder();
    let node = Node::start(&folder);
    let arguments = format!("amqp --uri amqp://guest:guest@127.0.0.1:{}/%2f --messages 2000", node.port);
    let (report, samples) = bench_for_machines(folder.path(), &arguments);
    assert!(report["benchmark"] == "amqp" && report["verified"] == true, "{report}");
    for (flow, tag) in [("confirmed", "confirm"), ("delivered", "delivery")] {
        assert_eq!(report[flow]["messages"], 2000);
        assert_eq!(report[format!("{tag}_latency")]["samples"], samples[tag]);
    }
}

#[test]
fn the_storage_benchmark_reports_and_logs_each_case_beside_the_raw_disk() {
    for (flag, is_raft) in [("", false), (" --raft", true)] {
        let (report, samples) = bench_for_machines(folder().path(), &format!("{SMALL_STORAGE_RUN}{flag}"));
        assert!(report["benchmark"] == "storage" && report["raft"] == is_raft, "{report}");
        let (cases, raw) = (report["cases"].as_array().unwrap(), report["raw"].as_array().unwrap());
        assert_eq!(cases.len(), 4);
        for case in cases {
            for operation in ["append", "sync", "read"] {
                let tag = format!("{operation}-{}B-batch3-logs{}", case["entry_bytes"], case["logs"]);
                assert_eq!(case[operation]["latency"]["samples"], samples[&tag]);
            }
            let [appended, synced, read] = ["append", "sync", "read"].map(|name| case[name]["count"].as_u64().unwrap());
            assert!(appended == synced && (1..=synced).contains(&read), "{case}");
            assert!(case["sync"]["bytes"].as_u64().unwrap() <= 8 << 20 && case["share_of_write_new"].is_number());

            let limit = raw.iter().find(|raw| raw["call_bytes"] == case["write_bytes"]).unwrap();
            for call in ["write_new", "write_recycled", "read"] {
                assert_eq!(
                    limit[call]["count"],
                    samples[&format!("raw-{}-{}B", call.replace('_', "-"), limit["call_bytes"])]
                );
            }
        }
    }
}

#[test]
fn the_storage_benchmark_leaves_its_folder_as_it_found_it() {
    let folder = folder();
    fs::write(folder.path().join("raw"), "someone else's").unwrap();
    assert!(bench(folder.path(), SMALL_STORAGE_RUN).unwrap().contains("70 KiB × 3, 4 logs"));
    assert_eq!(names_in(folder.path()), ["raw"]);
    assert_eq!(fs::read_to_string(folder.path().join("raw")).unwrap(), "someone else's");
}

#[test]
fn the_storage_benchmark_refuses_what_it_cannot_do_before_it_writes() {
    let folder = folder();
    for (arguments, complaint) in [
        ("storage --dir missing", "cannot use missing"),
        ("storage --dir . --sizes 0", "from 1 B to 16 MiB"),
        ("storage --dir . --sizes 1MiB --max-bytes 2MiB", "raise --max-bytes"),
        ("storage --dir . --max-bytes 1000000000GiB", "lower --max-bytes"),
    ] {
        let error = bench(folder.path(), arguments).unwrap_err();
        assert!(error.contains(complaint) && names_in(folder.path()).is_empty(), "{arguments}: {error}");
    }
}
