//! What a migration tells its operator before it begins. An item appears only if it applies to something.

mod definitions;
mod messages;

use crate::survey::Survey;

pub struct Item {
    pub text: String,
    /// What it applies to.
    pub names: Vec<String>,
}

#[derive(Default)]
pub struct Plan {
    pub source: String,
    pub target: String,
    pub carried: Vec<Item>,
    pub changed: Vec<Item>,
    pub left: Vec<Item>,
}

impl Plan {
    pub(crate) fn of(survey: &Survey) -> anyhow::Result<Self> {
        let mut plan =
            Self { source: survey.source.description(), target: survey.target.description(), ..Self::default() };
        definitions::describe(survey, &mut plan);
        messages::describe(survey, &mut plan)?;
        Ok(plan)
    }
}

fn say(items: &mut Vec<Item>, text: impl Into<String>) {
    items.push(Item { text: text.into(), names: Vec::new() });
}

/// As `Subject (3): consequence`, with the names below it.
fn list(items: &mut Vec<Item>, subject: &str, consequence: &str, names: impl IntoIterator<Item = String>) {
    let names = Vec::from_iter(names);
    if !names.is_empty() {
        items.push(Item { text: format!("{subject} ({}): {consequence}", names.len()), names });
    }
}
