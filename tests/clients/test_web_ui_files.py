"""The binary serves the web UI's files. test_web_ui.py has the tests that need a browser."""

from harness.api import fetch
from harness.node import REPOSITORY

UI = REPOSITORY / "node/admin/ui"
TYPES = {".html": "text/html", ".css": "text/css", ".svg": "image/svg+xml", ".js": "text/javascript"}


def test_every_file_is_embedded_and_needs_no_login(shared_node):
    files = [path for pattern in ("*", "pages/*", "parts/*") for path in UI.glob(pattern) if path.suffix in TYPES]
    assert UI / "app.js" in files
    for path in files:
        reply = fetch("GET", f"{shared_node.http_url()}/{path.relative_to(UI)}")
        assert (reply.status, reply.headers.get_content_type()) == (200, TYPES[path.suffix]), path
        assert reply.text == path.read_text(encoding="utf-8")
