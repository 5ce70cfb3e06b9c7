//! Masks an upstream's secrets in text that may quote its replies, since some backends repeat a key there.

use base64::{Engine, prelude::BASE64_STANDARD};
use url::Url;

use crate::{
    ExportError, Protocol, UpstreamConfig,
    secret::{MASK, basic_credentials, decoded, uncommon_segments},
};

const MAX_MESSAGE_CHARS: usize = 400;
/// A secret of this length is masked wherever it occurs. A shorter one is masked only where it is a whole
/// word.
const DISTINCTIVE_BYTES: usize = 8;

/// Makes text that may quote an upstream fit to show: without its secrets, on one line, and short.
#[derive(Clone, Default)]
pub struct Scrubber {
    secrets: Vec<String>,
}

impl Scrubber {
    pub fn new(config: &UpstreamConfig) -> Self {
        let mut scrubber = Self::default();
        for value in config.headers.values() {
            scrubber.add_header(value.expose().trim());
        }
        for mut url in config.urls_with_secrets() {
            if config.protocol() == Protocol::ClickHouse {
                // Errors have to show the database's name. It is the URL's path, and the user often has the
                // same name.
                url.set_path("");
                let _ = url.set_username("");
            }
            scrubber.add_url(&url);
        }
        // The longest secrets are masked first. Masking a part of a secret would keep the whole from being
        // found.
        scrubber.secrets.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        scrubber.secrets.dedup();
        scrubber
    }

    pub fn scrub(&self, text: &str) -> String {
        let masked = self.secrets.iter().fold(text.to_owned(), |text, secret| mask(&text, secret));
        let words = masked.split(|c: char| c.is_whitespace() || c.is_control());
        let mut line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
        if let Some((end, _)) = line.char_indices().nth(MAX_MESSAGE_CHARS) {
            line.replace_range(end.., "…");
        }
        line
    }

    /// Returns the error's message with secrets masked, followed by its hint.
    pub(crate) fn describe(&self, error: &ExportError) -> String {
        let message = self.scrub(&error.message);
        error.hint.as_ref().map(|hint| format!("{message} ({hint})")).unwrap_or(message)
    }

    fn add_header(&mut self, value: &str) {
        self.add(value);
        let Some((scheme, key)) = value.split_once(' ') else { return };
        self.add(key.trim());
        if scheme.eq_ignore_ascii_case("basic")
            && let Ok(credentials) = BASE64_STANDARD.decode(key.trim())
        {
            String::from_utf8_lossy(&credentials).splitn(2, ':').for_each(|part| self.add(part));
        }
    }

    fn add_url(&mut self, url: &Url) {
        let pairs = url.query().unwrap_or_default().split('&');
        let values = pairs.map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
        let user = [url.username(), url.password().unwrap_or_default()];
        for part in uncommon_segments(url).chain(values).chain(user) {
            self.add(part);
            self.add(&decoded(part));
        }
        self.add(&basic_credentials(url).unwrap_or_default());
    }

    /// A reply may escape a key's punctuation, so its long runs of letters and digits count too.
    fn add(&mut self, secret: &str) {
        let runs = secret.split(|c: char| !c.is_alphanumeric()).filter(|run| run.len() >= DISTINCTIVE_BYTES);
        self.secrets.extend(runs.chain([secret]).filter(|part| !part.is_empty()).map(str::to_owned));
    }
}

fn mask(text: &str, secret: &str) -> String {
    let mut masked = String::with_capacity(text.len());
    let mut copied = 0;
    for (start, _) in text.to_ascii_lowercase().match_indices(&secret.to_ascii_lowercase()) {
        let end = start + secret.len();
        let is_inside_word =
            text[..start].ends_with(char::is_alphanumeric) || text[end..].starts_with(char::is_alphanumeric);
        if secret.len() >= DISTINCTIVE_BYTES || !is_inside_word {
            masked.extend([&text[copied..start], MASK]);
            copied = end;
        }
    }
    masked + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secret::masked_url;

    #[test]
    fn no_spelling_of_a_key_survives() {
        let url = "https://ann:p%40ss@otlp.example.com/adapt_hunter2hunter2/api/otlp/traces?key=q1w2";
        let mut config = UpstreamConfig::from_url(url).unwrap();
        config.headers.insert("authorization".into(), "Bearer abcdefgh/ijklmnop".into());
        config.headers.insert("x-version".into(), "4".into());
        let scrubber = Scrubber::new(&config);
        for (reply, shown) in [
            ("HTTP 404: no /adapt_hunter2hunter2/api?key=q1w2", "HTTP 404: no /***/api?key=***"),
            (r#"{"bad":"abcdefgh\/ijklmnop"}"#, r#"{"bad":"***\/***"}"#),
            ("unknown token ABCDEFGH/IJKLMNOP", "unknown token ***"),
            ("ann:p@ss is Basic YW5uOnBAc3M=", "***:*** is Basic ***"),
            ("cannot\r\n\x1b[31mgo", "cannot [31mgo"),
        ] {
            assert_eq!(scrubber.scrub(reply), shown);
        }
        assert_eq!(masked_url(&url.parse().unwrap()), "https://otlp.example.com/***/api/otlp/traces?***");
        assert!(!format!("{config:?}").contains("hunter2") && !format!("{config:?}").contains("abcdefgh"));
    }
}
