//! The definitions to import at every start.

use crate::settings::Settings;
use crate::value::{boolean, path, word};
use crate::{Config, Definitions};

const PATH_KEYS: [&str; 3] = ["definitions.local.path", "load_definitions", "management.load_definitions"];

const LOCAL: &[(&str, ())] = &[
    ("local_filesystem", ()),
    ("local", ()),
    ("rabbit_definitions_import_local_filesystem", ()),
    ("rabbitmq_definitions_import_local_filesystem", ()),
];

pub(super) fn read(settings: &mut Settings, config: &mut Config) {
    let backend = settings.one("definitions.import_backend", |text| {
        word(LOCAL)(text).map_err(|_| "`local_filesystem`, since Leveret does not download definitions".to_owned())
    });
    let skip = settings.one("definitions.skip_if_unchanged", boolean);
    let paths: Vec<_> = PATH_KEYS.into_iter().filter_map(|key| settings.one(key, path)).collect();
    let Some(first) = paths.first() else {
        backend.inspect(|backend| settings.reject(backend, "needs `definitions.local.path`"));
        skip.inspect(|skip| settings.overruled(skip, "no definitions are loaded"));
        return;
    };
    for other in paths.iter().filter(|other| other.value != first.value) {
        settings.reject(other, &format!("and `{}` name different paths; put the files in one folder", first.key));
    }
    let default_user = ["default_user", "default_pass", "default_user_tags.*", "default_permissions.*"];
    if let Some(line) = default_user.into_iter().find_map(|pattern| settings.first(pattern)) {
        let reason = "definitions take the place of the default user; put the user among them";
        settings.overruled(&line, reason);
        default_user.into_iter().for_each(|pattern| settings.note_overruled(pattern, reason));
    }
    let skip_if_unchanged = skip.is_some_and(|skip| skip.value);
    config.definitions = Some(Definitions { path: first.value.clone(), skip_if_unchanged });
}
