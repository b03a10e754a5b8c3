//! The HTTP API, the web UI and metrics, on one side thread.
