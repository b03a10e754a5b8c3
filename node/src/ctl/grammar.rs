//! What a tool and a verb are, and how their tables become a command line.

use std::ffi::OsString;

use clap::builder::PossibleValuesParser;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, value_parser};

use super::answer::Answer;
use super::call::Call;
use super::verbs;
use crate::control::Target;

pub struct Tool {
    pub name: &'static str,
    /// RabbitMQ's name for it.
    pub link: &'static str,
    bit: u8,
    about: &'static str,
}

pub const CTL: u8 = 1;
pub const QUEUES: u8 = 2;
pub const DIAGNOSTICS: u8 = 4;
pub const UPGRADE: u8 = 8;
pub const PLUGINS: u8 = 16;
pub const STREAMS: u8 = 32;

#[rustfmt::skip]
pub const TOOLS: [Tool; 6] = [
    Tool { name: "ctl", link: "rabbitmqctl", bit: CTL, about: "Manage users, vhosts, policies and nodes" },
    Tool { name: "queues", link: "rabbitmq-queues", bit: QUEUES, about: "Manage the replicas of queues" },
    Tool { name: "streams", link: "rabbitmq-streams", bit: STREAMS, about: "Manage streams and see their clients" },
    Tool { name: "diagnostics", link: "rabbitmq-diagnostics", bit: DIAGNOSTICS, about: "Check a node's health" },
    Tool { name: "upgrade", link: "rabbitmq-upgrade", bit: UPGRADE, about: "Ready a node for maintenance" },
    Tool { name: "plugins", link: "rabbitmq-plugins", bit: PLUGINS, about: "Ask which plugins are built in" },
];

/// What is made sure of before a verb runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Needs {
    Nothing,
    /// The very node that was named, at any stage.
    Process,
    /// That node, serving clients.
    Node,
    /// Any member, at any stage.
    Member,
    /// Any member that serves clients.
    Cluster,
    /// The same, and one that may be told secrets.
    Trust,
}

pub type Run = fn(&Call) -> anyhow::Result<Answer>;

pub struct Verb {
    tools: u8,
    pub needs: Needs,
    /// The name, and then `<required>`, `[optional]`, `[many...]`, `--switch` or `--option=DEFAULT`. A flag may have
    /// a letter, as in `--flag/f`, and a value may have choices, as in `<name:this|that>`.
    usage: &'static str,
    /// Without it, the verb is left out of the help.
    pub about: &'static str,
    /// Said first, unless the output is for a program. Like paths, it has arguments' values for their `{names}`.
    pub banner: &'static str,
    pub run: Run,
}

pub const fn verb(tools: u8, needs: Needs, [usage, about, banner]: [&'static str; 3], run: Run) -> Verb {
    Verb { tools, needs, usage, about, banner, run }
}

impl Verb {
    pub fn name(&self) -> &'static str {
        self.usage.split(' ').next().unwrap_or_default()
    }

    fn command(&self) -> Command {
        let command = Command::new(self.name()).about(self.about).hide(self.about.is_empty());
        command.args(self.usage.split_whitespace().skip(1).map(argument))
    }
}

fn argument(word: &'static str) -> Arg {
    let cut = |text: &'static str, at| text.split_once(at).map_or((text, None), |(head, tail)| (head, Some(tail)));
    let (rest, default) = cut(word.trim_matches(['-', '<', '>', '[', ']', '.']), '=');
    let (rest, choices) = cut(rest, ':');
    let (name, letter) = cut(rest, '/');
    let argument = match (word.starts_with("--"), default) {
        (true, None) => return Arg::new(name).long(name).short(first(letter)).action(ArgAction::SetTrue),
        (true, Some(default)) => {
            Arg::new(name).long(name).short(first(letter)).default_value(Some(default).filter(|text| !text.is_empty()))
        }
        (false, _) if word.contains("...") => Arg::new(name).required(word.starts_with('<')).num_args(1..),
        (false, _) => Arg::new(name).required(word.starts_with('<')),
    };
    let parser = choices.map(|choices| PossibleValuesParser::new(choices.split('|')).into());
    argument.allow_negative_numbers(true).value_parser(parser.unwrap_or(clap::builder::ValueParser::string()))
}

fn first(letter: Option<&str>) -> Option<char> {
    letter?.chars().next()
}

fn common_flags() -> impl Iterator<Item = Arg> {
    let flags = [
        argument("--vhost/p=/").help("The virtual host"),
        argument("--formatter:table|pretty_table|json|csv=").help("How to print the answer"),
        argument("--quiet/q").help("Leave out the line that says what is being done"),
        argument("--silent/s").help("Leave out that line, and the headings of tables"),
        argument("--no-table-headers").help("Leave out the headings of tables"),
        argument("--timeout/t=").value_parser(value_parser!(u32).range(1..)).help("Give up after so many seconds"),
        argument("--dry-run").help("Only say what would be done"),
        // Names are always whole here, and it is the socket's mode that keeps others out.
        argument("--longnames/l").hide(true),
        argument("--erlang-cookie=").hide(true),
    ];
    flags.into_iter().map(|flag| flag.global(true).display_order(100))
}

impl Tool {
    fn verbs(&self) -> impl Iterator<Item = &'static Verb> {
        verbs::ALL.iter().copied().flatten().filter(|verb| verb.tools & self.bit != 0)
    }

    pub fn command(&self) -> Command {
        let command = Target::augment_args(Command::new(self.name)).args(common_flags()).args_override_self(true);
        let command = command.about(format!("{}, as {} does", self.about, self.link));
        command.subcommand_required(true).arg_required_else_help(true).subcommands(self.verbs().map(Verb::command))
    }

    /// A verb's own flags may come before it too, so the verb is moved to the front.
    pub fn parse(&self, program: String, mut words: Vec<OsString>) -> clap::error::Result<(&'static Verb, ArgMatches)> {
        if words == ["--version"] {
            words = vec!["version".into()];
        }
        let mut command = self.command().bin_name(program).no_binary_name(true);
        let takes_value = |word: &OsString| {
            let spellings = |flag: &Arg| {
                [flag.get_long().map(|long| format!("--{long}")), flag.get_short().map(|short| format!("-{short}"))]
            };
            let options = command.get_arguments().filter(|flag| flag.get_action().takes_values());
            word == "help" || options.flat_map(spellings).flatten().any(|spelling| *word == *spelling)
        };
        let is_verb = |&at: &usize| {
            self.verbs().any(|verb| words[at] == verb.name()) && !words[..at].last().is_some_and(takes_value)
        };
        if let Some(at) = (0..words.len()).find(is_verb) {
            words[..=at].rotate_right(1);
        }
        let chosen = command.try_get_matches_from_mut(words)?.remove_subcommand();
        let found =
            chosen.and_then(|(name, arguments)| Some((self.verbs().find(|verb| verb.name() == name)?, arguments)));
        found.ok_or_else(|| command.error(clap::error::ErrorKind::MissingSubcommand, "a verb is needed"))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_usage_is_well_formed() {
        super::TOOLS.iter().for_each(|tool| tool.command().debug_assert());
    }
}
