//! Which model calls count as unpriced, in Rust and in SQL.

use std::ops::{BitAnd, Not};

/// A call without a cost is unpriced, unless it failed before it used a token: that one has no cost to miss.
///
/// The rule takes booleans or SQL conditions, so that a trace's totals and the overview cannot disagree.
pub(crate) fn is_unpriced<T: BitAnd<Output = T> + Not<Output = T>>(
    has_cost: T,
    is_error: T,
    used_tokens: T,
) -> T {
    !has_cost & !(is_error & !used_tokens)
}

/// The rule as a condition on a row of `llm_calls`, whose table has the alias `calls`.
pub(crate) fn sql_condition(calls: &str) -> String {
    let condition = is_unpriced(
        SqlCondition(format!("{calls}.cost_usd IS NOT NULL")),
        SqlCondition(format!("{calls}.is_error")),
        SqlCondition(format!(
            "coalesce({calls}.input_tokens, 0) > 0 OR coalesce({calls}.output_tokens, 0) > 0"
        )),
    );
    condition.0
}

struct SqlCondition(String);

impl BitAnd for SqlCondition {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(format!("({}) AND ({})", self.0, other.0))
    }
}

impl Not for SqlCondition {
    type Output = Self;

    fn not(self) -> Self {
        Self(format!("NOT ({})", self.0))
    }
}
