//! What pages read from a request.

use std::{convert::Infallible, str::FromStr};

use axum::{
    extract::{FromRequestParts, Path, Query},
    http::request::Parts,
};
use spanbook_schema::{Error, query::filters::GivenFilters, time::Timestamp};

use crate::{format, links, page::Failure};

/// The query string. An empty parameter, as forms send, is unset.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Parameters(pub(crate) Vec<(String, String)>);

impl<S: Sync> FromRequestParts<S> for Parameters {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let Query(mut pairs) = Query::<Vec<(String, String)>>::try_from_uri(&parts.uri).unwrap_or_default();
        pairs.retain(|(_, value)| !value.is_empty());
        Ok(Self(pairs))
    }
}

impl Parameters {
    pub(crate) fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.all(name).last()
    }

    pub(crate) fn owned(&self, name: &str) -> Option<String> {
        self.get(name).map(str::to_owned)
    }

    pub(crate) fn parsed<T: FromStr>(&self, name: &str) -> Result<Option<T>, Error> {
        let invalid = |value| Error::bad_request(format!("{value:?} is not a valid {name}"));
        self.get(name).map(|value| value.parse().map_err(|_| invalid(value))).transpose()
    }

    #[must_use]
    pub(crate) fn without(&self, name: &str) -> Self {
        Self(self.0.iter().filter(|(key, _)| key != name).cloned().collect())
    }

    #[must_use]
    pub(crate) fn with(&self, name: &str, value: impl ToString) -> Self {
        let mut changed = self.without(name);
        changed.0.push((name.to_owned(), value.to_string()));
        changed.0.retain(|(_, value)| !value.is_empty());
        changed
    }

    #[must_use]
    pub(crate) fn only(&self, names: &[&str]) -> Self {
        Self(self.0.iter().filter(|(key, _)| names.contains(&key.as_str())).cloned().collect())
    }

    /// Adds one more value of a parameter that can be repeated.
    #[must_use]
    pub(crate) fn and(&self, name: &str, value: impl ToString) -> Self {
        Self(self.0.iter().cloned().chain([(name.to_owned(), value.to_string())]).collect())
    }

    /// Both ends are included.
    #[must_use]
    pub(crate) fn between(&self, start: Timestamp, end: Timestamp) -> Self {
        self.with("start_time", format::instant(start)).with("end_time", format::instant(end))
    }

    /// The same without spaces around the values, or `None` if no value has any.
    pub(crate) fn trimmed(&self) -> Option<Self> {
        let pairs = self.0.iter().map(|(name, value)| (name.clone(), value.trim().to_owned()));
        Some(Self(pairs.filter(|(_, value)| !value.is_empty()).collect())).filter(|trimmed| trimmed != self)
    }

    /// How many rows of a list come before its page.
    pub(crate) fn offset(&self) -> Result<usize, Error> {
        Ok(self.parsed::<u32>("offset")?.unwrap_or(0) as usize)
    }

    /// Reads every parameter as a search filter.
    pub(crate) fn to_filters(&self) -> Result<GivenFilters, Error> {
        let mut filters = GivenFilters::default();
        self.0.iter().try_for_each(|(name, value)| filters.add(name, value))?;
        Ok(filters)
    }

    /// A link to `path` with these parameters.
    pub(crate) fn at(&self, path: &str) -> String {
        links::with(path, self.0.iter().map(|(name, value)| (name.as_str(), value.as_str())))
    }
}

/// The id of a conversation, a run, a problem or a decision, as [`links`] writes it.
pub(crate) struct Id(pub(crate) String);

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let in_path = Path::<String>::from_request_parts(parts, state).await;
        let Path(in_path) = in_path.map_err(|rejection| Error::bad_request(rejection.body_text()))?;
        let Ok(parameters) = Parameters::from_request_parts(parts, state).await;
        Ok(Self(parameters.owned("id").unwrap_or(in_path)))
    }
}

/// `next` if it is a path of this server, and else the first page. Browsers read `//host` and `/\host` as another
/// site, and skip tabs and newlines while they do.
pub(crate) fn own_path(next: &str) -> &str {
    let is_own = next.starts_with('/') && !next[1..].starts_with(['/', '\\']);
    if is_own && next.bytes().all(|byte| byte.is_ascii_graphic()) { next } else { "/" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_form_never_leads_to_another_site() {
        assert_eq!(own_path("/traces?status=error"), "/traces?status=error");
        for next in
            ["", "//example.com", "/\\example.com", "/\t/example.com", "https://example.com", "/a\r\nb: c"]
        {
            assert_eq!(own_path(next), "/", "{next:?}");
        }
    }
}
