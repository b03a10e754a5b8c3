//! Log lines with simulated time and the machine that wrote them. `LEVERET_LOG=leveret=debug` turns them on.

use std::cell::RefCell;
use std::fmt;

use leveret_engine::seam;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::prelude::*;

thread_local! {
    pub static RUNNING_HOST: RefCell<String> = const { RefCell::new(String::new()) };
}

fn time_and_host(writer: &mut Writer<'_>) -> fmt::Result {
    RUNNING_HOST.with_borrow(|host| write!(writer, "{:10.6} {host}", seam::now().0.as_secs_f64()))
}

pub fn start() {
    if let Ok(filter) = std::env::var("LEVERET_LOG") {
        let timer: fn(&mut Writer<'_>) -> fmt::Result = time_and_host;
        let layer = tracing_subscriber::fmt::layer().with_timer(timer).with_ansi(false).with_test_writer();
        // It fails only if an earlier simulation has done this.
        let _ = tracing_subscriber::registry()
            .with(layer.with_filter(filter.parse::<Targets>().expect("LEVERET_LOG")))
            .try_init();
    }
}
