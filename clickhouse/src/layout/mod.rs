//! Creating the tables and views that are missing, and replacing outdated views.
//!
//! A table that exists is checked, and changed only by a [migration](crate::migration). The exception is `units`,
//! which is a cache: when its columns differ from the declaration, a reading node has it dropped and made anew.

mod shape;

use std::sync::atomic::Ordering;

use spanbook_schema::query::manual::{Origin, View};

pub(crate) use self::shape::FORMAT_VERSION;
use self::shape::{Found, TABLE_SETTINGS, Wanted, comment};
use crate::{
    Result,
    connection::Connection,
    derived_layout, notes,
    view_stamp::{Maker, ViewStamp},
    views,
};

/// Which views to make, beside the tables that are missing.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ViewsToMake {
    None,
    Missing,
    All,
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
