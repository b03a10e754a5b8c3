//! Internal to Leveret: the simulator and whole-system tests.
