//! Keeps keys out of logs, errors and status. Backends take keys in headers, and in a URL's user, path and
//! query.

use std::fmt;

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use url::Url;

pub(crate) const MASK: &str = "***";
/// These path segments are shown. Any other segment could be a key.
const COMMON_SEGMENTS: [&str; 11] =
    ["", "v1", "v2", "api", "otlp", "otel", "public", "ingest", "traces", "logs", "metrics"];

/// Text from the configuration that may hold a key. It prints masked.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

/// The URL without its user, its query and the uncommon parts of its path.
pub(crate) fn masked_url(url: &Url) -> String {
    let shown = |segment| if COMMON_SEGMENTS.contains(&segment) { segment } else { MASK };
    let path: Vec<&str> = url.path().split('/').map(shown).collect();
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    let query = if url.query().is_some() { "?***" } else { "" };
    format!("{}://{}{port}{}{query}", url.scheme(), url.host_str().unwrap_or_default(), path.join("/"))
}

pub(crate) fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// The URL's user and password, as Basic authentication carries them.
pub(crate) fn basic_credentials(url: &Url) -> Option<String> {
    let (user, password) = (url.username(), url.password().unwrap_or_default());
    (!user.is_empty() || !password.is_empty())
        .then(|| BASE64_STANDARD.encode(format!("{}:{}", decoded(user), decoded(password))))
}

pub(crate) fn uncommon_segments(url: &Url) -> impl Iterator<Item = &str> {
    url.path().split('/').filter(|segment| !COMMON_SEGMENTS.contains(segment))
}
