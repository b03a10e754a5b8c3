//! Runs Leveret clusters and their topology on Kubernetes. It knows the broker only by its configuration and HTTP API.

mod admin;
mod cluster;
mod conditions;
mod controllers;
mod kubernetes;
mod manifests;
mod schema;
mod seccomp;
mod secrets;
mod topology;
mod trouble;

use std::io::Write;
use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

const USAGE: &str = "\
usage: leveret-operator run                  look after the resources, from a pod or with KUBECONFIG
       leveret-operator manifests [IMAGE]    print what `kubectl apply` installs
       leveret-operator seccomp FOLDER       keep the broker's seccomp profile in that folder";

/// Every step can be cut short and taken up again, so there is nothing to finish first.
async fn until_stopped(work: impl Future<Output = Result<(), String>>) -> Result<(), String> {
    let mut termination = signal(SignalKind::terminate()).map_err(|cause| format!("cannot handle signals: {cause}"))?;
    tokio::select! {
        outcome = work => outcome,
        _ = termination.recv() => Ok(()),
    }
}

fn print(text: &str) -> Result<(), String> {
    writeln!(std::io::stdout(), "{}", text.trim_end()).map_err(|cause| format!("cannot print: {cause}"))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).finish();
    // Each line names its resource, which the spans of `kube` would only repeat at length.
    log.with(filter_fn(|metadata| metadata.is_event())).init();
    let arguments: Vec<String> = std::env::args_os().skip(1).map(|it| it.to_string_lossy().into_owned()).collect();
    let outcome = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--help" | "-h"] | [_, "--help" | "-h"] => print(USAGE),
        ["--version"] => print(concat!("leveret-operator ", env!("CARGO_PKG_VERSION"))),
        ["run"] => until_stopped(controllers::run()).await,
        ["manifests"] => manifests::render(manifests::DEFAULT_IMAGE).and_then(|text| print(&text)),
        ["manifests", image] => manifests::render(image).and_then(|text| print(&text)),
        ["seccomp", folder] => until_stopped(seccomp::keep_in(folder.as_ref())).await,
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    outcome.inspect_err(|cause| eprintln!("error: {cause}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
