//! RabbitMQ's six command-line tools. A verb maps its arguments onto the HTTP API's routes or the cluster's
//! operations, over the control socket, and holds no broker logic.

mod answer;
mod call;
mod failure;
mod grammar;
mod verbs;

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use serde_json::json;

use crate::output::{Output, complain};
use call::Call;
pub use grammar::{TOOLS, Tool};

/// Runs a tool if the program is called by its name, or if the first argument names one.
pub fn run_if_named() -> Option<ExitCode> {
    let mut words = env::args_os();
    let program = words.next()?;
    if let Some(tool) = TOOLS.iter().find(|tool| Path::new(&program).file_name().is_some_and(|name| name == tool.link))
    {
        return Some(run(tool, tool.link.to_owned(), words.collect()));
    }
    let first = words.next()?;
    let tool = TOOLS.iter().find(|tool| first == tool.name)?;
    Some(run(tool, format!("leveret {}", tool.name), words.collect()))
}

fn run(tool: &Tool, program: String, words: Vec<OsString>) -> ExitCode {
    let call = match tool.parse(program, words).and_then(|(verb, arguments)| Call::new(verb, arguments)) {
        Ok(call) => call,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { failure::USAGE.into() } else { ExitCode::SUCCESS };
        }
    };
    let Err(error) = call.carry_out().and_then(|answer| Ok(answer.print(&call)?)) else { return ExitCode::SUCCESS };
    let (message, failure) = (format!("{error:#}"), error.downcast_ref::<failure::Failure>());
    let mut document = json!({ "result": "error", "node": call.node(), "message": message, "error": message });
    for (key, value) in failure.and_then(|failure| failure.details.as_object()).into_iter().flatten() {
        document[key] = value.clone();
    }
    let _ = Output { is_json: call.formatter() == "json" }.print(&document, |_| Ok(()));
    complain(message);
    failure::exit_code(&error).into()
}
