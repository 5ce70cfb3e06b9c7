//! The top bar, and beneath it the pages of the current section.

use maud::{Markup, html};
use spanbook_schema::links;

use crate::assets;

/// Each section has its name, and the path and the name of each of its pages.
const SECTIONS: [(&str, &[(&str, &str)]); 8] = [
    ("Overview", &[("/", "Overview")]),
    ("Problems", &[("/problems", "Problems"), ("/alerts", "Alerts")]),
    (
        "Traces",
        &[
            ("/traces", "Traces"),
            ("/conversations", "Conversations"),
            ("/runs", "Runs"),
            (links::MODEL_CALLS, "Model calls"),
            (links::TOOL_CALLS, "Tool calls"),
        ],
    ),
    ("Versions", &[("/versions", "Versions")]),
    ("Cost", &[("/cost", "Cost")]),
    (
        "Audit",
        &[
            ("/audit", "Decisions"),
            ("/audit/gates", "Gates"),
            ("/audit/releases", "Releases"),
            ("/audit/chain", "Hash chain"),
        ],
    ),
    ("SQL", &[("/sql", "SQL")]),
    ("Status", &[("/status", "Status"), ("/conventions", "Conventions"), ("/connect", "Connect an agent")]),
];
const CLOSED_TO_RESTRICTED_TOKENS: [&str; 3] = ["/alerts", "/audit", "/sql"];

#[derive(Default)]
pub(crate) struct Navigation {
    pub(crate) path: String,
    pub(crate) is_signed_in: bool,
    pub(crate) is_restricted: bool,
}

impl Navigation {
    /// The listed page that the current one is, or lies beneath.
    fn current(&self) -> Option<&'static str> {
        let path = if self.path == "/compare" { "/traces" } else { &self.path };
        let is_within = |page: &&str| {
            path.strip_prefix(page).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        SECTIONS
            .iter()
            .flat_map(|(_, pages)| *pages)
            .map(|(page, _)| *page)
            .filter(is_within)
            .max_by_key(|page| page.len())
    }

    fn is_open(&self, path: &str) -> bool {
        !(self.is_restricted && CLOSED_TO_RESTRICTED_TOKENS.iter().any(|closed| path.starts_with(closed)))
    }

    pub(crate) fn top_bar(&self) -> Markup {
        let current = self.current();
        html! {
            header.top {
                a.brand href="/" { img src=(assets::path("icon.svg")) alt="" width="20" height="20"; "spanbook" }
                nav aria-label="Sections" { @for (name, pages) in SECTIONS { @if self.is_open(pages[0].0) {
                    @let is_current = pages.iter().any(|(path, _)| Some(*path) == current);
                    a href=(pages[0].0) aria-current=[is_current.then_some("true")] { (name) }
                } } }
                form.find action="/find" role="search" {
                    input #find type="search" name="q" required autocomplete="off" placeholder="Find an id, name or text"
                        aria-label="Find anything by its id or name, or traces by text";
                    kbd aria-hidden="true" { "/" }
                }
                button #theme.icon type="button" aria-label="Switch between light and dark" title="Light or dark" {
                    svg viewBox="0 0 16 16" width="16" height="16" aria-hidden="true" {
                        circle cx="8" cy="8" r="6.25" fill="none" stroke="currentColor" stroke-width="1.5" {}
                        path d="M8 2a6 6 0 0 1 0 12z" fill="currentColor" {}
                    }
                }
                @if self.is_signed_in { form method="post" action="/logout" { button { "Sign out" } } }
            }
        }
    }

    /// The section's pages are offered on each of them, but not on the pages beneath those.
    pub(crate) fn pages_of_section(&self) -> Markup {
        let section = SECTIONS.iter().find(|(_, pages)| pages.iter().any(|(path, _)| *path == self.path));
        let pages: Vec<_> =
            section.iter().flat_map(|(_, pages)| *pages).filter(|(path, _)| self.is_open(path)).collect();
        html! {
            @if pages.len() > 1 {
                nav.tabs aria-label="Pages of this section" { @for (path, name) in pages {
                    a href=(path) aria-current=[(*path == self.path).then_some("page")] { (name) }
                } }
            }
        }
    }
}
