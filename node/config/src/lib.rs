//! Internal to Leveret: the configuration file.
