//! Shovels and federation, which parameters and `advanced.config` otherwise define.

use crate::Config;
use crate::settings::Settings;
use crate::value::boolean;

pub(super) fn read(settings: &mut Settings, config: &mut Config) {
    settings.set(&mut config.are_shovel_queues_predeclared, "shovel.topology.predeclared", boolean);
}
