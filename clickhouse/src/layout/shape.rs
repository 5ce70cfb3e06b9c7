//! What the tables and views should be, and checking those that exist against that.

use serde::Deserialize;
use spanbook_schema::Error;

use crate::{Result, connection::Connection, derived_layout, sql, view_stamp::ViewStamp, views};

pub(crate) const FORMAT_VERSION: u32 = 2;
/// The oldest format whose collectors can deliver to these tables. The comment of each table and view is `spanbook`
/// and this, since a collector refuses any other comment than the one it knows.
const DELIVERY_FORMAT: u32 = 1;

const TABLES: &str = include_str!("../../sql/tables.sql");

/// A collector deletes what it has delivered, so an insert must be on disk when it returns, and one file
/// for each part keeps that cheap. Replaced parts then need not linger, which `forget` would wait for.
pub(super) const TABLE_SETTINGS: &str = "fsync_after_insert = 1, fsync_part_directory = 1, \
    min_rows_to_fsync_after_merge = 1, min_bytes_for_wide_part = 134217728, old_parts_lifetime = 2, \
    cleanup_delay_period = 2, max_cleanup_delay_period = 5, cleanup_delay_period_random_add = 1";

/// The partition of a record. Times before 2020 or far ahead share one, or a wrong clock could make any number.
const DAY: &str = "if(time BETWEEN 1577836800000000000 AND arrival + 86400000000000, \
    toYYYYMMDD(toDateTime(intDiv(time, 1000000000), 'UTC')), 0)";

/// These only save work, so a server that is too old to know one does without it.
const THRIFTY_SETTINGS: [(&str, &str); 2] = [("auto_statistics_types", "''"), ("merge_selector_base", "10")];

/// Equal rows must meet on one shard, to replace each other.
fn sharding_key(table: &str) -> &'static str {
    match table {
        "raw_spans" => "cityHash64(trace_id)",
        "raw_logs" => "coalesce(cityHash64(trace_id), digest)",
        "raw_points" => "digest",
        "inbox" => "cityHash64(id)",
        _ => "cityHash64(key)",
    }
}

/// A table or view as it should be.
pub(super) struct Wanted {
    pub(super) name: String,
    pub(super) engine: &'static str,
    /// The columns that it must have, each as `name Type`. Those of `units` and of a view are not listed.
    columns: Vec<String>,
    /// What follows the name in its `CREATE` statement.
    pub(super) definition: String,
}

#[derive(Deserialize)]
pub(super) struct Found {
    pub(super) name: String,
    pub(super) engine: String,
    comment: String,
    pub(super) columns: Vec<String>,
    /// A view's query.
    pub(super) as_select: String,
    /// The engine with its arguments.
    engine_full: String,
}

impl Connection {
    /// What follows the name in the statement that creates a table, or on a cluster one of its shards.
    pub(crate) async fn table_definition(&self, table: &str) -> Result<String> {
        let (wanted, name) = (self.wanted(&self.table_settings().await?), self.stored_name(table));
        Ok(wanted
            .into_iter()
            .filter(|it| it.name == name)
            .map(|it| format!("{} {}", it.definition, comment()))
            .collect())
    }

    /// The rows of `system.parts` for these tables, to follow a `FROM` and precede an `AND`.
    pub(crate) fn parts(&self) -> String {
        let of_cluster = |cluster| format!("clusterAllReplicas({}, system.parts)", sql::text(cluster));
        let parts = self.cluster.as_deref().map_or("system.parts".to_owned(), of_cluster);
        let tables = sql::texts(statements(TABLES).map(|(name, _)| self.stored_name(name)));
        format!("{parts} WHERE database = {} AND has({tables}, table)", sql::text(&self.database))
    }

    /// On a cluster, the plain name is that of the Distributed table.
    pub(crate) fn stored_name(&self, table: &str) -> String {
        if self.cluster.is_some() { format!("{table}_shard") } else { table.to_owned() }
    }

    pub(super) async fn table_settings(&self) -> Result<String> {
        let known: Vec<String> =
            self.outside_the_database().fetch("SELECT name FROM merge_tree_settings").await?;
        let thrifty = THRIFTY_SETTINGS.iter().filter(|(name, _)| known.iter().any(|known| known == name));
        Ok(thrifty.fold(TABLE_SETTINGS.to_owned(), |all, (name, value)| format!("{all}, {name} = {value}")))
    }

    pub(super) fn wanted(&self, settings: &str) -> Vec<Wanted> {
        let mut wanted = Vec::new();
        for (name, definition) in statements(TABLES) {
            let (stored, columns) =
                (self.stored_name(name), if name == "units" { Vec::new() } else { columns(definition) });
            let definition =
                definition.replace("{derived columns}", &derived_layout::definitions()).replace("{day}", DAY);
            wanted.push(Wanted {
                name: stored.clone(),
                engine: "ReplacingMergeTree",
                columns: columns.clone(),
                definition: format!("{definition}, {settings}"),
            });
            if let Some(cluster) = &self.cluster {
                let [cluster, database] = [cluster, &self.database].map(|name| sql::text(name));
                let engine = format!("Distributed({cluster}, {database}, {stored}, {})", sharding_key(name));
                let definition = format!("AS {stored} ENGINE = {engine}");
                wanted.push(Wanted { name: name.to_owned(), engine: "Distributed", columns, definition });
            }
        }
        let stamp = ViewStamp::new(&views::STATEMENTS);
        wanted.extend(statements(&views::STATEMENTS).map(|(name, definition)| Wanted {
            name: name.to_owned(),
            engine: "View",
            columns: Vec::new(),
            // In brackets, or the comment would be read as an alias.
            definition: format!("AS ({})", stamp.put_on(definition.trim_start_matches("AS"))),
        }));
        wanted
    }

    /// Those of `wanted` that exist. One of the wrong shape is an error.
    pub(super) async fn existing(&self, wanted: &[Wanted]) -> Result<Vec<Found>> {
        let database = sql::text(&self.database);
        // One that is being made may have no columns yet, and then counts as missing.
        let found = format!(
            "SELECT name, engine, comment, columns, as_select, engine_full FROM system.tables
             JOIN (
                SELECT table AS owner, groupArray(concat(name, ' ', type)) AS columns
                FROM system.columns WHERE database = {database} GROUP BY table
             ) AS described ON name = owner
             WHERE database = {database}"
        );
        let mut existing = Vec::new();
        for found in self.outside_the_database().rows::<Found>(&found).await? {
            if let Some(wanted) = wanted.iter().find(|wanted| wanted.name == found.name) {
                found
                    .check(wanted, self.cluster.as_deref())
                    .map_err(|(problem, hint)| self.wrong_shape(&found, &problem, hint))?;
                existing.push(found);
            }
        }
        Ok(existing)
    }

    fn wrong_shape(&self, found: &Found, problem: &str, hint: &str) -> Error {
        let table = format!("{}.{}", self.database, found.name);
        self.unavailable(&format!(
            "has a table of the wrong shape, which is left as it is: {table} {problem}"
        ))
        .with_hint(hint)
    }
}

impl Found {
    /// The error is what is wrong, and the way out.
    fn check(&self, wanted: &Wanted, cluster: Option<&str>) -> Result<(), (String, &'static str)> {
        const MOVE: &str = "give spanbook a database of its own, or rename that table";
        match self.comment.strip_prefix("spanbook ").and_then(|version| version.parse::<u32>().ok()) {
            None => return Err(("was not made by spanbook".to_owned(), MOVE)),
            Some(DELIVERY_FORMAT) => {}
            Some(other) => {
                return Err((format!("has format {other}, not {DELIVERY_FORMAT}"), "upgrade spanbook"));
            }
        }
        // Replicated databases and ClickHouse Cloud put a word in front of the engine's name.
        if !self.engine.ends_with(wanted.engine) {
            let problem = format!("has the engine {}, not {}", self.engine, wanted.engine);
            return Err((problem, "give every server the same `cluster`, or none of them one"));
        }
        // The cluster that is checked for replicas must be the one that the table uses.
        if let (Some(cluster), Some(arguments)) = (cluster, self.engine_full.strip_prefix("Distributed('"))
            && !arguments.starts_with(&format!("{cluster}'"))
        {
            let problem = format!("is on another cluster than {cluster}");
            return Err((problem, "give every server the `cluster` that the tables were made with"));
        }
        match wanted.columns.iter().find(|column| !self.columns.contains(column)) {
            Some(column) => Err((format!("lacks the column {column}"), "restore the column")),
            None => Ok(()),
        }
    }
}

pub(super) fn comment() -> String {
    format!("COMMENT 'spanbook {DELIVERY_FORMAT}'")
}

/// The name and the rest of each `CREATE` statement in a file.
fn statements(file: &str) -> impl Iterator<Item = (&str, &str)> {
    file.split("\nCREATE ").skip(1).filter_map(|statement| {
        let (_kind, rest) = statement.split_once(";\n")?.0.split_once(' ')?;
        rest.split_once(' ')
    })
}

/// The columns that a table's definition spells out, each as `name Type`.
fn columns(definition: &str) -> Vec<String> {
    let lines = definition.lines().filter_map(|line| line.strip_prefix("    "));
    let column = |line: &str| {
        let end = [" DEFAULT", " CODEC"].iter().find_map(|word| line.find(word)).unwrap_or(line.len());
        line[..end].trim_end_matches(',').replace('`', "")
    };
    lines.filter(|line| !line.starts_with("INDEX") && !line.starts_with('{')).map(column).collect()
}
