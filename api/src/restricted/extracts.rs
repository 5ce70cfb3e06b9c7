//! The server's [extracts](spanbook_schema::extract): one for each list of services that some token has.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use spanbook_schema::{Error, ErrorCode, access::Services, fleet::LastRemovals};
use spanbook_store::{Extract, Store};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::fleet::QueryRouter;

const CATCH_UP_WAIT: Duration = Duration::from_secs(20);
/// Extracts also follow between queries, so that a query has little to wait for.
const FOLLOW_EVERY: Duration = Duration::from_secs(5);

pub(crate) struct Extracts {
    store: Arc<Store>,
    source: Arc<QueryRouter>,
    slots: Mutex<HashMap<Services, Slot>>,
    of_tokens: Mutex<HashSet<Services>>,
    /// How often retention has removed something.
    removals: AtomicU64,
}

#[derive(Clone, Default)]
struct Slot {
    state: Arc<tokio::sync::Mutex<State>>,
    discarded: CancellationToken,
}

#[derive(Default)]
struct State {
    extract: Option<Extract>,
    removals_followed: u64,
    /// In a fleet, other nodes remove records too.
    last_removals: LastRemovals,
}

impl Extracts {
    pub(crate) fn new(store: Arc<Store>, source: Arc<QueryRouter>) -> Arc<Self> {
        Arc::new(Self {
            store,
            source,
            slots: Mutex::default(),
            of_tokens: Mutex::default(),
            removals: AtomicU64::new(0),
        })
    }

    /// The extract's store, once it has all that was acknowledged before the call.
    pub(super) async fn up_to_date(self: &Arc<Self>, services: &Services) -> Result<Arc<Store>, Error> {
        let updated = async {
            loop {
                let Slot { state, discarded } =
                    self.slots.lock().entry(services.clone()).or_default().clone();
                let (extracts, services, mut state) =
                    (Arc::clone(self), services.clone(), state.lock_owned().await);
                // As a task of its own, it goes on when the caller gives up.
                let update = tokio::spawn(async move {
                    discarded.run_until_cancelled(extracts.update(services, &mut state)).await
                });
                if let Some(outcome) = update.await.map_err(|error| Error::unavailable(error.to_string()))? {
                    return outcome;
                }
            }
        };
        timeout(CATCH_UP_WAIT, updated).await.unwrap_or_else(|_| {
            let error = Error::new(ErrorCode::CatchingUp, "what this token may see is still being gathered");
            Err(error.with_hint("try again shortly; this takes a while after a start or a forget"))
        })
    }

    async fn update(&self, services: Services, state: &mut State) -> Result<Arc<Store>, Error> {
        let (source, removals) = (self.source.telemetry_store().await?, self.removals.load(Ordering::SeqCst));
        let last_removals = self.source.last_removals().await?;
        if let Some(outdated) = state.extract.take_if(|_| state.last_removals.forget != last_removals.forget)
        {
            delete(outdated).await?;
        }
        state.last_removals.forget = last_removals.forget;
        let extract = match &mut state.extract {
            Some(extract) => extract,
            none => none.insert(self.store.new_extract(services).await?),
        };
        if state.removals_followed < removals || state.last_removals != last_removals {
            extract.follow_retention(source).await?;
            (state.removals_followed, state.last_removals) = (removals, last_removals);
        }
        extract.catch_up(source).await?;
        Ok(extract.store())
    }

    pub(crate) fn note_retention(&self) {
        self.removals.fetch_add(1, Ordering::SeqCst);
    }

    pub(crate) fn keep_only(&self, of_tokens: HashSet<Services>) {
        *self.of_tokens.lock() = of_tokens;
    }

    /// Runs until it is dropped.
    pub(crate) async fn follow(self: &Arc<Self>) {
        let mut last_error = None;
        loop {
            let of_tokens = self.of_tokens.lock().clone();
            let mut error = self.discard(|services| !of_tokens.contains(services)).await.err();
            for services in &of_tokens {
                error = error.or(self
                    .up_to_date(services)
                    .await
                    .err()
                    .filter(|error| error.code != ErrorCode::CatchingUp));
            }
            if let Some(error) = error.as_ref().filter(|_| last_error.is_none()) {
                tracing::warn!("tokens with services get no answers for now: {error}");
            }
            last_error = error;
            sleep(FOLLOW_EVERY).await;
        }
    }

    /// Deletes these extracts with their files. They are made anew when they are next needed.
    pub(crate) async fn discard(&self, is_chosen: impl Fn(&Services) -> bool) -> Result<(), Error> {
        let slots: Vec<Slot> =
            self.slots.lock().extract_if(|services, _| is_chosen(services)).map(|(_, slot)| slot).collect();
        slots.iter().for_each(|slot| slot.discarded.cancel());
        let mut outcome = Ok(());
        for slot in slots {
            if let Some(extract) = slot.state.lock().await.extract.take() {
                outcome = outcome.and(delete(extract).await);
            }
        }
        outcome
    }
}

async fn delete(extract: Extract) -> Result<(), Error> {
    let deleted = tokio::task::spawn_blocking(|| extract.delete()).await;
    deleted.unwrap_or_else(|error| Err(Error::unavailable(error.to_string())))
}
