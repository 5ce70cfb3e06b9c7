//! No size or shape of a trace overflows the stack or takes quadratic time, and no value panics.

use serde_json::{Value as Json, json};
use spanbook_otlp::Batch;

use super::{
    analysed,
    fixture::{batch, chat, operation},
};
use crate::Analysis;

/// Copies of `span` with the ids `1..=count`.
fn trace(span: &Json, count: u64, parent: impl Fn(u64) -> u64) -> Analysis {
    let Batch::Spans(spans) = batch(span) else { unreachable!() };
    let copy = |id: u64| {
        let mut record = spans[0].clone();
        record.item.span_id = id.to_be_bytes().into();
        record.item.parent_span_id = parent(id).to_be_bytes().into();
        record
    };
    analysed(&[Batch::Spans((1..=count).map(copy).collect())])
}

#[test]
fn a_wide_trace() {
    let span = json!({ "attributes": { "llm.token_count.prompt": 3 }, "id": 1 });
    let row = &trace(&span, 100_000, |id| u64::from(id > 1)).traces[0];
    assert_eq!(
        (row.span_count, row.totals.input_tokens, row.history_complete),
        (100_000, Some(299_997), true)
    );
}

#[test]
fn a_deep_trace() {
    let row = &trace(&chat(1, 0, 3), 10_000, |id| (id + 1) % 10_001).traces[0];
    assert_eq!((row.span_count, row.totals.input_tokens, row.history_complete), (10_000, Some(3), true));
}

#[test]
fn a_long_cycle() {
    let analysis = trace(&chat(1, 0, 3), 10_000, |id| id % 10_000 + 1);
    assert_eq!((analysis.gaps.len(), analysis.llm_calls.len()), (10_001, 10_000));
}

#[test]
fn any_mix_of_keys_and_values_gives_consistent_rows_in_any_order() {
    let keys: Vec<&str> = "gen_ai.operation.name gen_ai.usage.input_tokens gen_ai.usage.output_tokens \
        gen_ai.usage.cache_read_tokens gen_ai.usage.total_tokens gen_ai.response.id gen_ai.input.messages \
        gen_ai.output.messages gen_ai.prompt.0.content gen_ai.prompt.0.content.1 gen_ai.tool.call.id session.id run.id \
        openinference.span.kind llm.token_count.prompt output.value langfuse.observation.usage_details genkit:output \
        input_tokens duration_ms tool_name".split(' ').collect();
    let values = json!([
        "chat", "chat", "execute_tool", "invoke_agent", "LLM", "", 0, 5, 5, -1, 1_u64 << 53, 1e300, true, null, [[]], "[{", "é",
        { "usage": { "input": "x" }, "input": 5, "role": 1 }, [{ "role": "tool" }], [{ "tool_calls": [1, { "id": "a" }] }],
    ]);
    let (values, mut random) = (values.as_array().unwrap(), fastrand::Rng::with_seed(11));
    for _ in 0..300 {
        let mut record = |id: u64| {
            let mut record = operation("chat", id, random.u64(0..9), json!({}));
            for _ in 0..8 {
                record["attributes"][keys[random.usize(..keys.len())]] =
                    values[random.usize(..values.len())].clone();
            }
            record["trace"] = [json!(1), json!(1), json!(2), Json::Null][random.usize(..4)].clone();
            record["scope"] = ["a", "b"][random.usize(..2)].into();
            record["log"] = random
                .choice([None, None, None, Some("api_request"), Some("gen_ai.choice")])
                .flatten()
                .into();
            batch(&record)
        };
        let mut batches: Vec<Batch> = (1..12).map(&mut record).collect();
        let analysis = analysed(&batches);
        for trace in &analysis.traces {
            let calls = analysis.llm_calls.iter().filter(|call| call.trace_id == Some(trace.trace_id));
            assert_eq!(
                trace.totals.input_tokens,
                calls.filter_map(|call| call.input_tokens).reduce(|a, b| a + b)
            );
        }
        assert!(analysis.llm_calls.iter().all(|call| call.cost_usd.is_none_or(|cost| cost >= 0.0)));
        random.shuffle(&mut batches);
        assert!(analysed(&batches) == analysis);
    }
}
