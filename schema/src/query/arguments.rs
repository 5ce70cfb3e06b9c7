//! The arguments of the queries that take one value or none. Each query needs a type of its own for them.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::trace::TraceRef;
use crate::Error;

/// Asks for a trace's spans as OTLP/JSON.
#[derive(Debug, Clone, PartialEq)]
pub struct TraceAsOtlp(pub TraceRef);

impl FromStr for TraceAsOtlp {
    type Err = Error;

    fn from_str(id: &str) -> Result<Self, Error> {
        id.parse().map(Self)
    }
}

impl fmt::Display for TraceAsOtlp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct ConversationId(pub String);

impl FromStr for ConversationId {
    type Err = Error;

    fn from_str(id: &str) -> Result<Self, Error> {
        Ok(Self(id.to_owned()))
    }
}

impl fmt::Display for ConversationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ArrivalsAfter {
    pub after: Option<u64>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct AllFindings;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct CurrentStatus;
