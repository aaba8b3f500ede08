//! The console's files, which are in the binary, and their security headers.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: [(&str, &str, &str); 11] = [
    ("/", "text/html; charset=utf-8", include_str!("assets/index.html")),
    ("/console/style.css", "text/css; charset=utf-8", include_str!("assets/style.css")),
    ("/console/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("/console/api.js", SCRIPT, include_str!("assets/api.js")),
    ("/console/actions.js", SCRIPT, include_str!("assets/actions.js")),
    ("/console/dom.js", SCRIPT, include_str!("assets/dom.js")),
    ("/console/format.js", SCRIPT, include_str!("assets/format.js")),
    ("/console/message.js", SCRIPT, include_str!("assets/message.js")),
    ("/console/dead-letters.js", SCRIPT, include_str!("assets/dead-letters.js")),
    ("/console/main.js", SCRIPT, include_str!("assets/main.js")),
    ("/console/overview.js", SCRIPT, include_str!("assets/overview.js")),
];

/// With trusted types required and none allowed, no text can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub(super) const SECURITY_HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(super) fn router() -> Router {
    FILES.into_iter().fold(Router::new(), |router, (path, kind, content)| {
        router.route(path, get(([(CONTENT_TYPE, kind)], content)))
    })
}
