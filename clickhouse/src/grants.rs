//! Checks the grants that docs/scaling.md lists, for `spanbook doctor`. A test trace would use only some of
//! them.

use spanbook_exporters::probe::{Check, CheckOutcome};

use crate::{Result, connection::Connection};

const CHECK_NAME: &str = "grants";
/// The privileges within `ALL` that spanbook uses. ClickHouse cannot check `ALL` as a whole for one database.
const DATABASE_PRIVILEGES: &str = "SELECT, INSERT, CREATE TABLE, CREATE VIEW, DROP VIEW, ALTER DELETE";

/// A grant as the manual gives it and as it is checked. Both texts are what follows the word `GRANT`.
struct Grant {
    documented: String,
    checked: String,
}

impl Connection {
    /// A missing grant only warns, since a collector needs few of them once the tables exist.
    pub(crate) async fn check_grants(&self) -> Check {
        match self.missing_grants().await {
            Ok((_, missing)) if missing.is_empty() => {
                Check::new(CHECK_NAME, CheckOutcome::Passed, "the user has all that spanbook needs")
            }
            Ok((user, missing)) => {
                let statements: Vec<String> =
                    missing.iter().map(|grant| format!("GRANT {grant} TO {user};")).collect();
                Check::new(
                    CHECK_NAME,
                    CheckOutcome::Warning,
                    format!("{user} lacks {}", missing.join(", and ")),
                )
                .with_fix(format!("as an administrator of ClickHouse, run: {}", statements.join(" ")))
            }
            Err(error) => Check::new(
                CHECK_NAME,
                CheckOutcome::Skipped,
                format!("the grants cannot be checked: {}", error.message),
            ),
        }
    }

    /// The user's name, and the grants that it lacks on any server.
    async fn missing_grants(&self) -> Result<(String, Vec<String>)> {
        let user = self.outside_the_database().value("SELECT currentUser()").await?;
        let mut missing = Vec::new();
        for Grant { documented, checked } in self.needed_grants() {
            for server in self.servers().0 {
                if server.outside_the_database().value::<u8>(&format!("CHECK GRANT {checked}")).await? == 0 {
                    missing.push(documented);
                    break;
                }
            }
        }
        Ok((user, missing))
    }

    fn needed_grants(&self) -> Vec<Grant> {
        let mut others = vec![
            "SELECT ON system.parts",
            "SELECT ON system.merge_tree_settings",
            "TABLE ENGINE ON ReplacingMergeTree",
        ];
        if self.cluster.is_some() {
            others.push("REMOTE ON *.*");
            if self.nodes.is_empty() {
                others.push("CLUSTER ON *.*");
            }
        }
        let database = &self.database;
        let on_database = Grant {
            documented: format!("ALL ON {database}.*"),
            checked: format!("{DATABASE_PRIVILEGES} ON `{database}`.*"),
        };
        let others =
            others.into_iter().map(|grant| Grant { documented: grant.into(), checked: grant.into() });
        [on_database].into_iter().chain(others).collect()
    }
}
