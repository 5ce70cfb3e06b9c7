//! The claims by which reading nodes divide the [slices](crate::slices) among them.
//!
//! Each node keeps a note that says which slices it holds, and renews it. From the notes of the live nodes, every node
//! works out the same division. It gives up the slices that are no longer its own, and takes those that nobody claims.

use std::{collections::BTreeMap, time::Duration};

use chrono::Utc;
use serde::{Deserialize, Serialize};
use spanbook_schema::Error;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use crate::{Result, audit_node, connection::Connection, notes, slices::Slices};

/// The note's key is this and the id of the node's store.
const KEY_PREFIX: &str = "claim ";
const RENEW_EVERY: Duration = Duration::from_secs(3);
/// A claim ends this long after it was last renewed, by ClickHouse's clock.
pub(crate) const CLAIM_TIME: Duration = Duration::from_secs(15);
/// How long the other nodes get to finish their rounds when one needs all slices.
const HAND_OVER_WAIT: Duration = Duration::from_secs(120);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Claim {
    url: String,
    /// When the process started, in Unix microseconds.
    started: i64,
    /// What the node analyses with. `None` if it only answers queries.
    rules: Option<String>,
    slices: Slices,
    /// It has work to do during which nobody may analyse.
    wants_all: bool,
}

/// The claims that have not ended, by the id of each node's store.
type LiveClaims = BTreeMap<String, Claim>;

/// What a node may do until it next looks at the claims.
#[derive(Clone)]
pub(crate) struct Held {
    pub(crate) slices: Slices,
    /// It rises whenever the node loses a slice, since another may then change what this one remembers.
    pub(crate) tenure: u64,
    /// Whether the node's rules are the ones that the database is analysed with.
    pub(crate) has_current_rules: bool,
    /// A mistake in the nodes' settings that the user should know of.
    pub(crate) warning: Option<Error>,
}

pub(crate) struct Claims {
    connection: Connection,
    store_id: String,
    keeps_audit_log: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    own: Claim,
    tenure: u64,
    /// When the claim ends at the earliest: by this machine's clock, and in microseconds by ClickHouse's.
    end: Option<(Instant, u64)>,
    /// It is off while rounds fail before they get to the claims, so that other nodes take over.
    renews: bool,
}

impl State {
    fn set_slices(&mut self, slices: Slices) {
        self.tenure += u64::from(self.own.slices.without(slices) != Slices::NONE);
        self.own.slices = slices;
    }

    fn drop_slices_if_ended(&mut self) {
        if self.end.is_none_or(|(end, _)| end <= Instant::now()) {
            self.set_slices(Slices::NONE);
        }
    }
}

impl Claims {
    pub(crate) fn new(
        connection: Connection,
        store_id: String,
        url: String,
        rules: Option<String>,
        keeps_audit_log: bool,
    ) -> Self {
        let own = Claim { url, started: Utc::now().timestamp_micros(), rules, ..Claim::default() };
        Self { connection, store_id, keeps_audit_log, state: Mutex::new(State { own, ..State::default() }) }
    }

    /// Runs beside the analysis, so that a long round does not lose its slices. A failure here shows in the next round.
    pub(crate) async fn keep_renewing(&self) {
        loop {
            sleep(RENEW_EVERY).await;
            let mut state = self.state.lock().await;
            if state.renews && self.read_others(&mut state).await.is_ok() {
                drop(self.write(&mut state).await);
            }
        }
    }

    /// Lets the claim end, unless [`Self::adjust`] is called before that.
    pub(crate) async fn stop_renewing(&self) {
        self.state.lock().await.renews = false;
    }

    /// Takes one step towards this node's part of the slices. No insert of the node may be under way.
    pub(crate) async fn adjust(&self, wants_all: bool) -> Result<Held> {
        let mut state = self.state.lock().await;
        let (mut claims, other_audit_node) = self.read_others(&mut state).await?;
        let (before, taken) = (state.own.clone(), all_slices(&claims));
        (state.own.wants_all, state.renews) = (wants_all, true);
        claims.insert(self.store_id.clone(), state.own.clone());
        let free_or_own = fair_part(&claims, &self.store_id).without(taken.without(before.slices));
        state.set_slices(free_or_own);
        if state.own != before || state.end.is_none_or(|(end, _)| end <= Instant::now()) {
            let gained = free_or_own.without(before.slices);
            // Until the second look, the node holds only what it had, also if this fails or is dropped.
            state.own.slices = free_or_own.without(gained);
            self.write_claiming(&mut state, gained).await?;
            if gained != Slices::NONE {
                // If two nodes take a slice at the same moment, at least one of them sees the other now.
                let contested = all_slices(&self.read_others(&mut state).await?.0);
                state.own.slices = state.own.slices.with(gained.without(contested));
                state.drop_slices_if_ended();
            }
        }
        let newest = newest_analyser(&claims);
        let has_current_rules = newest.is_some_and(|newest| newest.rules == state.own.rules);
        let warning = match (other_audit_node, newest) {
            (Some(url), _) if self.keeps_audit_log => Some(two_audit_nodes(&url)),
            (_, None) => Some(
                Error::unavailable("no node analyses this database")
                    .with_hint("start one whose query.analysis_threads is not 0"),
            ),
            (_, Some(newest)) if state.own.rules.is_some() && !has_current_rules => Some(
                Error::unavailable(format!(
                    "{} started later with other rules, so this node does not analyse",
                    newest.url
                ))
                .with_hint("give every node the same version, prices, dialects and conventions"),
            ),
            (None, _) if !self.keeps_audit_log => Some(
                Error::unavailable(
                    "no running node keeps the audit log, sends the alerts or applies max_age",
                )
                .with_hint("start the audit node; its query.url must be the same as query.audit_node"),
            ),
            _ => None,
        };
        Ok(Held { slices: state.own.slices, tenure: state.tenure, has_current_rules, warning })
    }

    /// Waits until the other nodes have given up every slice. They get them back after the next [`Self::adjust`].
    pub(crate) async fn take_all(&self) -> Result<Held> {
        let deadline = Instant::now() + HAND_OVER_WAIT;
        loop {
            let held = self.adjust(true).await?;
            if held.slices == Slices::ALL {
                return Ok(held);
            }
            if Instant::now() > deadline {
                let error = Error::unavailable("another reading node does not pause its analysis");
                return Err(error.with_hint(
                    "try again once its forget or migration is done; one of version 0.1 must be stopped",
                ));
            }
            sleep(Duration::from_millis(200)).await;
        }
    }

    /// When the hold on these slices ends, in microseconds by ClickHouse's clock. It fails if one was lost.
    pub(crate) async fn end_of(&self, held: &Held) -> Result<u64> {
        let mut state = self.state.lock().await;
        state.drop_slices_if_ended();
        match state.end {
            Some((_, end)) if state.tenure == held.tenure => Ok(end),
            _ => Err(Error::unavailable(
                "this node could not renew its claim in time, so others may have its slices",
            )),
        }
    }

    /// Ends the claim, so that the other nodes need not wait for that. No insert of the node may be under way.
    pub(crate) async fn give_up(&self) -> Result<()> {
        let mut state = self.state.lock().await;
        self.read_others(&mut state).await?;
        (state.end, state.renews) = (None, false);
        state.own = Claim { rules: None, slices: Slices::NONE, wants_all: false, ..state.own.clone() };
        self.set_notes(&state.own, false).await
    }

    /// Also returns the URL of another node that keeps an audit log.
    async fn read_others(&self, state: &mut State) -> Result<(LiveClaims, Option<String>)> {
        let (mut claims, mut audit_nodes) = (LiveClaims::new(), Vec::new());
        for (key, value) in
            notes::recent(&self.connection, &[KEY_PREFIX, audit_node::KEY_PREFIX], CLAIM_TIME).await?
        {
            if let Some(id) = key.strip_prefix(KEY_PREFIX) {
                let unreadable = |_| Claim { slices: Slices::ALL, ..Claim::default() };
                claims.insert(id.to_owned(), serde_json::from_str(&value).unwrap_or_else(unreadable));
            } else if let Some(id) =
                key.strip_prefix(audit_node::KEY_PREFIX).filter(|id| *id != self.store_id)
            {
                audit_nodes.push((id.to_owned(), value));
            }
        }
        state.drop_slices_if_ended();
        if let Some(twin) = claims.remove(&self.store_id).filter(|claim| claim.started > state.own.started) {
            state.set_slices(Slices::NONE);
            let error = Error::unavailable(format!("{} has the same store id as this node", twin.url));
            return Err(error.with_hint("start each node with a new data folder, and not with a copy of one"));
        }
        // A reading node of the first release makes no claim, and analyses everything.
        for (id, _) in &audit_nodes {
            claims.entry(id.clone()).or_insert(Claim { slices: Slices::ALL, ..Claim::default() });
        }
        Ok((claims, audit_nodes.pop().map(|(_, url)| url)))
    }

    async fn write(&self, state: &mut State) -> Result<()> {
        self.write_claiming(state, Slices::NONE).await
    }

    /// Renews the claim, for the slices that the node holds and for `wanted`.
    async fn write_claiming(&self, state: &mut State, wanted: Slices) -> Result<()> {
        let (asked, now) = (Instant::now(), self.connection.now_micros().await?);
        let claim = Claim { slices: state.own.slices.with(wanted), ..state.own.clone() };
        self.set_notes(&claim, self.keeps_audit_log).await?;
        // The old claim must have lasted until the new one could be seen.
        state.drop_slices_if_ended();
        state.end = Some((asked + CLAIM_TIME, now + CLAIM_TIME.as_micros() as u64));
        Ok(())
    }

    async fn set_notes(&self, claim: &Claim, names_audit_node: bool) -> Result<()> {
        let mut notes =
            vec![(format!("{KEY_PREFIX}{}", self.store_id), serde_json::json!(claim).to_string())];
        notes.extend(
            names_audit_node
                .then(|| (format!("{}{}", audit_node::KEY_PREFIX, self.store_id), claim.url.clone())),
        );
        notes::set_all(&self.connection, &notes).await
    }
}

fn two_audit_nodes(url: &str) -> Error {
    Error::unavailable(format!("{url} keeps an audit log for this database too"))
        .with_hint("name one of them in query.audit_node on every node")
}

fn all_slices(claims: &LiveClaims) -> Slices {
    claims.values().map(|claim| claim.slices).fold(Slices::NONE, Slices::with)
}

/// Its rules apply, so that new prices take effect when the first node has restarted with them.
fn newest_analyser(claims: &LiveClaims) -> Option<&Claim> {
    claims.values().filter(|claim| claim.rules.is_some()).max_by_key(|claim| claim.started)
}

/// The slices that the node with this store id should hold.
fn fair_part(claims: &LiveClaims, store_id: &str) -> Slices {
    // One that has all slices already is not interrupted.
    let wanting_all = claims.iter().filter(|(_, claim)| claim.wants_all);
    if let Some((id, _)) = wanting_all.min_by_key(|(_, claim)| claim.slices != Slices::ALL) {
        return if id == store_id { Slices::ALL } else { Slices::NONE };
    }
    let Some(newest) = newest_analyser(claims) else { return Slices::NONE };
    let analysers: Vec<&String> =
        claims.iter().filter(|(_, claim)| claim.rules == newest.rules).map(|(id, _)| id).collect();
    let place = analysers.iter().position(|id| *id == store_id);
    place.map_or(Slices::NONE, |place| Slices::dealt_to(place, analysers.len()))
}
