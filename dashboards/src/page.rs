//! A page's frame and headers. A handler returns only the page's title and content, and [`frame`] adds the rest.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::Next,
    response::{Html, IntoResponse, Response},
};
use maud::{DOCTYPE, Markup, html};
use spanbook_schema::{Error, ErrorCode, access::SignedIn, display::excerpt, query::Query};

use crate::{Dashboards, assets, navigation::Navigation, parts};

const SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(crate) type Outcome = Result<Page, Failure>;

#[derive(Clone)]
pub(crate) struct Page {
    title: String,
    status: StatusCode,
    content: Markup,
}

impl Page {
    pub(crate) fn new(title: &str, content: Markup) -> Self {
        Self { title: excerpt(title, 80), status: StatusCode::OK, content }
    }

    /// Gives the page the status of an error that it shows.
    pub(crate) fn with_status_of(self, error: Option<&Error>) -> Self {
        let status =
            error.and_then(|error| StatusCode::from_u16(error.code.http_status()).ok()).unwrap_or_default();
        Self { status, ..self }
    }
}

impl From<&Error> for Page {
    fn from(error: &Error) -> Self {
        let title = match error.code {
            ErrorCode::NotFound => "Not found",
            ErrorCode::Forbidden => "Not allowed",
            ErrorCode::RateLimited => "Too many requests",
            _ => "This cannot be shown",
        };
        let shown =
            if error.code == ErrorCode::BadRequest { &parts::filters::in_form_words(error) } else { error };
        Self::new(title, html! { .narrow { h1 { (title) } (parts::error(shown)) } })
            .with_status_of(Some(error))
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(Unframed(Arc::new(self)))).into_response()
    }
}

#[derive(Clone)]
struct Unframed(Arc<Page>);

/// An error, as a page.
pub(crate) struct Failure(Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        Page::from(&self.0).into_response()
    }
}

pub(crate) async fn frame(State(ui): State<Dashboards>, request: Request, next: Next) -> Response {
    let restriction = request.extensions().get::<Arc<dyn Query>>().and_then(|query| query.restriction());
    let navigation = Navigation {
        path: request.uri().path().to_owned(),
        is_signed_in: request.extensions().get::<SignedIn>().is_some(),
        is_restricted: restriction.is_some(),
    };
    let mut response = next.run(request).await;
    if let Some(Unframed(page)) = response.extensions_mut().remove() {
        response = document(&page, &navigation, ui.is_demo, restriction);
    }
    with_headers(response)
}

pub(crate) fn outside_routes(ui: Dashboards, error: &Error) -> Response {
    with_headers(document(&Page::from(error), &Navigation::default(), ui.is_demo, None))
}

fn with_headers(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(SECURITY_POLICY));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    // Prompts should not outlive a sign-out in the browser's cache.
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}

fn document(page: &Page, navigation: &Navigation, is_demo: bool, restriction: Option<String>) -> Response {
    let markup = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (page.title) " · spanbook" @if is_demo { " demo" } }
                link rel="icon" href=(assets::path("icon.svg"));
                @for path in assets::stylesheets() { link rel="stylesheet" href=(path); }
                script src=(assets::path("theme.js")) {}
                script type="module" src=(assets::path("app.js")) {}
            }
            body {
                a.skip href="#main" { "Skip to the content" }
                @if navigation.path != "/login" { (navigation.top_bar()) }
                @if is_demo {
                    p.banner.demo {
                        b { "Demo." } " These agents and their data are made up, and are removed when the server stops."
                    }
                }
                @if let Some(restriction) = restriction { p.banner { (restriction) } }
                main #main { (navigation.pages_of_section()) (page.content) }
            }
        }
    };
    (page.status, Html(markup.0)).into_response()
}
