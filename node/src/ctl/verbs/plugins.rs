//! RabbitMQ's plugins. Each is built in and always on, or missing, so these verbs need no node.

use leveret_admin::{PLUGINS as BUILT_IN, RABBITMQ_VERSION};
use leveret_broker::Pattern;

use super::prelude::*;
use crate::output::warn;

#[rustfmt::skip]
pub const VERBS: &[Verb] = &[
    verb(PLUGINS, Nothing, ["list [pattern] --verbose/v --minimal/m --enabled/E --implicitly-enabled/e",
        "Show the plugins that are built in, which are all enabled", "Listing plugins ..."], list_plugins),
    verb(PLUGINS, Nothing, ["enable [plugins...] --all --online --offline", "Succeed if all of these are built in", ""],
        |call| match call.words("plugins")[..] {
            [] if !call.has("all") => Err(failure(USAGE, "name some plugins, or pass --all")),
            [] => built_in(BUILT_IN.to_vec(), SOFTWARE),
            _ => built_in(call.words("plugins"), SOFTWARE),
        }),
    verb(PLUGINS, Nothing, ["set [plugins...] --online --offline", "The same; the others stay on", ""], set),
    verb(PLUGINS, Nothing, ["is_enabled <plugins...> --online --offline", "The same", ""],
        |call| built_in(call.words("plugins"), UNAVAILABLE)),
    verb(PLUGINS, Nothing, ["disable [plugins...] --all --online --offline", "Succeed if none of these is built in", ""],
        disable),
];

fn built_in(plugins: Vec<&str>, code: u8) -> Result<Answer> {
    let missing: Vec<_> = plugins.iter().copied().filter(|plugin| !BUILT_IN.contains(plugin)).collect();
    if !missing.is_empty() {
        let (missing, present) = (missing.join(", "), BUILT_IN.join(", "));
        return Err(failure(
            code,
            format!("Leveret has no {missing}, and cannot load plugins; built in are {present}"),
        ));
    }
    let lines: Vec<_> = plugins.iter().map(|plugin| format!("{plugin} is built in, and always enabled.")).collect();
    let document = json!({ "result": "ok", "message": lines.join(" "), "enabled": plugins });
    Ok(Answer::Report(lines, document))
}

fn set(call: &Call) -> Result<Answer> {
    let (plugins, answer) = (call.words("plugins"), built_in(call.words("plugins"), SOFTWARE)?);
    let others: Vec<_> = BUILT_IN.iter().copied().filter(|plugin| !plugins.contains(plugin)).collect();
    if !others.is_empty() {
        warn(format!("these are built in, and stay enabled: {}", others.join(", ")));
    }
    Ok(answer)
}

fn disable(call: &Call) -> Result<Answer> {
    let plugins = call.words("plugins");
    match BUILT_IN.iter().find(|plugin| call.has("all") || plugins.contains(plugin)) {
        Some(plugin) => {
            bail!("{plugin} is built in and cannot be disabled; a listener is moved or closed in the configuration")
        }
        None if plugins.is_empty() => Err(failure(USAGE, "name some plugins")),
        None => Ok(Answer::value(call, "Plugin configuration unchanged.".to_owned())),
    }
}

fn list_plugins(call: &Call) -> Result<Answer> {
    let pattern = Pattern::new(call.optional("pattern").unwrap_or(".*")).map_err(|cause| failure(BAD_DATA, cause))?;
    let mut names: Vec<_> = BUILT_IN.iter().filter(|plugin| pattern.matches(plugin)).collect();
    names.sort();
    let width = names.iter().map(|name| name.len()).max().unwrap_or(0);
    let (lines, plugins): (_, Vec<_>) = names.into_iter().map(|name| match call.has("minimal") {
        true => ((*name).to_owned(), json!({ "name": name })),
        false => (
            format!("[E*] {name:width$} {RABBITMQ_VERSION}"),
            json!({ "name": name, "version": RABBITMQ_VERSION, "running_version": RABBITMQ_VERSION, "enabled": "enabled", "running": true }),
        ),
    }).unzip();
    let format = if call.has("minimal") { "minimal" } else { "normal" };
    Ok(Answer::Report(lines, json!({ "status": "running", "format": format, "plugins": plugins })))
}
