//! Creating the tables and views that are missing, and replacing outdated views.
//!
//! A table that exists is checked, and changed only by a [migration](crate::migration). The exception is `units`,
//! which is a cache: when its columns differ from the declaration, a reading node has it dropped and made anew.

use std::sync::atomic::Ordering;

use serde::Deserialize;
use spanbook_schema::{
    Error,
    query::manual::{Origin, View},
};

use crate::{
    Result,
    connection::Connection,
    derived_layout, notes, sql,
    view_stamp::{Maker, ViewStamp},
    views,
};

pub(crate) const FORMAT_VERSION: u32 = 2;
/// The oldest format whose collectors can deliver to these tables. The comment of each table and view is `spanbook`
/// and this, since a collector refuses any other comment than the one it knows.
const DELIVERY_FORMAT: u32 = 1;

const TABLES: &str = include_str!("../sql/tables.sql");

/// A collector deletes what it has delivered, so an insert must be on disk when it returns, and one file
/// for each part keeps that cheap. Replaced parts then need not linger, which `forget` would wait for.
const TABLE_SETTINGS: &str = "fsync_after_insert = 1, fsync_part_directory = 1, \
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

/// Which views to make, beside the tables that are missing.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ViewsToMake {
    None,
    Missing,
    All,
}

/// A table or view as it should be.
struct Wanted {
    name: String,
    engine: &'static str,
    /// The columns that it must have, each as `name Type`. Those of `units` and of a view are not listed.
    columns: Vec<String>,
    /// What follows the name in its `CREATE` statement.
    definition: String,
}

#[derive(Deserialize)]
struct Found {
    name: String,
    engine: String,
    comment: String,
    columns: Vec<String>,
    /// A view's query.
    as_select: String,
    /// The engine with its arguments.
    engine_full: String,
}

impl Connection {
    /// Once this returns, every table and view exists and has the right shape, or `needs_rebuild` is set.
    pub(crate) async fn prepare(&self) -> Result<()> {
        // A cluster can gain replicas without any statement failing, so that is asked each time.
        if self.is_checked.load(Ordering::Relaxed) && !self.has_replicas().await? {
            return Ok(());
        }
        // Everything is checked before anything is made.
        let wanted = self.wanted(TABLE_SETTINGS);
        let found = self.check_servers(&wanted).await?;
        let replaces_views = self.are_views_outdated(found.iter().flatten());
        if self.are_units_outdated(&found) {
            // Today's views would not fit that table. Records can still be delivered.
            self.needs_rebuild.store(true, Ordering::Relaxed);
        } else if replaces_views || found.iter().any(|found| found.len() < wanted.len()) {
            self.create(&found, ViewsToMake::None).await?;
            // During a rebuild the derived views refuse to answer, and only a reading node ends that.
            if !notes::is_rebuild_unfinished(self).await? {
                let views = if replaces_views { ViewsToMake::All } else { ViewsToMake::Missing };
                self.create(&self.check_servers(&wanted).await?, views).await?;
            }
            // Another server with other settings may have made some of them first.
            self.check_servers(&wanted).await?;
        }
        self.was_checked.store(true, Ordering::Relaxed);
        self.is_checked.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Whether `units` was dropped, or has other derived columns than the declaration, on any server.
    pub(crate) async fn has_outdated_units(&self) -> Result<bool> {
        Ok(self.are_units_outdated(&self.check_servers(&self.wanted(TABLE_SETTINGS)).await?))
    }

    fn are_units_outdated(&self, found_on_servers: &[Vec<Found>]) -> bool {
        for found in found_on_servers {
            let table = |name: &str| found.iter().find(|table| table.name == name);
            for name in [self.stored_name("units"), "units".to_owned()] {
                let is_outdated = match table(&name) {
                    Some(units) => !derived_layout::matches(&units.columns),
                    // `notes` is made last, so without it the database is only new.
                    None => table("notes").is_some(),
                };
                if is_outdated {
                    return true;
                }
            }
        }
        false
    }

    /// Replaces `units` by an empty table with the declared columns. The derived views then refuse to answer,
    /// until [`Self::replace_views`] is called.
    pub(crate) async fn recreate_units(&self) -> Result<()> {
        let ((servers, on_cluster), stamp) = (self.servers(), ViewStamp::new(&views::STATEMENTS));
        for server in servers {
            for view in View::all().filter(|view| view.origin() == Origin::Analysis) {
                let (view, query) = (view.name, stamp.put_on(&views::refusal(view)));
                let replace =
                    format!("CREATE OR REPLACE VIEW {view} {on_cluster} AS ({query}) {}", comment());
                server.execute(&replace).await?;
            }
        }
        for server in servers {
            for table in ["units".to_owned(), self.stored_name("units")] {
                server.drop_table(&table, &on_cluster).await?;
            }
        }
        self.create(&self.check_servers(&self.wanted(TABLE_SETTINGS)).await?, ViewsToMake::None).await
    }

    pub(crate) async fn drop_table(&self, table: &str, on_cluster: &str) -> Result<()> {
        // Without SYNC the files would linger, and `forget` could not erase what is in them.
        let server = self.clone().with_settings(&[("max_table_size_to_drop", "0")]);
        server.execute(&format!("DROP TABLE IF EXISTS {table} {on_cluster} SYNC")).await
    }

    /// What follows the name in the statement that creates a table, or on a cluster one of its shards.
    pub(crate) async fn table_definition(&self, table: &str) -> Result<String> {
        let (wanted, name) = (self.wanted(&self.table_settings().await?), self.stored_name(table));
        Ok(wanted
            .into_iter()
            .filter(|it| it.name == name)
            .map(|it| format!("{} {}", it.definition, comment()))
            .collect())
    }

    /// Makes every view anew, whoever made the present ones.
    pub(crate) async fn replace_views(&self) -> Result<()> {
        self.create(&self.check_servers(&self.wanted(TABLE_SETTINGS)).await?, ViewsToMake::All).await
    }

    /// Returns what exists on each server.
    async fn check_servers(&self, wanted: &[Wanted]) -> Result<Vec<Vec<Found>>> {
        let mut all = Vec::new();
        for server in self.servers().0 {
            all.push(server.existing(wanted).await?);
        }
        let engines = all.iter().flatten().map(|found| found.engine.as_str());
        self.check_cluster(&engines.filter(|engine| engine.ends_with("MergeTree")).collect::<Vec<_>>())
            .await?;
        Ok(all)
    }

    /// Creates what was not `found` on each server.
    async fn create(&self, found: &[Vec<Found>], views: ViewsToMake) -> Result<()> {
        let (wanted, (servers, on_cluster)) = (self.wanted(&self.table_settings().await?), self.servers());
        for (server, _) in servers.iter().zip(found).filter(|(_, found)| found.is_empty()) {
            server.create_database(&on_cluster).await?;
        }
        // A view can only be made once every shard has its tables.
        for (kind, is_view) in [("TABLE", false), ("VIEW", true)] {
            for (server, found) in servers.iter().zip(found) {
                for Wanted { name, definition, .. } in
                    wanted.iter().filter(|it| (it.engine == "View") == is_view)
                {
                    let create = match found.iter().any(|found| found.name == *name) {
                        _ if is_view && views == ViewsToMake::None => continue,
                        false => format!("CREATE {kind} IF NOT EXISTS"),
                        true if is_view && views == ViewsToMake::All => "CREATE OR REPLACE VIEW".to_owned(),
                        true => continue,
                    };
                    let comment = comment();
                    server.execute(&format!("{create} {name} {on_cluster} {definition} {comment}")).await?;
                }
            }
        }
        Ok(())
    }

    /// The newest version's views stay. Among builds of one version, those of the last to start do.
    fn are_views_outdated<'f>(&self, found: impl Iterator<Item = &'f Found>) -> bool {
        let stamp = ViewStamp::new(&views::STATEMENTS);
        let views = found.filter(|found| found.engine == "View");
        let makers: Vec<Maker> = views.map(|view| stamp.maker_of(&view.as_select)).collect();
        if makers.contains(&Maker::NewerVersion) {
            return false;
        }
        let is_starting = !self.was_checked.load(Ordering::Relaxed);
        makers.contains(&Maker::OlderVersion) || (is_starting && makers.contains(&Maker::OtherBuild))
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

    async fn table_settings(&self) -> Result<String> {
        let known: Vec<String> =
            self.outside_the_database().fetch("SELECT name FROM merge_tree_settings").await?;
        let thrifty = THRIFTY_SETTINGS.iter().filter(|(name, _)| known.iter().any(|known| known == name));
        Ok(thrifty.fold(TABLE_SETTINGS.to_owned(), |all, (name, value)| format!("{all}, {name} = {value}")))
    }

    fn wanted(&self, settings: &str) -> Vec<Wanted> {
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
    async fn existing(&self, wanted: &[Wanted]) -> Result<Vec<Found>> {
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

    /// A user who was given a database need not be allowed to create one.
    async fn create_database(&self, on_cluster: &str) -> Result<()> {
        let (outside, database) = (self.outside_the_database(), &self.database);
        if on_cluster.is_empty() && outside.value::<u8>(&format!("EXISTS DATABASE `{database}`")).await? == 1
        {
            return Ok(());
        }
        outside.execute(&format!("CREATE DATABASE IF NOT EXISTS `{database}` {on_cluster}")).await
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

fn comment() -> String {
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
