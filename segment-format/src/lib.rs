//! Reads Leveret's journals, segments and checkpoints.
