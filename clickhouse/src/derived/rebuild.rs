//! Analysing every record again, when the rules, the settings or the columns have changed.
//!
//! After new rules or settings the old rows are served until they are replaced. After a change of the declared
//! columns there are no rows to serve, so queries wait until every record is analysed again. One node lists the
//! records, and all of them analyse.

use std::sync::atomic::Ordering;

use spanbook_analysis::Settings;
use spanbook_otlp::Signal;

use super::{Analyser, ROUND_RECORDS, within_a_round};
use crate::{
    Result,
    claims::Held,
    derived_layout::DECLARATION_DIGEST,
    inbox::{self, Reason},
    notes, raw,
};

/// Nodes that have the same fingerprint make the same rows of the same records.
pub(crate) fn fingerprint(settings: &Settings) -> String {
    format!("{} {}", settings.fingerprint(), *DECLARATION_DIGEST)
}

/// A step of a rebuild, during which no node may analyse.
enum Step {
    RecreateUnits,
    ShowNewUnits,
    AdoptRules {
        had_other_rules: bool,
    },
    /// New rules can move a record to another unit, which leaves the rows of the old one behind.
    DeleteRowsBefore(u64),
}

impl Analyser {
    /// Takes the step of a rebuild that is due. Returns whether there was one.
    pub(super) async fn follow_rules(&mut self, held: &Held) -> Result<bool> {
        if self.due_step().await?.is_none() || !held.has_current_rules {
            return Ok(false);
        }
        let held = self.pause_all_nodes().await?;
        // Another node may have taken the step meanwhile.
        let Some(step) = self.due_step().await?.filter(|_| held.has_current_rules) else { return Ok(true) };
        let (connection, rules) = (&self.connection, fingerprint(&self.settings));
        match step {
            Step::RecreateUnits => {
                tracing::warn!("the tables were made by another version, so every record is analysed again");
                // If this is cut short, the note makes the next node do all of it again.
                notes::set(connection, notes::REBUILD, notes::REBUILD_BEGUN).await?;
                connection.migrate().await?;
                // The records are listed first, so that any node sees open entries before it sees no rows.
                self.list_all(Reason::Change, &held).await?;
                connection.recreate_units().await?;
                notes::set(connection, notes::RULES, &rules).await?;
                notes::set(connection, notes::REBUILD, notes::REBUILD_LISTED).await?;
            }
            Step::ShowNewUnits => {
                connection.replace_views().await?;
                notes::set(connection, notes::REBUILD, notes::REBUILD_FINISHED).await?;
            }
            Step::AdoptRules { had_other_rules } => {
                if had_other_rules {
                    let next_version: u64 = connection.value("SELECT max(version) + 1 FROM units").await?;
                    self.list_all(Reason::Rebuild, &held).await?;
                    notes::set(connection, notes::RULES_SINCE, &next_version.to_string()).await?;
                }
                notes::set(connection, notes::RULES, &rules).await?;
            }
            Step::DeleteRowsBefore(version) => {
                connection.delete("units", &format!("version < {version}")).await?;
                notes::set(connection, notes::RULES_SINCE, "").await?;
            }
        }
        Ok(true)
    }

    /// Also tells this node's queries whether they must wait for a new table `units`.
    async fn due_step(&self) -> Result<Option<Step>> {
        let connection = &self.connection;
        let [stage, rules, since] =
            notes::get(connection, [notes::REBUILD, notes::RULES, notes::RULES_SINCE]).await?;
        let must_recreate = stage.value == notes::REBUILD_BEGUN
            || (connection.needs_rebuild.load(Ordering::Relaxed) && connection.has_outdated_units().await?);
        let is_filling = stage.value == notes::REBUILD_LISTED;
        connection.needs_rebuild.store(must_recreate || is_filling, Ordering::Relaxed);
        let is_analysed = async |reason, through| {
            Ok::<_, spanbook_schema::Error>(inbox::backlog(connection, reason, through).await?.records == 0)
        };
        Ok(if must_recreate {
            Some(Step::RecreateUnits)
        } else if rules.value != fingerprint(&self.settings) {
            Some(Step::AdoptRules { had_other_rules: !rules.value.is_empty() })
        } else if is_filling && is_analysed(Reason::Change, stage.written_micros).await? {
            Some(Step::ShowNewUnits)
        } else if let Ok(version) = since.value.parse()
            && is_analysed(Reason::Rebuild, u64::MAX).await?
        {
            Some(Step::DeleteRowsBefore(version))
        } else {
            None
        })
    }

    async fn list_all(&self, reason: Reason, held: &Held) -> Result<()> {
        for signal in Signal::ALL {
            let mut after = None;
            loop {
                self.claims.end_of(held).await?;
                let mut records =
                    raw::list_after(&self.connection, signal, after, "true", ROUND_RECORDS as usize).await?;
                records
                    .truncate(within_a_round(records.iter().map(|record| (1, u64::from(record.bytes))), 1));
                let Some(last) = records.last() else { break };
                after = Some(last.key);
                inbox::add(&self.connection, &records, reason).await?;
            }
        }
        Ok(())
    }
}
