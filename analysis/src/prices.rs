//! What calls cost.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, UNIX_EPOCH},
};

use foldhash::HashMap;
use genai_prices::{Calculator, PriceRequest, UsageKey};
use serde::{Deserialize, Serialize};
use spanbook_schema::{Error, ErrorCode};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::usage::TokenCounts;

/// The release of `genai-prices` that holds the built-in list. A test keeps this true.
const LIST_VERSION: &str = "0.2.1";
/// The list's rates change on the hour or the half hour, if at all.
const PERIOD_SECONDS: u64 = 1800;
/// A call without a time gets the latest rates.
const UNKNOWN_TIME_SECONDS: u64 = 4_102_444_800;
/// Inputs above which some models charge more.
const TIER_LIMITS: [i64; 4] = [32_000, 128_000, 200_000, 1 << 40];
const MAX_REMEMBERED: usize = 16_384;

/// A `[[price]]` entry, in US dollars per million tokens.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    /// A model's name, in which `*` stands for any text.
    pub model: String,
    pub input: f64,
    pub output: f64,
    pub cache_read: Option<f64>,
    pub cache_write: Option<f64>,
}

/// The built-in price list, with the user's entries ahead of it.
#[derive(Debug, Clone, Default)]
pub struct Prices {
    overrides: Vec<Price>,
    /// Rates are remembered, because a search of the list takes many times longer than all the rest of a call's
    /// analysis.
    remembered_rates: Arc<Mutex<HashMap<u128, Option<Arc<Rates>>>>>,
}

impl Prices {
    pub fn new(overrides: Vec<Price>) -> Result<Self, Error> {
        let mut problems = Vec::new();
        for (index, price) in overrides.iter().enumerate() {
            if price.model.trim().is_empty() {
                problems.push(format!("price[{index}].model is empty"));
            }
            let rates = [Some(price.input), Some(price.output), price.cache_read, price.cache_write];
            for (name, rate) in ["input", "output", "cache_read", "cache_write"].into_iter().zip(rates) {
                if let Some(rate) = rate.filter(|rate| !(0.0..=1e12).contains(rate)) {
                    problems.push(format!("price[{index}].{name} cannot be {rate}"));
                }
            }
        }
        if problems.is_empty() {
            return Ok(Self { overrides, ..Self::default() });
        }
        Err(Error::new(ErrorCode::Invalid, problems.join("; "))
            .with_hint("give each [[price]] a model's name, and US dollars per million tokens, 0 or more"))
    }

    /// A text that differs whenever a call could cost something else.
    pub(super) fn fingerprint(&self) -> String {
        format!("{LIST_VERSION}-{:016x}", xxh3_64(format!("{:?}", self.overrides).as_bytes()))
    }

    /// A call's cost in US dollars. It is `None` for an unknown model, and for usage that is not known well
    /// enough.
    pub(super) fn cost(
        &self,
        provider: Option<&str>,
        model: &str,
        request_model: Option<&str>,
        usage: &TokenCounts,
        unix_nanos: u64,
    ) -> Option<f64> {
        let input = usage.input.filter(|_| !usage.has_unreadable_count)?;
        let (read, write) = (usage.cache_read.unwrap_or(0), usage.cache_write.unwrap_or(0));
        let tokens = [input - read - write, read, write, usage.output.unwrap_or(0)];
        let own_price = |name: &str| self.overrides.iter().find(|price| matches(&price.model, name));
        if let Some(price) = own_price(model).or_else(|| own_price(request_model?)) {
            let cached = |rate: Option<f64>| rate.unwrap_or(price.input);
            return Some(charge(
                [price.input, cached(price.cache_read), cached(price.cache_write), price.output],
                tokens,
            ));
        }

        let seconds = if unix_nanos == 0 { UNKNOWN_TIME_SECONDS } else { unix_nanos / 1_000_000_000 };
        let period = seconds - seconds % PERIOD_SECONDS;
        let key =
            xxh3_128_with_seed(model.as_bytes(), xxh3_64(provider.unwrap_or_default().as_bytes()) ^ period);
        let mut remembered_rates = self.remembered_rates.lock().unwrap_or_else(PoisonError::into_inner);
        if remembered_rates.len() >= MAX_REMEMBERED {
            remembered_rates.clear();
        }
        let found = remembered_rates
            .entry(key)
            .or_insert_with(|| Rates::find(provider, model, period).map(Arc::new))
            .clone()?;
        drop(remembered_rates);
        if input <= found.flat_up_to {
            Some(found.fee + charge(found.rates, tokens))
        } else {
            found.listing.cost(tokens)
        }
    }
}

/// Uncached input, cache reads, cache writes and output.
type Tokens = [i64; 4];

fn charge(per_million: [f64; 4], tokens: Tokens) -> f64 {
    per_million.iter().zip(tokens).map(|(rate, count)| rate * count as f64).sum::<f64>() / 1e6
}

/// A model of the built-in list at one time.
#[derive(Debug)]
struct Listing {
    provider: Option<String>,
    model: String,
    unix_seconds: u64,
}

impl Listing {
    fn cost(&self, [uncached, read, write, output]: Tokens) -> Option<f64> {
        let mut usage = genai_prices::Usage::new();
        usage.insert(UsageKey::INPUT_TOKENS, uncached as f64 + read as f64 + write as f64);
        usage.insert(UsageKey::CACHE_READ_TOKENS, read as f64);
        usage.insert(UsageKey::CACHE_WRITE_TOKENS, write as f64);
        usage.insert(UsageKey::OUTPUT_TOKENS, output as f64);
        let mut request = PriceRequest::new(&self.model, &usage)
            .with_timestamp(UNIX_EPOCH + Duration::from_secs(self.unix_seconds));
        if let Some(provider) = &self.provider {
            request = request.with_provider_id(provider);
        }
        Calculator::bundled().calculate(&request).ok().map(|price| price.total_price)
    }
}

/// The rates of a listing. The list does not show them, so they are read off a few trial calls.
#[derive(Debug)]
struct Rates {
    listing: Listing,
    fee: f64,
    rates: [f64; 4],
    /// The largest input for which `rates` are known to hold.
    flat_up_to: i64,
}

impl Rates {
    fn find(provider: Option<&str>, model: &str, unix_seconds: u64) -> Option<Self> {
        let listing = |(provider, model): (Option<&str>, &str)| {
            let listing =
                Listing { provider: provider.map(Into::into), model: model.to_owned(), unix_seconds };
            Some((listing.cost([0; 4])?, listing))
        };
        let (fee, listing) = candidates(provider, model).into_iter().find_map(listing)?;
        let mut rates = [0.0; 4];
        for (kind, rate) in rates.iter_mut().enumerate() {
            let thousand = std::array::from_fn(|index| if index == kind { 1000 } else { 0 });
            *rate = ((listing.cost(thousand)? - fee) * 1e15).round() / 1e12;
        }
        let holds = |limit: &i64| {
            let tokens = [limit / 2, limit / 4, limit / 4, *limit];
            listing.cost(tokens).is_some_and(|cost| (cost - fee - charge(rates, tokens)).abs() <= cost * 1e-9)
        };
        let flat_up_to = TIER_LIMITS.into_iter().take_while(holds).last().unwrap_or(0);
        Some(Self { listing, fee, rates, flat_up_to })
    }
}

/// Where to look in the list, best first.
fn candidates<'a>(provider: Option<&'a str>, model: &'a str) -> Vec<(Option<&'a str>, &'a str)> {
    let listed = provider.map(|name| match name {
        "x_ai" => "x-ai",
        "mistral_ai" => "mistral",
        "moonshot_ai" => "moonshotai",
        _ if name.starts_with("gcp.") => "google",
        _ if name.starts_with("azure.") => "azure",
        _ if name.starts_with("aws.") => "aws",
        _ => name,
    });
    let (route, bare) = model.split_once('/').map_or((None, model), |(route, bare)| (Some(route), bare));
    let is_local = |name: Option<&str>| {
        matches!(name, Some("ollama" | "ollama_chat" | "vllm" | "hosted_vllm" | "lmstudio"))
    };
    if is_local(listed) || is_local(route) {
        return Vec::new();
    }
    let mut candidates = vec![(listed, model), (route.or(listed), bare), (listed, bare)];
    // These two name an API that many others serve. Any other listed provider has prices of its own.
    let has_own_prices = |name: &str| Calculator::bundled().providers().any(|provider| provider.id() == name);
    if listed.is_none_or(|name| matches!(name, "openai" | "anthropic") || !has_own_prices(name)) {
        candidates.extend([(None, model), (None, bare)]);
    }
    // The list does not tell OpenAI's embedding models by their names.
    candidates.extend(listed.is_none().then_some((Some("openai"), bare)));
    candidates.dedup();
    candidates
}

/// Whether `name` fits `pattern`, in which `*` stands for any text, in either letter case.
fn matches(pattern: &str, name: &str) -> bool {
    let (pattern, name) = (pattern.trim().to_lowercase(), name.to_lowercase());
    let mut pieces = pattern.split('*');
    let Some(rest) = pieces.next().and_then(|first| name.strip_prefix(first)) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    let rest = pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1));
    rest.is_some_and(|rest| rest.ends_with(last))
}
