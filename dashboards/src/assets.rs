//! Styles and scripts, inside the binary. Their path holds a digest of them all, so browsers may cache them forever.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::LazyLock,
};

use axum::{
    extract::Path,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};

macro_rules! files {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../assets/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "base.css",
    "charts.css",
    "pages.css",
    "across-runs.css",
    "trace.css",
    "icon.svg",
    "app.js",
    "charts.js",
    "console.js",
    "dom.js",
    "forms.js",
    "live.js",
    "theme.js",
    "times.js",
    "trace.js",
    "waterfall.js",
];

static VERSION: LazyLock<String> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    FILES.hash(&mut hasher);
    format!("{:x}", hasher.finish())
});

pub(crate) fn path(name: &str) -> String {
    format!("/assets/{}/{name}", *VERSION)
}

pub(crate) fn stylesheets() -> impl Iterator<Item = String> {
    FILES.iter().filter(|(name, _)| name.ends_with(".css")).map(|(name, _)| path(name))
}

pub(crate) async fn serve(Path((version, name)): Path<(String, String)>) -> Response {
    let Some((_, content)) = FILES.iter().find(|(known, _)| *known == name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let media_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        _ => "image/svg+xml",
    };
    // Behind a load balancer, a page from another version may ask for its files during an upgrade.
    let caching = if version == *VERSION { "public, max-age=31536000, immutable" } else { "no-store" };
    ([(header::CONTENT_TYPE, media_type), (header::CACHE_CONTROL, caching)], *content).into_response()
}
