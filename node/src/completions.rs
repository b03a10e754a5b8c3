//! `leveret completions`.

use std::io::{self, Write};

use clap::builder::PossibleValuesParser;
use clap_complete::Shell;

use crate::ctl::{TOOLS, Tool};

#[derive(clap::Args)]
pub struct Options {
    shell: Shell,
    /// Complete a link of this name instead
    #[arg(value_parser = PossibleValuesParser::new(TOOLS.map(|tool| tool.link)))]
    link: Option<String>,
}

pub fn print(Options { shell, link }: &Options, whole: clap::Command) -> anyhow::Result<()> {
    let name = link.as_deref().unwrap_or("leveret");
    let mut command = TOOLS.iter().find(|tool| tool.link == name).map_or(whole, Tool::command);
    // The generators panic if they cannot write.
    let mut script = Vec::new();
    clap_complete::generate(*shell, &mut command, name, &mut script);
    Ok(io::stdout().write_all(&script)?)
}
