//! Who is writing, and in which roles they may.

use spanbook_schema::{Error, ErrorCode};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Planner,
    Executor,
    Verifier,
    Platform,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Planner, Self::Executor, Self::Verifier, Self::Platform];

    /// The scope of a token that grants the role.
    pub fn scope(self) -> &'static str {
        match self {
            Self::Planner => "audit:planner",
            Self::Executor => "audit:executor",
            Self::Verifier => "audit:verifier",
            Self::Platform => "audit:platform",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Writer {
    name: Option<String>,
    roles: Vec<Role>,
}

impl Writer {
    /// A writer with every role: anyone who can open the data folder, or reach a server that has no tokens.
    pub fn unrestricted() -> Self {
        Self { name: None, roles: Role::ALL.to_vec() }
    }

    pub fn token(name: impl Into<String>, roles: impl IntoIterator<Item = Role>) -> Self {
        Self { name: Some(name.into()), roles: roles.into_iter().collect() }
    }

    /// The token's name, which is recorded as `written_by`.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub(super) fn require(&self, role: Role, what: &str) -> Result<(), Error> {
        if self.roles.contains(&role) {
            return Ok(());
        }
        let message = format!(
            "the token {:?} may not write {what}, which takes the scope {}",
            self.name().unwrap_or_default(),
            role.scope()
        );
        Err(Error::new(ErrorCode::Forbidden, message).with_hint("use the token of that role"))
    }
}
