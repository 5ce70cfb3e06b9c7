//! Ids and texts that are only ever compared, and so are kept as hashes.

use xxhash_rust::xxh3::xxh3_64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct IdHash(pub u64);

impl From<&str> for IdHash {
    fn from(id: &str) -> Self {
        Self(xxh3_64(id.as_bytes()))
    }
}
