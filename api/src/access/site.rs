//! Host and Origin, which keep web pages away from a server that trusts its own machine.
//!
//! A page can send to any address, which Origin gives away. It can also point its own name at
//! 127.0.0.1 and then read the replies, which Host gives away.

use std::net::IpAddr;

use url::Url;

use crate::config::{ServerConfig, host_name, origin_name};

pub(super) struct Sites {
    hosts: Vec<String>,
    origins: Vec<String>,
    /// A page cannot point an IP address elsewhere as it can a name, so a public server accepts any as its
    /// Host.
    allows_any_address: bool,
    allows_any_name: bool,
}

impl Sites {
    pub(super) fn new(config: &ServerConfig, is_public: bool, has_tokens: bool) -> Self {
        let hosts: Vec<String> = config.allowed_hosts.iter().filter_map(|host| host_name(host)).collect();
        // A page that renames the server gains no token by it, so names matter only if some are listed.
        let allows_any_name =
            (is_public && has_tokens && hosts.is_empty()) || hosts.iter().any(|host| host == "*");
        let origins = config.allowed_origins.iter().filter_map(|origin| origin_name(origin)).collect();
        Self { hosts, origins, allows_any_address: is_public, allows_any_name }
    }

    pub(super) fn allows_host(&self, host: &str) -> bool {
        host_name(host).is_some_and(|name| {
            is_loopback(&name)
                || self.allows_any_name
                || self.hosts.contains(&name)
                || (self.allows_any_address && name.parse::<IpAddr>().is_ok())
        })
    }

    pub(super) fn may_send_otlp(&self, origin: &str) -> bool {
        self.origins.iter().any(|allowed| allowed == "*" || allowed.eq_ignore_ascii_case(origin))
    }
}

/// Whether a page from `origin` was served by this server, which it now addresses as `host`.
pub(super) fn is_own_origin(origin: &str, host: &str) -> bool {
    // The scheme is the origin's, since a proxy may have taken TLS off.
    let Some((scheme @ ("http" | "https"), _)) = origin.split_once("://") else { return false };
    let place = |url: &str| {
        let url = Url::parse(url).ok()?;
        Some((host_name(url.host_str()?)?, url.port_or_known_default()))
    };
    place(origin).zip(place(&format!("{scheme}://{host}"))).is_some_and(|(page, server)| {
        page == server || (page.1 == server.1 && is_loopback(&page.0) && is_loopback(&server.0))
    })
}

fn is_loopback(name: &str) -> bool {
    name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.to_canonical().is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_that_pass_depend_on_the_address_the_tokens_and_the_list() {
        let hosts = ["LOCALHOST.:1", "[::1]:1", "192.0.2.7:1", "listed.test:1", "other.test", "x@localhost"];
        for (is_public, has_tokens, listed, expected) in [
            (false, false, vec![], [true, true, false, false, false, false]),
            (false, true, vec!["Listed.test"], [true, true, false, true, false, false]),
            (true, false, vec![], [true, true, true, false, false, false]),
            (true, true, vec![], [true, true, true, true, true, false]),
            (true, true, vec!["listed.test"], [true, true, true, true, false, false]),
            (true, false, vec!["*"], [true, true, true, true, true, false]),
        ] {
            let allowed_hosts = listed.iter().map(ToString::to_string).collect();
            let sites =
                Sites::new(&ServerConfig { allowed_hosts, ..ServerConfig::default() }, is_public, has_tokens);
            assert_eq!(
                hosts.map(|host| sites.allows_host(host)),
                expected,
                "{is_public} {has_tokens} {listed:?}"
            );
        }
    }

    #[test]
    fn only_the_same_host_and_port_are_the_own_origin() {
        for (origin, host, is_own) in [
            ("http://localhost:4318", "127.0.0.1:4318", true),
            ("https://traces.test", "traces.test", true),
            ("https://traces.test", "traces.test:443", true),
            ("http://localhost:3000", "localhost:4318", false),
            ("http://localhost.other.test:4318", "localhost:4318", false),
            ("null", "localhost:4318", false),
        ] {
            assert_eq!(is_own_origin(origin, host), is_own, "{origin} at {host}");
        }
    }
}
