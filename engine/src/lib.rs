//! Internal to Leveret: logs on glommio and io_uring.
