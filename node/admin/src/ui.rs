//! The files of the web UI, which are part of the binary.

macro_rules! embedded {
    ($($path:literal)*) => { &[$(($path, include_bytes!(concat!("../ui/", $path)))),*] };
}

const FILES: &[(&str, &[u8])] = embedded! {
    "index.html" "logo.svg"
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
