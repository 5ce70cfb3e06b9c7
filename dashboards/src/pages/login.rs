//! Asks for a token and keeps it in a cookie. A wrong token leaves the cookie as it was.

use axum::{
    Extension, Form,
    http::{HeaderMap, header},
    response::{AppendHeaders, IntoResponse, Redirect, Response},
};
use maud::html;
use serde::Deserialize;
use spanbook_schema::access::{SignIn, TOKEN_COOKIE};

use crate::{
    assets, links,
    page::Page,
    request::{Parameters, own_path},
};

const COOKIE_ATTRIBUTES: &str = "Path=/; HttpOnly; SameSite=Strict";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Credentials {
    token: String,
    next: String,
}

pub(crate) async fn page(parameters: Parameters) -> Page {
    form(parameters.get("next").unwrap_or_default(), false)
}

fn form(next: &str, was_refused: bool) -> Page {
    let content = html! {
        form.card.login method="post" action="/login" {
            h1 { img src=(assets::path("icon.svg")) alt="" width="24" height="24"; "Sign in to spanbook" }
            @if was_refused {
                p.notice.bad role="alert" data-revisit-at=(Parameters::default().with("next", next).at("/login")) {
                    "That token is unknown here, or lacks the scope read."
                }
            }
            label { "Token" input type="password" name="token" required autofocus autocomplete="current-password"; }
            input type="hidden" name="next" value=(next);
            button.primary { "Sign in" }
            p.muted { "The secret of a " code { "[[token]]" } " with the scope " code { "read" } " in the server's configuration." }
        }
    };
    Page::new("Sign in", content)
}

pub(crate) async fn sign_in(
    Extension(SignIn { cookie_name, may_read }): Extension<SignIn>,
    headers: HeaderMap,
    Form(Credentials { token, next }): Form<Credentials>,
) -> Response {
    if !may_read(token.trim()) {
        return form(&next, true).into_response();
    }
    // The origin tells the scheme that the browser used, also behind a proxy that adds TLS.
    let is_secure =
        headers.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https://"));
    let token = links::encode(token.trim());
    let cookie =
        format!("{cookie_name}={token}; {COOKIE_ATTRIBUTES}{}", if is_secure { "; Secure" } else { "" });
    ([(header::SET_COOKIE, cookie)], Redirect::to(own_path(&next))).into_response()
}

pub(crate) async fn sign_out(Extension(SignIn { cookie_name, .. }): Extension<SignIn>) -> impl IntoResponse {
    let cleared = [&cookie_name, TOKEN_COOKIE]
        .map(|name| (header::SET_COOKIE, format!("{name}=; {COOKIE_ATTRIBUTES}; Max-Age=0")));
    (AppendHeaders(cleared), Redirect::to("/login"))
}
