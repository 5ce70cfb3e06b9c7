//! What calls cost.

use serde::{Deserialize, Serialize};

use crate::Error;

/// A `[[price]]` entry, in US dollars per million tokens.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    /// A model's name, in which `*` stands for any text.
    pub model: String,
    pub input: f64,
    pub output: f64,
    pub cache_read: Option<f64>,
    pub cache_write: Option<f64>,
}

/// The built-in price list, with the user's entries ahead of it.
#[derive(Debug, Clone, Default)]
pub struct Prices {
    overrides: Vec<Price>,
}

impl Prices {
    pub fn new(overrides: Vec<Price>) -> Result<Self, Error> {
        Ok(Self { overrides })
    }

    /// Differs whenever a call could cost something else.
    pub fn fingerprint(&self) -> String {
        format!("{:?}", self.overrides)
    }
}
