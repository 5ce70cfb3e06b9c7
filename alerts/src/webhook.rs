//! Posts a message to a webhook. Its address is a secret, so no error holds any part of it or of the reply.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::Utc;
use hmac::{Hmac, Mac};
use reqwest::{StatusCode, header, redirect};
use sha2::Sha256;
use spanbook_exporters::Secret;
use spanbook_schema::{Error, root_cause};
use url::Url;

use crate::{
    AlertConfig,
    message::{Format, Message},
};

const TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Webhook {
    client: reqwest::Client,
    url: Url,
    format: Format,
    signing_key: Option<Vec<u8>>,
}

pub(crate) struct Failure {
    pub(crate) reason: String,
    /// Whether the webhook objects to this message, and may take others.
    pub(crate) is_about_message: bool,
    pub(crate) retry_after: Option<Duration>,
}

/// A fault of the store holds messages up too.
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { reason: error.in_one_line(), is_about_message: false, retry_after: None }
    }
}

pub(crate) fn parse_url(text: &Secret) -> Option<Url> {
    Url::parse(text.expose().trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// The Standard Webhooks specification writes a key in Base64 after `whsec_`. Any other text is the key itself.
pub(crate) fn signing_key(secret: &Secret) -> Option<Vec<u8>> {
    let text = secret.expose().trim();
    let key =
        text.strip_prefix("whsec_").map_or(Some(text.into()), |encoded| BASE64_STANDARD.decode(encoded).ok());
    key.filter(|key| !key.is_empty())
}

impl Webhook {
    pub(crate) fn new(config: &AlertConfig) -> Result<Self, Error> {
        let failure = |problem: &str| Error::bad_request(format!("alert {:?}: {problem}", config.name));
        let mut url = parse_url(&config.webhook).ok_or_else(|| failure("its webhook is not a URL"))?;
        if config.format == Format::Alertmanager && url.path() == "/" {
            url.set_path("/api/v2/alerts");
        }
        // After a redirect the message would be lost, or go to someone else.
        let mut builder = reqwest::Client::builder()
            .redirect(redirect::Policy::none())
            .timeout(TIMEOUT)
            .user_agent(concat!("spanbook/", env!("CARGO_PKG_VERSION")));
        if url.scheme() == "http" {
            // Loading the system's certificates fails in an image that has none.
            builder = builder.tls_certs_only([]);
        }
        // A proxy cannot reach this machine's own ports.
        if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            builder = builder.no_proxy();
        }
        let client = builder
            .build()
            .map_err(|error| failure(&format!("cannot set up TLS: {}", root_cause(&error))))?;
        Ok(Self {
            client,
            url,
            format: config.format,
            signing_key: config.secret.as_ref().and_then(signing_key),
        })
    }

    /// Makes one attempt.
    pub(crate) async fn send(&self, message: &Message<'_>) -> Result<(), Failure> {
        let (id, timestamp, body) =
            (message.id(), Utc::now().timestamp(), message.body(self.format).to_string());
        let mut request = (self.client.post(self.url.clone()))
            .header(header::CONTENT_TYPE, "application/json")
            .header("webhook-id", &id)
            .header("webhook-timestamp", timestamp);
        if let Some(key) = &self.signing_key {
            let mut signer = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
            signer.update(format!("{id}.{timestamp}.{body}").as_bytes());
            request = request.header(
                "webhook-signature",
                format!("v1,{}", BASE64_STANDARD.encode(signer.finalize().into_bytes())),
            );
        }
        let response = request.body(body).send().await.map_err(|error| self.unreachable(error))?;
        if response.status().is_success() {
            return Ok(());
        }
        let seconds =
            response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Err(Failure {
            reason: format!("the webhook answers HTTP {}", response.status()),
            is_about_message: [
                StatusCode::BAD_REQUEST,
                StatusCode::PAYLOAD_TOO_LARGE,
                StatusCode::UNPROCESSABLE_ENTITY,
            ]
            .contains(&response.status()),
            retry_after: seconds.map(Duration::from_secs),
        })
    }

    fn unreachable(&self, error: reqwest::Error) -> Failure {
        // A certificate's fault can name the host.
        let cause = root_cause(&error.without_url()).replace(self.url.host_str().unwrap_or_default(), "***");
        Failure {
            reason: format!("the webhook does not answer: {cause}"),
            is_about_message: false,
            retry_after: None,
        }
    }
}
