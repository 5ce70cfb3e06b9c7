//! OTLP/HTTP: one POST with a known length, and what its status means for the records.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderValue, StatusCode, header};
use reqwest::{Certificate, Identity, Response, redirect};
use spanbook_otlp::Encoding;
use url::Url;

use super::{Body, CONNECT_TIMEOUT, MAX_REPLY_BYTES, read_pem, reply, root_cause, unreachable};
use crate::{Accepted, ExportError, Fault, UpstreamConfig, config::Proxy, secret::masked_url};

const MAX_REDIRECTS: usize = 5;

pub(super) struct HttpClient {
    client: reqwest::Client,
    url: Url,
}

impl HttpClient {
    pub(super) fn new(config: &UpstreamConfig, url: Url, proxy: Option<Proxy>) -> Result<Self, String> {
        let explain =
            |key: &'static str| move |error: reqwest::Error| format!("{key}: {}", root_cause(&error));
        let mut builder = reqwest::Client::builder()
            .no_proxy()
            .redirect(redirects())
            .referer(false)
            .connect_timeout(CONNECT_TIMEOUT);
        let needs_roots =
            url.scheme() == "https" || proxy.as_ref().is_some_and(|proxy| proxy.url.scheme() == "https");
        if let Some(proxy) = proxy {
            let mut through = reqwest::Proxy::all(proxy.origin()).map_err(explain("proxy"))?;
            if let Some(authorization) = proxy.authorization {
                through = through.custom_http_auth(authorization);
            }
            builder = builder.proxy(through);
        }
        if let Some(pem) = read_pem(&config.tls_ca)? {
            builder = builder.tls_certs_only(Certificate::from_pem_bundle(&pem).map_err(explain("tls_ca"))?);
        } else if !needs_roots {
            // Loading the system's certificates takes time, and fails in an image that has none.
            builder = builder.tls_certs_only([]);
        }
        if let (Some(certificate), Some(key)) = (read_pem(&config.tls_cert)?, read_pem(&config.tls_key)?) {
            let identity = Identity::from_pem(&[certificate, key].concat());
            builder = builder.identity(identity.map_err(explain("tls_cert and tls_key"))?);
        }
        Ok(Self { client: builder.build().map_err(explain("cannot set up TLS"))?, url })
    }

    pub(super) async fn post(
        &self,
        mut headers: HeaderMap,
        encoding: Encoding,
        body: Body,
    ) -> Result<Accepted, ExportError> {
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(encoding.media_type()));
        if body.is_gzip {
            headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let request = self.client.post(self.url.clone()).headers(headers).body(body.bytes);
        let mut response = request.send().await.map_err(|error| unreachable(&error.without_url()))?;
        let body = read_start_of_body(&mut response).await;
        // A gRPC server refuses with 200 and a status of its own, which must not pass for a delivery.
        let media_type = response.headers().get(header::CONTENT_TYPE).map(HeaderValue::as_bytes);
        if media_type.is_some_and(|media_type| media_type.starts_with(b"application/grpc")) {
            return Err(ExportError::new(Fault::Misdirected, "the answer is gRPC, not OTLP/HTTP")
                .with_hint(r#"set protocol = "grpc", or use the upstream's HTTP port"#));
        }
        if response.status().is_success() {
            return Ok(reply::accepted(&body));
        }
        let location = response.headers().get(header::LOCATION).and_then(|value| value.to_str().ok());
        let explanation = match location.and_then(|location| self.url.join(location).ok()) {
            Some(location) => format!("to {}", masked_url(&location)),
            None => reply::error_message(&body),
        };
        Err(refusal(response.status(), response.headers(), &explanation))
    }
}

/// Follows only 307 and 308, and only within one origin. After 301, 302 or 303 a client sends a GET without
/// the records, and its 200 would be mistaken for a delivery. Another origin would be handed the keys.
fn redirects() -> redirect::Policy {
    redirect::Policy::custom(|attempt| {
        let keeps_body =
            matches!(attempt.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
        let stays = attempt.previous().iter().all(|url| url.origin() == attempt.url().origin());
        if keeps_body && stays && attempt.previous().len() <= MAX_REDIRECTS {
            attempt.follow()
        } else {
            attempt.stop()
        }
    })
}

/// The status has decided the outcome, so a body that breaks off is no error.
async fn read_start_of_body(response: &mut Response) -> Vec<u8> {
    let mut body = Vec::new();
    while body.len() < MAX_REPLY_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    body
}

/// Turns a failing status into an error. OTLP lets a client drop its data after most statuses, but spanbook
/// never does. The status only decides what is tried next.
pub(super) fn refusal(status: StatusCode, headers: &HeaderMap, explanation: &str) -> ExportError {
    let (fault, hint) = match status.as_u16() {
        400 | 422 => (Fault::Invalid, None),
        413 => (Fault::TooLarge, None),
        401 | 403 => (Fault::Unauthorized, Some("check the key in `headers` or in the URL")),
        407 => (Fault::Unauthorized, Some("put the proxy's user and password in its URL")),
        404 | 405 => {
            (Fault::Misdirected, Some("check the endpoint's path, and `signals` if it takes only some"))
        }
        415 => (Fault::Misdirected, Some(r#"try another `protocol`, or compression = "none""#)),
        300..400 => (Fault::Misdirected, Some("if that address is right, make it the endpoint")),
        408 | 429 | 502..=504 => (Fault::Unavailable, None),
        _ if headers.contains_key(header::RETRY_AFTER) => (Fault::Unavailable, None),
        _ => (Fault::Ambiguous, None),
    };
    let status = format!("HTTP {} {}", status.as_u16(), status.canonical_reason().unwrap_or_default());
    let message = reply::status_with_message(status.trim_end(), explanation);
    let retry_after = headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok());
    ExportError {
        fault,
        message,
        hint: hint.map(str::to_owned),
        retry_after: retry_after.and_then(|text| delay(text, SystemTime::now())),
    }
}

/// `Retry-After` holds seconds or a date.
fn delay(text: &str, now: SystemTime) -> Option<Duration> {
    match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => httpdate::parse_http_date(text.trim()).ok()?.duration_since(now).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = httpdate::parse_http_date("Sat, 31 Jan 2026 00:00:00 GMT").unwrap();
        for (text, millis) in [
            ("7", Some(7000)),
            ("0.5", Some(500)),
            ("Sat, 31 Jan 2026 00:01:00 GMT", Some(60_000)),
            ("Fri, 30 Jan 2026 00:00:00 GMT", None),
            ("-1", None),
            ("NaN", None),
            ("soon", None),
        ] {
            assert_eq!(delay(text, now), millis.map(Duration::from_millis), "{text}");
        }
    }
}
