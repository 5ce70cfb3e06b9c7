//! Asks for a token and keeps it in a cookie. The server checks the token, and redirects here if it is wrong.

use axum::{
    Form,
    http::{HeaderMap, header},
    response::{IntoResponse, Redirect},
};
use maud::html;
use serde::Deserialize;
use spanbook_schema::access::TOKEN_COOKIE;

use crate::{
    assets, links,
    page::{Page, has_token_cookie},
    request::Parameters,
};

const COOKIE_ATTRIBUTES: &str = "Path=/; HttpOnly; SameSite=Strict";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Credentials {
    token: String,
    next: String,
}

pub(crate) async fn page(parameters: Parameters, headers: HeaderMap) -> Page {
    let next = parameters.get("next");
    let content = html! {
        form.card.login method="post" action="/login" {
            h1 { img src=(assets::path("icon.svg")) alt="" width="24" height="24"; "Sign in to spanbook" }
            @if next.is_some() && has_token_cookie(&headers) {
                p.notice.bad role="alert" { "That token is unknown here, or lacks the scope read." }
            }
            label { "Token" input type="password" name="token" required autofocus autocomplete="current-password"; }
            input type="hidden" name="next" value=[next];
            button.primary { "Sign in" }
            p.muted { "The secret of a " code { "[[token]]" } " with the scope " code { "read" } " in the server's configuration." }
        }
    };
    Page::new("Sign in", content)
}

pub(crate) async fn sign_in(headers: HeaderMap, Form(credentials): Form<Credentials>) -> impl IntoResponse {
    // The origin tells the scheme that the browser used, also behind a proxy that adds TLS.
    let is_secure =
        headers.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https://"));
    let token = links::encode(credentials.token.trim());
    let cookie =
        format!("{TOKEN_COOKIE}={token}; {COOKIE_ATTRIBUTES}{}", if is_secure { "; Secure" } else { "" });
    ([(header::SET_COOKIE, cookie)], Redirect::to(own_path(&credentials.next)))
}

pub(crate) async fn sign_out() -> impl IntoResponse {
    (
        [(header::SET_COOKIE, format!("{TOKEN_COOKIE}=; {COOKIE_ATTRIBUTES}; Max-Age=0"))],
        Redirect::to("/login"),
    )
}

/// Browsers read `//host` and `/\host` as another site, and skip tabs and newlines while they do.
fn own_path(next: &str) -> &str {
    let is_own = next.starts_with('/') && !next[1..].starts_with(['/', '\\']);
    if is_own && next.bytes().all(|byte| byte.is_ascii_graphic()) { next } else { "/" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signing_in_never_leads_to_another_site() {
        assert_eq!(own_path("/traces?status=error"), "/traces?status=error");
        for next in
            ["", "//example.com", "/\\example.com", "/\t/example.com", "https://example.com", "/a\r\nb: c"]
        {
            assert_eq!(own_path(next), "/", "{next:?}");
        }
    }
}
