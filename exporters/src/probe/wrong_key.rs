//! Copies an upstream's settings, and replaces every key with a made-up key of the same shape.

use base64::{Engine, prelude::BASE64_STANDARD};
use url::Url;

use crate::{Secret, UpstreamConfig, secret::uncommon_segments};

/// A header or parameter whose name holds one of these is taken for a key.
const KEY_WORDS: [&str; 8] = ["auth", "key", "token", "secret", "password", "team", "dsn", "license"];
/// A value or path segment is also taken for a key if it has this many bytes and a digit.
const KEY_BYTES: usize = 12;

/// Returns `None` if nothing in the settings looks like a key.
pub(super) fn substitute(config: &UpstreamConfig) -> Option<UpstreamConfig> {
    let mut wrong = config.clone();
    for (_, value) in wrong.headers.iter_mut().filter(|(name, value)| is_key(name, value.expose())) {
        *value = header(value.expose().trim()).as_str().into();
    }
    let UpstreamConfig { endpoint, traces_endpoint, logs_endpoint, metrics_endpoint, .. } = &mut wrong;
    for endpoint in [endpoint, traces_endpoint, logs_endpoint, metrics_endpoint].into_iter().flatten() {
        if let Some(wrong) = url(endpoint) {
            *endpoint = wrong.as_str().into();
        }
    }
    (wrong != *config).then_some(wrong)
}

fn is_key(name: &str, value: &str) -> bool {
    KEY_WORDS.iter().any(|word| name.to_lowercase().contains(word))
        || (value.len() >= KEY_BYTES && value.contains(|c: char| c.is_ascii_digit()))
}

fn header(value: &str) -> String {
    match value.split_once(' ') {
        Some((scheme, _)) if scheme.eq_ignore_ascii_case("basic") => {
            format!("{scheme} {}", BASE64_STANDARD.encode(made_up("username:password")))
        }
        Some((scheme, key)) => format!("{scheme} {}", made_up(key)),
        None => made_up(value),
    }
}

fn url(endpoint: &Secret) -> Option<Url> {
    let right = Url::parse(endpoint.expose().trim()).ok()?;
    let mut wrong = right.clone();
    match right.password() {
        Some(password) => wrong.set_password(Some(&made_up(password))).ok()?,
        None => wrong.set_username(&made_up(right.username())).ok()?,
    }
    for segment in uncommon_segments(&right).filter(|segment| is_key("", segment) || segment.contains('_')) {
        wrong.set_path(&wrong.path().replace(segment, &made_up(segment)));
    }
    if right.query_pairs().any(|(name, value)| is_key(&name, &value)) {
        let pairs = right.query_pairs().map(|(name, value)| {
            let value = if is_key(&name, &value) { made_up(&value) } else { value.into_owned() };
            (name, value)
        });
        wrong.query_pairs_mut().clear().extend_pairs(pairs);
    }
    (wrong != right).then_some(wrong)
}

/// Keeps the punctuation, so that a backend gets as far as looking the key up. No letter or digit stays.
fn made_up(key: &str) -> String {
    let other = |right: char| {
        let choices = "0123456789abcdef".chars().filter(|choice| *choice != right.to_ascii_lowercase());
        fastrand::choice(choices.collect::<Vec<_>>()).unwrap_or('x')
    };
    key.chars().map(|c| if c.is_alphanumeric() { other(c) } else { c }).collect()
}

#[cfg(test)]
mod tests {
    use spanbook_otlp::Signal;

    use super::*;

    #[test]
    fn keys_are_replaced_and_the_rest_is_kept() {
        let mut config =
            UpstreamConfig::from_url("https://h/x/adapt_swordfish/traces?token=hunter&v=1").unwrap();
        config.headers.insert("Authorization".into(), "Bearer open-sesame".into());
        config.headers.insert("X-Scope-OrgID".into(), "tenant".into());
        let wrong = substitute(&config).unwrap();
        let shape = |text: &str| text.replace(|c: char| c.is_ascii_hexdigit(), "#");
        assert_eq!(
            shape(wrong.url(Signal::Traces).unwrap().as_str()),
            shape("https://h/x/#####_#########/traces?token=######&v=1")
        );
        assert_eq!(shape(wrong.headers["Authorization"].expose()), shape("Bearer ####-######"));
        assert_eq!(wrong.headers["X-Scope-OrgID"].expose(), "tenant");
    }

    #[test]
    fn a_plain_address_has_no_key() {
        for url in ["http://h:4318", "grpc://h", "https://h/api/public/otel"] {
            assert!(substitute(&UpstreamConfig::from_url(url).unwrap()).is_none(), "{url}");
        }
    }
}
