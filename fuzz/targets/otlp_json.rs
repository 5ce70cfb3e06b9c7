//! Any bytes as an OTLP/JSON document.
#![no_main]

use spanbook_otlp::Request;

libfuzzer_sys::fuzz_target!(|document: &[u8]| {
    Request::decode_any_json(document).into_iter().flatten().for_each(spanbook_fuzz::assert_round_trips);
});
