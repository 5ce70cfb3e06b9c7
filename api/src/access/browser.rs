//! What is particular to browsers: their cookies, where their requests come from, and errors as pages.

use std::{borrow::Cow, sync::Arc};

use axum::response::Response;
use http::{header, request::Parts, uri::Authority};
use spanbook_schema::{
    Error, ErrorCode,
    access::{SignIn, TOKEN_COOKIE},
};

use super::{
    Scope,
    token::{Token, TokenSet},
};

/// Shows an error as a page of the web UI.
pub type ErrorPage = Arc<dyn Fn(Error) -> Response + Send + Sync>;

fn cookie_name(request: &Parts) -> String {
    let in_header = || request.headers.get(header::HOST)?.to_str().ok()?.parse::<Authority>().ok();
    let port = request.uri.authority().cloned().or_else(in_header).and_then(|host| host.port_u16());
    format!("{TOKEN_COOKIE}_{}", port.map_or("default".to_owned(), |port| port.to_string()))
}

pub(super) fn sign_in(tokens: Arc<TokenSet>, request: &Parts) -> SignIn {
    let may_read = move |secret: &str| {
        tokens.tokens.as_ref().is_none_or(|tokens| reader(tokens, secret.as_bytes()).is_some())
    };
    SignIn { cookie_name: cookie_name(request), may_read: Arc::new(may_read) }
}

/// A token that may not read counts as no token, which leads the browser back to the login page.
fn reader<'a>(tokens: &'a [Token], secret: &[u8]) -> Option<&'a Token> {
    Token::find(tokens, secret).filter(|token| token.caller.has(Scope::Read))
}

pub(super) fn token_in_cookie<'a>(tokens: &'a [Token], request: &Parts) -> Option<&'a Token> {
    let lines = request.headers.get_all(header::COOKIE);
    let pairs = || lines.iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    [&cookie_name(request), TOKEN_COOKIE].into_iter().find_map(|name| {
        let secrets = pairs()
            .filter_map(|pair| str::from_utf8(pair).ok()?.trim().strip_prefix(name)?.strip_prefix('='));
        secrets.into_iter().find_map(|secret| {
            let decoded: Cow<[u8]> = percent_encoding::percent_decode_str(secret).into();
            reader(tokens, &decoded).or_else(|| reader(tokens, secret.as_bytes()))
        })
    })
}

/// Whether the browser says that the request comes from one of the server's own pages. No script can set either
/// header, and a foreign Origin has been refused before this is asked.
pub(super) fn is_from_own_page(request: &Parts) -> Result<bool, Error> {
    match request.headers.get("sec-fetch-site") {
        None => Ok(request.headers.contains_key(header::ORIGIN)),
        Some(site) if site == "same-origin" => Ok(true),
        Some(_) => Err(Error::new(ErrorCode::Forbidden, "another site sent this form")
            .with_hint("send it from spanbook's own page")),
    }
}

pub(crate) fn asks_for_a_page(request: &Parts) -> bool {
    let first_segment = request.uri.path().split('/').nth(1).unwrap_or_default();
    header_contains(request, header::ACCEPT, "text/html")
        && !matches!(first_segment, "api" | "v1" | "mcp" | "metrics")
}

pub(super) fn header_contains(request: &Parts, name: header::HeaderName, words: &str) -> bool {
    request.headers.get(name).and_then(|value| value.to_str().ok()).is_some_and(|value| value.contains(words))
}
