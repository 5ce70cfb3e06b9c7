//! Costs follow the user's prices, else the built-in list at the time of the call.

use std::time::{Duration, UNIX_EPOCH};

use genai_prices::{Calculator, PriceRequest, UsageKey};
use serde_json::json;

use super::{
    fixture::{EPOCH_NANOS, batch, chat, check, operation, with},
    observe,
};
use crate::{Price, Prices, analyse, usage::TokenCounts};

fn price(model: &str, input: f64) -> Price {
    Price { model: model.into(), input, output: 15.0, cache_read: Some(0.3), cache_write: Some(3.75) }
}

fn input(tokens: i64) -> TokenCounts {
    TokenCounts { input: Some(tokens), ..TokenCounts::default() }
}

#[test]
fn cached_tokens_are_charged_once() {
    let prices = Prices::new(vec![price("GPT-*", 3.0)]).unwrap();
    for [read, write] in [
        ["cache_read_tokens", "cache_write_tokens"],
        ["cache_read.input_tokens", "cache_creation.input_tokens"],
    ] {
        let cache = json!({ format!("gen_ai.usage.{read}"): 128_955, format!("gen_ai.usage.{write}"): 1253 });
        let span = with(chat(1, 0, 130_213), json!({ "attributes": cache }));
        let call = &analyse(&observe(&[batch(&span)]), &prices).llm_calls[0];
        assert_eq!(call.input_tokens, Some(130_213));
        assert!((call.cost_usd.unwrap() - 0.043_400_25).abs() < 1e-12);
    }
}

#[test]
fn an_unknown_model_makes_the_total_partial() {
    let unknown = with(chat(2, 1, 1000), json!({ "attributes": { "gen_ai.response.model": "home-made" } }));
    let refused = with(operation("chat", 3, 1, json!({})), json!({ "error": true }));
    check(
        &[unknown, refused, chat(4, 1, 1000)],
        json!({
            "llm_calls": [{ "cost_usd": null }, { "cost_usd": null }, { "cost_usd": 0.0025 }],
            "traces": [{ "cost_usd": 0.0025, "unpriced_calls": 1 }],
        }),
    );
}

#[test]
fn a_sum_of_costs_has_no_binary_noise() {
    check(&[chat(1, 0, 40_000), chat(2, 0, 80_000)], json!({ "traces": [{ "cost_usd": 0.3 }] }));
}

#[test]
fn patterns_match_whole_names() {
    for (pattern, name, fits) in [
        ("a*", "abc", true),
        ("a", "abc", false),
        ("*b*c", "abxc", true),
        ("ab*b", "ab", false),
        ("*", "x", true),
    ] {
        let cost =
            Prices::new(vec![price(pattern, 1.0)]).unwrap().cost(None, name, None, &input(1_000_000), 1);
        assert_eq!(cost, fits.then_some(1.0), "{pattern} {name}");
    }
}

#[test]
fn models_are_found_behind_routes_and_proxies_but_not_when_local() {
    let cost = |provider, model| Prices::default().cost(provider, model, None, &input(1000), EPOCH_NANOS);
    for (provider, model) in
        [(None, "gpt-4o"), (Some("my-proxy"), "openai/gpt-4o"), (Some("azure.ai.openai"), "gpt-4o")]
    {
        assert_eq!(cost(provider, model), Some(0.0025), "{provider:?} {model}");
    }
    assert_eq!(cost(Some("openai"), "claude-haiku-4-5"), Some(0.001));
    assert_eq!(cost(Some("ollama"), "gpt-4o"), None);
}

#[test]
fn remembered_rates_give_what_the_list_gives() {
    let (prices, mut random, mut compared) = (Prices::default(), fastrand::Rng::with_seed(7), 0);
    let makers = ["anthropic", "openai", "google", "deepseek", "x-ai", "perplexity", "zhipuai"];
    for provider in Calculator::bundled().providers().filter(|provider| makers.contains(&provider.id())) {
        for model in provider.models() {
            let seconds = random.u64(1_740_000_000..1_800_000_000);
            for size in [3000, 100_000, 250_000, 900_000] {
                let (read, write, output) =
                    (random.i64(0..size / 2), random.i64(0..size / 2), random.i64(0..9000));
                let mut listed = genai_prices::Usage::new();
                let keys = [
                    UsageKey::INPUT_TOKENS,
                    UsageKey::CACHE_READ_TOKENS,
                    UsageKey::CACHE_WRITE_TOKENS,
                    UsageKey::OUTPUT_TOKENS,
                ];
                for (key, count) in keys.into_iter().zip([size, read, write, output]) {
                    listed.insert(key, count as f64);
                }
                let request = PriceRequest::new(model.id(), &listed)
                    .with_provider_id(provider.id())
                    .with_timestamp(UNIX_EPOCH + Duration::from_secs(seconds));
                let Ok(expected) = Calculator::bundled().calculate(&request) else { continue };
                let usage = TokenCounts {
                    output: Some(output),
                    cache_read: Some(read),
                    cache_write: Some(write),
                    ..input(size)
                };
                let cost =
                    prices.cost(Some(provider.id()), model.id(), None, &usage, seconds * 1_000_000_000);
                assert!((cost.unwrap() - expected.total_price).abs() < 1e-9, "{} at {size}", model.id());
                compared += 1;
            }
        }
    }
    assert!(compared > 400);
}

#[test]
fn every_bad_price_is_named() {
    let error = Prices::new(vec![price(" ", 1.0), price("a", -1.0), price("b", f64::NAN)]).unwrap_err();
    assert_eq!(
        error.message,
        "price[0].model is empty; price[1].input cannot be -1; price[2].input cannot be NaN"
    );
}

#[test]
fn the_fingerprint_follows_the_overrides_and_the_release_of_the_list() {
    let fingerprint = Prices::default().fingerprint();
    assert_ne!(fingerprint, Prices::new(vec![price("a", 1.0)]).unwrap().fingerprint());
    let lock = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../Cargo.lock")).unwrap();
    let locked = lock.lines().skip_while(|line| *line != r#"name = "genai-prices""#).nth(1).unwrap();
    assert_eq!(locked, format!("version = {:?}", fingerprint.split_once('-').unwrap().0));
}
