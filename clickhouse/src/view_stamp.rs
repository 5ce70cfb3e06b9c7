//! Which spanbook made a view. Views hold no data, so they are replaced when their text changes.
//!
//! ClickHouse rewrites the text that it stores, so texts cannot be compared. Instead each view carries a
//! stamp, as the alias of its outer subquery. It cannot go into the view's comment, since the first
//! release refuses a database whose comments it does not know.

use std::cmp::Ordering;

use xxhash_rust::xxh3::xxh3_64;

#[derive(PartialEq, Eq)]
pub(crate) struct ViewStamp {
    /// spanbook's major, minor and patch version.
    version: Vec<u64>,
    /// One digest covers all views, since a view keeps the columns that those below it had when it was made.
    digest: String,
}

/// Who made a stored view, as this spanbook sees it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Maker {
    OlderVersion,
    ThisBuild,
    /// The same version, with other views.
    OtherBuild,
    NewerVersion,
}

impl ViewStamp {
    pub(crate) fn new(all_views: &str) -> Self {
        let version = env!("CARGO_PKG_VERSION").split(['.', '-', '+']).take(3).flat_map(str::parse).collect();
        Self { version, digest: format!("{:016x}", xxh3_64(all_views.as_bytes())) }
    }

    /// A query that gives the same rows as `query`, and carries this stamp.
    pub(crate) fn put_on(&self, query: &str) -> String {
        let version: Vec<String> = self.version.iter().map(u64::to_string).collect();
        format!("SELECT * FROM ({query}\n) AS `spanbook {} {}`", version.join("."), self.digest)
    }

    pub(crate) fn maker_of(&self, stored_query: &str) -> Maker {
        let Some(stored) = Self::read(stored_query) else { return Maker::OlderVersion };
        match stored.version.cmp(&self.version) {
            Ordering::Less => Maker::OlderVersion,
            Ordering::Equal if stored == *self => Maker::ThisBuild,
            Ordering::Equal => Maker::OtherBuild,
            Ordering::Greater => Maker::NewerVersion,
        }
    }

    fn read(stored_query: &str) -> Option<Self> {
        let stamp = stored_query.rsplit_once("`spanbook ")?.1.split_once('`')?.0;
        let (version, digest) = stamp.split_once(' ')?;
        let version = version.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        Some(Self { version, digest: digest.to_owned() })
    }
}
