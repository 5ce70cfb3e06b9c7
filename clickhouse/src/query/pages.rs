//! The queries of the web UI.

use spanbook_analysis::{Settings, loose_records};
use spanbook_schema::query::{
    Answer,
    for_pages::{LooseRecordsOf, PageRequest},
    sql_dialect::Values,
    statements,
};

use super::{ClickHouseDialect, trace};
use crate::{Result, blocking, connection::Connection};

pub(super) async fn answer(
    connection: &Connection,
    settings: Settings,
    request: PageRequest,
) -> Result<Answer> {
    let PageRequest::LooseRecordsOf(wanted) = request else {
        return statements::pages::answer(connection, &request).await;
    };
    let records = match &wanted {
        LooseRecordsOf::Trace(id) => trace::records(connection, &[*id]).await?,
        LooseRecordsOf::Finding { service_name, rule, attribute } => {
            let kind = [service_name.as_deref(), Some(rule), attribute.as_deref()];
            let unit =
                statements::lists::select_finding::<ClickHouseDialect>(&mut Values::default(), "key", kind);
            trace::records_of_units(connection, &format!("key GLOBAL IN ({unit})")).await?
        }
    };
    blocking(move || Answer::for_page::<LooseRecordsOf>(loose_records(&wanted, &records, &settings))).await
}
