//! The gate before every route of a port: Host, Origin, token, scope and rate, in that order.
//!
//! It decides on a request's head alone, so nothing of a refused body is kept or decoded.

mod browser;
mod caller;
mod log;
mod refusal;
mod requirement;
mod site;
mod token;

use std::{borrow::Cow, net::SocketAddr, sync::Arc, time::Instant};

use axum::{
    Router,
    extract::{MatchedPath, Request, State},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use http::{HeaderMap, HeaderValue, Method, StatusCode, header, request::Parts};
use spanbook_collector::{OverCapacity, Sender, discard_body};
use spanbook_otlp::Signal;
use spanbook_schema::{
    Error, ErrorCode,
    access::{Access, Action, SignedIn},
    annotations::Annotations,
    query::Query,
};

pub use self::{
    browser::ErrorPage,
    caller::{Caller, Scope},
    log::AccessLog,
    token::{TokenConfig, Tokens},
};
pub(crate) use self::{
    caller::Restriction,
    requirement::{Requirement, RouteRule},
    token::TokensReplaced,
};
use self::{
    site::Sites,
    token::{Token, TokenSet},
};
use crate::{Api, annotations::CallerAnnotations, answers::CallerQuery, config::ServerConfig, restricted};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Port {
    Http,
    Grpc,
    /// The loopback port by which commands on this machine reach a server that has tokens or TLS.
    Local,
}

/// Who may use one port.
#[derive(Clone)]
pub struct Gate {
    port: Port,
    sites: Arc<Sites>,
    tokens: Tokens,
    error_page: Option<ErrorPage>,
}

impl Gate {
    /// The gates of the HTTP port, which is bound to `http`, and of the gRPC port.
    pub fn pair(
        config: &ServerConfig,
        tokens: Tokens,
        http: SocketAddr,
        error_page: ErrorPage,
    ) -> (Self, Self) {
        let is_public = !http.ip().to_canonical().is_loopback();
        let sites = Arc::new(Sites::new(config, is_public, !tokens.admits_everyone()));
        let http = Self { port: Port::Http, sites, tokens, error_page: Some(error_page) };
        (http.clone(), Self { port: Port::Grpc, error_page: None, ..http })
    }

    /// Admits only those who could read `key` in the data folder.
    pub fn local(key: &str) -> Self {
        let sites = Arc::new(Sites::new(&ServerConfig::default(), false, true));
        let tokens = Tokens::of(Some(vec![Token::new(key, Caller::Local)]));
        Self { port: Port::Local, sites, tokens, error_page: None }
    }

    /// How to show an error, if a browser asks for a page.
    pub(crate) fn error_page_for(&self, request: &Parts) -> Option<&ErrorPage> {
        self.error_page.as_ref().filter(|_| browser::asks_for_a_page(request))
    }

    /// Checks Host and Origin. If the request comes from another site that may send OTLP, returns its origin.
    fn check_site(&self, request: &Parts) -> Result<Option<HeaderValue>, Error> {
        let forbidden =
            |message: String, hint: &str| Error::new(ErrorCode::Forbidden, message).with_hint(hint);
        let origin = request.headers.get(header::ORIGIN);
        if self.port == Port::Grpc {
            // Nothing can be read here, and a browser names its origin on every POST. So the authority,
            // in which gRPC clients put whatever they dialled, decides nothing.
            let refusal = || forbidden("browsers may not use the gRPC port".to_owned(), "use the HTTP port");
            return origin.map_or(Ok(None), |_| Err(refusal()));
        }
        let in_target = request.uri.authority().map(|authority| Cow::from(authority.as_str()));
        let mut own_host = None;
        // Browsers always name a host. Health checks over HTTP/1.0 do not.
        for host in in_target.into_iter().chain(request.headers.get_all(header::HOST).iter().map(text)) {
            if !self.sites.allows_host(&host) {
                let message = format!("the host {:?} is not one of this server's", clip(&host));
                return Err(forbidden(message, "add it to server.allowed_hosts"));
            }
            own_host = Some(host);
        }
        let Some(origin) = origin else { return Ok(None) };
        let name = text(origin);
        // A page that withholds its referrer posts forms as `null`. No script can set Sec-Fetch-Site.
        let is_withheld =
            name == "null" && request.headers.get("sec-fetch-site").is_some_and(|site| site == "same-origin");
        if is_withheld || own_host.is_some_and(|host| site::is_own_origin(&name, &host)) {
            return Ok(None);
        }
        if otlp_signal(request.uri.path()).is_some() && self.sites.may_send_otlp(&name) {
            return Ok(Some(origin.clone()));
        }
        let message = format!("pages from {:?} may not use this route", clip(&name));
        Err(forbidden(message, "those in server.allowed_origins may send OTLP, and nothing else"))
    }

    fn identify<'a>(tokens: &'a [Token], request: &Parts, takes_cookie: bool) -> Result<&'a Token, Error> {
        let unauthenticated = |message| {
            Error::new(ErrorCode::Unauthenticated, message)
                .with_hint("send it as `Authorization: Bearer SECRET`; commands read it from SPANBOOK_TOKEN")
        };
        if let Some(secret) = bearer(&request.headers) {
            return Token::find(tokens, secret)
                .ok_or_else(|| unauthenticated("the token is not one of this server's"));
        }
        let from_cookie = browser::token_in_cookie(tokens, request).filter(|_| takes_cookie);
        from_cookie.ok_or_else(|| unauthenticated("this server needs a token"))
    }
}

/// The middleware that applies a [`Gate`] to each request, and counts and logs the refusals.
pub(crate) struct Guard {
    pub(crate) gate: Gate,
    /// Looks up a method and a route's pattern in the API's table.
    pub(crate) listed_rule: fn(&Method, &str) -> Option<RouteRule>,
    pub(crate) api: Arc<Api>,
}

impl Guard {
    /// Puts the guard before each of the routes, and before their fallback.
    pub(crate) fn protect(self, routes: Router) -> Router {
        routes.layer(middleware::from_fn_with_state(Arc::new(self), check_request))
    }

    fn rule(&self, request: &Parts) -> RouteRule {
        let route = request.extensions.get::<MatchedPath>().map(MatchedPath::as_str);
        if self.gate.port == Port::Grpc {
            return RouteRule {
                requirement: Requirement::on_grpc_port(route),
                allows_restricted_tokens: true,
            };
        }
        // The other routes are the web UI's and MCP's, which can read only through what the guard hands them.
        let unlisted = || {
            let requirement = Requirement::of_unlisted(&request.method, request.uri.path());
            RouteRule { requirement, allows_restricted_tokens: requirement != Requirement::OwnForm }
        };
        route.and_then(|route| (self.listed_rule)(&request.method, route)).unwrap_or_else(unlisted)
    }

    /// Puts into the request's extensions all that its route may know of the caller, and may read for them.
    fn hand_over(&self, caller: Caller, tokens: &TokenSet, request: &mut Parts) {
        let extensions = &mut request.extensions;
        extensions.insert(Sender { audit_identity: Some(caller.writer()), services: caller.services() });
        if self.gate.port == Port::Grpc || otlp_signal(request.uri.path()).is_some() {
            return;
        }
        let query = CallerQuery::new(Arc::clone(&self.api), caller.clone());
        // An MCP call is logged as a whole.
        let query = if request.uri.path() == "/mcp" { query.unlogged() } else { query };
        extensions.insert::<Arc<dyn Query>>(Arc::new(query));
        extensions.insert(self.api.audit_for(&caller));
        if caller.has(Scope::Annotate) && caller.restriction().is_none() {
            let annotations = CallerAnnotations { api: Arc::clone(&self.api), caller: caller.clone() };
            extensions.insert::<Arc<dyn Annotations>>(Arc::new(annotations));
        }
        if caller.token_name().is_some() {
            extensions.insert(SignedIn);
        }
        extensions.insert(TokensReplaced(tokens.replaced.clone()));
        extensions.insert(caller);
    }

    /// Returns no caller for a route that is open to all.
    fn admit(&self, tokens: &TokenSet, request: &Parts) -> Result<Option<Caller>, Error> {
        if let Some(OverCapacity(limit)) = request.extensions.get() {
            return Err(Error::unavailable(format!("the port has its {limit} connections already"))
                .with_hint("try again shortly, or raise limits.connections"));
        }
        let RouteRule { requirement, allows_restricted_tokens } = self.rule(request);
        // A browser sends cookies unasked, so they authorise no write but that of the web UI's own forms.
        let takes_cookie = requirement == Requirement::READ
            || (requirement == Requirement::OwnForm && browser::is_from_own_page(request)?);
        let Some(tokens) = &tokens.tokens else { return Ok(Some(Caller::Anonymous)) };
        if requirement == Requirement::NoToken {
            return Ok(None);
        }
        let Token { caller, rate, .. } = Gate::identify(tokens, request, takes_cookie)?;
        let refusal = if requirement.is_met_by(caller) {
            (caller.restriction().is_some() && !allows_restricted_tokens)
                .then(|| restricted::refusal("this route"))
        } else {
            let message =
                format!("the token \"{caller}\" lacks the scope {}", requirement.scopes().join(" or "));
            Some(Error::new(ErrorCode::Forbidden, message).with_hint("use a token that has it"))
        };
        if let Some(error) = refusal {
            // Senders of OTLP retry for ever and would flood the log, so their refusals are only counted.
            if requirement != Requirement::INGEST {
                let what = format!("{} {}", request.method, clip(request.uri.path()));
                self.api.access_log.record(
                    caller,
                    Action::Denied,
                    Access { what, duration_ms: 0.0, error: Some(error.clone()) },
                );
            }
            return Err(error);
        }
        if let Some(rate) = rate.as_ref().filter(|rate| !rate.admits(Instant::now())) {
            let message = format!("the token \"{caller}\" is over its {} requests a second", rate.per_second);
            return Err(Error::new(ErrorCode::RateLimited, message)
                .with_hint("try again shortly, or raise its requests_per_second"));
        }
        Ok(Some(caller.clone()))
    }
}

async fn check_request(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let (mut head, body) = request.into_parts();
    let tokens = guard.gate.tokens.current();
    let (foreign_origin, admitted) = match guard.gate.check_site(&head) {
        Ok(Some(origin)) if head.method == Method::OPTIONS => {
            return with_cors_headers(origin, preflight(&head.headers));
        }
        Ok(origin) => (origin, guard.admit(&tokens, &head)),
        Err(error) => (None, Err(error)),
    };
    if matches!(head.uri.path(), "/login" | "/logout") {
        let sign_in = browser::sign_in(Arc::clone(&tokens), &head);
        head.extensions.insert(sign_in);
    }
    let response = match admitted {
        Ok(None) => next.run(Request::from_parts(head, body)).await,
        Ok(Some(caller)) => {
            guard.hand_over(caller, &tokens, &mut head);
            next.run(Request::from_parts(head, body)).await
        }
        Err(error) => {
            if !head.headers.contains_key(header::EXPECT) {
                tokio::spawn(discard_body(body));
            }
            refusal::refuse(&guard.api.collector, &guard.gate, &head, error)
        }
    };
    match foreign_origin {
        Some(origin) => with_cors_headers(origin, response),
        None => response,
    }
}

fn preflight(headers: &HeaderMap) -> Response {
    let asked = headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
    let allowed = [
        (header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("POST")),
        (header::ACCESS_CONTROL_ALLOW_HEADERS, asked.unwrap_or(HeaderValue::from_static("content-type"))),
        (header::ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("7200")),
    ];
    (StatusCode::NO_CONTENT, allowed, [("access-control-allow-private-network", "true")]).into_response()
}

fn with_cors_headers(origin: HeaderValue, response: Response) -> Response {
    let headers = [
        (header::ACCESS_CONTROL_ALLOW_ORIGIN, origin),
        // `sendBeacon` always asks with credentials. The cookie counts for nothing on these routes.
        (header::ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true")),
        (header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("retry-after")),
        (header::VARY, HeaderValue::from_static("origin")),
    ];
    (headers, response).into_response()
}

fn otlp_signal(path: &str) -> Option<Signal> {
    let name = path.strip_prefix("/v1/")?;
    Signal::ALL.into_iter().find(|signal| signal.name() == name)
}

fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, secret) =
        headers.get(header::AUTHORIZATION)?.as_bytes().split_at_checked("bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| secret.trim_ascii())
}

fn text(value: &HeaderValue) -> Cow<'_, str> {
    String::from_utf8_lossy(value.as_bytes())
}

fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(100)]
}
