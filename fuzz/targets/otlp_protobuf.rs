//! Any bytes as a protobuf request of each signal. Those that prost refuses go through the repair of text.
#![no_main]

use spanbook_otlp::{Encoding, Request, Signal};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    for signal in Signal::ALL {
        if let Ok(request) = Request::decode(signal, Encoding::Protobuf, body) {
            spanbook_fuzz::assert_round_trips(request);
        }
    }
});
