//! The queries of the web UI.

use duckdb::Connection;
use serde::Deserialize;
use spanbook_analysis::loose_records;
use spanbook_schema::query::{
    Answer,
    for_pages::{LooseRecordsOf, PageRequest},
    sql_dialect::{SqlConnection, Values},
    statements,
};

use super::sql_dialect::{DuckDb, run};
use crate::{Core, raw, sandbox::Failure};

pub(super) fn answer(core: &Core, connection: &Connection, request: &PageRequest) -> Result<Answer, Failure> {
    #[derive(Deserialize)]
    struct Group {
        found: u64,
    }
    let PageRequest::LooseRecordsOf(wanted) = request else {
        return run(statements::pages::answer(&DuckDb(connection), request));
    };
    let seqs = match wanted {
        LooseRecordsOf::Trace(id) => core.derived.records_analysed_with(connection, [*id])?,
        LooseRecordsOf::Finding { service_name, rule, attribute } => {
            let (mut values, kind) =
                (Values::default(), [service_name.as_deref(), Some(rule), attribute.as_deref()]);
            let sql = statements::lists::select_finding(&mut values, "group_no", kind);
            let groups: Vec<Group> = run(DuckDb(connection).read_rows(&sql, values))?;
            core.derived.records_of_groups(connection, groups.iter().map(|group| group.found).collect())?
        }
    };
    Ok(Answer::for_page::<LooseRecordsOf>(loose_records(
        wanted,
        &raw::load(connection, &seqs)?,
        &core.settings,
    )))
}
