//! `leveret ctl`: the verbs of `rabbitmqctl` for policies and vhost defaults, over the control socket.

mod definition;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use clap::{Args, Subcommand, ValueEnum};
use leveret_broker::metadata::{ApplyTo, Author, Policy, QueueKind};
use leveret_server::operations::{Operation, Outcome, VhostOperation};
use serde_json::json;

use crate::cluster::output::{Output, UNEXPECTED};
use crate::control::Client;
use crate::serve::DEFAULT_DATA_DIR;
use crate::terminal::write_table;

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    /// The data directory of the node to ask
    #[arg(long, global = true, value_name = "DIR", default_value = DEFAULT_DATA_DIR, display_order = 100)]
    data_dir: PathBuf,
    /// The virtual host
    #[arg(short = 'p', long, global = true, default_value = "/", display_order = 100)]
    vhost: String,
    #[arg(long, global = true, default_value = "table", display_order = 100)]
    formatter: Formatter,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Formatter {
    Table,
    Json,
}

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
enum Command {
    /// Add or replace a policy; it applies at once to the queues and exchanges that exist
    SetPolicy(NewPolicy),
    /// Remove a policy
    ClearPolicy { name: String },
    /// Show the policies
    ListPolicies,
    /// Add or replace an operator policy, whose limits hold whatever arguments and policies say
    SetOperatorPolicy(NewPolicy),
    /// Remove an operator policy
    ClearOperatorPolicy { name: String },
    /// Show the operator policies
    ListOperatorPolicies,
    /// Change a virtual host's settings
    UpdateVhostMetadata {
        name: String,
        /// For queues that are declared without x-queue-type: classic, quorum or stream
        #[arg(long = "default-queue-type", value_name = "TYPE", value_parser = queue_kind)]
        default_queue_type: QueueKind,
    },
}

#[derive(Args)]
struct NewPolicy {
    name: String,
    /// A regular expression for the names that it applies to
    pattern: String,
    /// A JSON object, such as '{"max-length": 1000}'
    definition: String,
    /// Of the policies that match, the highest applies
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    priority: i64,
    /// all, exchanges, queues, classic_queues, quorum_queues or streams
    #[arg(long, value_name = "KIND", default_value = "all", value_parser = apply_to)]
    apply_to: ApplyTo,
}

fn queue_kind(text: &str) -> Result<QueueKind, &'static str> {
    QueueKind::ALL.into_iter().find(|kind| kind.name() == text).ok_or("expected classic, quorum or stream")
}

fn apply_to(text: &str) -> Result<ApplyTo, serde_json::Error> {
    serde_json::from_value(text.into())
}

impl NewPolicy {
    fn by(self, author: Author) -> anyhow::Result<VhostOperation> {
        let Self { name, pattern, definition, priority, apply_to } = self;
        let definition = definition::from_json(&definition)?;
        Ok(VhostOperation::SetPolicy(author, Policy { name: name.into(), pattern, apply_to, priority, definition }))
    }
}

pub fn run(Options { command, data_dir, vhost, formatter }: Options) -> ExitCode {
    let output = Output { is_json: formatter == Formatter::Json };
    let outcome = carry_out(command, vhost, &Client { data_dir }, &output);
    outcome.inspect_err(|error| output.fail(error)).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn carry_out(command: Command, mut vhost: String, client: &Client, output: &Output) -> anyhow::Result<()> {
    let operation = match command {
        Command::SetPolicy(policy) => policy.by(Author::User)?,
        Command::SetOperatorPolicy(policy) => policy.by(Author::Operator)?,
        Command::ClearPolicy { name } => VhostOperation::ClearPolicy(Author::User, name),
        Command::ClearOperatorPolicy { name } => VhostOperation::ClearPolicy(Author::Operator, name),
        Command::ListPolicies => VhostOperation::ListPolicies(Author::User),
        Command::ListOperatorPolicies => VhostOperation::ListPolicies(Author::Operator),
        Command::UpdateVhostMetadata { name, default_queue_type } => {
            vhost = name;
            VhostOperation::SetDefaultQueueKind(default_queue_type)
        }
    };
    let is_in_vain = matches!(&operation, VhostOperation::SetPolicy(_, policy) if !policy.can_have_effect());
    match client.operate(Operation::InVhost(vhost.clone(), operation))? {
        Outcome::Done => {
            if is_in_vain {
                eprintln!("warning: the policy has no effect, since nothing that it applies to takes all its keys");
            }
            Ok(output.print(&json!({ "result": "ok" }), |_| Ok(()))?)
        }
        Outcome::Policies(policies) => list(&vhost, &policies, output),
        _ => bail!(UNEXPECTED),
    }
}

fn list(vhost: &str, policies: &[Policy], output: &Output) -> anyhow::Result<()> {
    const COLUMNS: [&str; 6] = ["vhost", "name", "pattern", "apply-to", "definition", "priority"];
    let describe = |Policy { name, pattern, apply_to, priority, definition }: &Policy| {
        let definition = definition::to_json(definition);
        json!({ "vhost": vhost, "name": name, "pattern": pattern, "apply-to": apply_to, "definition": definition, "priority": priority })
    };
    let policies: Vec<_> = policies.iter().map(describe).collect();
    let cell = |value: &serde_json::Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let rows = policies.iter().map(|policy| COLUMNS.map(|column| cell(&policy[column])));
    Ok(output.print(&policies, |out| write_table(out, COLUMNS, 5, rows))?)
}
