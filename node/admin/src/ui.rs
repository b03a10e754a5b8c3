//! The files of the web UI, which are part of the binary.

macro_rules! embedded {
    ($($path:literal)*) => { &[$(($path, include_bytes!(concat!("../ui/", $path)))),*] };
}

const FILES: &[(&str, &[u8])] = embedded! {
    "api.js" "app.js" "index.html" "logo.svg" "place.js" "routes.js" "shell.js" "style.css" "theme.js"
    "parts/chart.js" "parts/dom.js" "parts/form.js" "parts/format.js" "parts/icons.js" "parts/layout.js"
    "parts/passwords.js" "parts/settings.js" "parts/table.js"
    "pages/bindings.js" "pages/channels.js" "pages/cluster.js" "pages/connections.js" "pages/definitions.js"
    "pages/exchanges.js" "pages/federation.js" "pages/limits.js" "pages/links.js" "pages/login.js" "pages/messages.js" "pages/overview.js"
    "pages/parameters.js" "pages/permissions.js" "pages/policies.js" "pages/queue.js" "pages/queues.js"
    "pages/shovels.js" "pages/standby.js" "pages/users.js" "pages/vhosts.js"
};

/// The content type and the content. `path` has no leading slash, and is empty for the page itself.
pub fn asset(path: &str) -> Option<(&'static str, &'static [u8])> {
    let path = if path.is_empty() { "index.html" } else { path };
    let (_, content) = FILES.iter().find(|(name, _)| *name == path)?;
    let content_type = match path.rsplit('.').next()? {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some((content_type, content))
}
