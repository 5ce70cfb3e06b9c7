//! Provides the checks and the inputs that the fuzz targets share.

pub mod carriers;

use spanbook_otlp::{Batch, Encoding, Request};

/// Whatever was accepted must come back out of both encodings, as a request and as flat records.
pub fn assert_round_trips(request: Request) {
    let signal = request.signal();
    let decode = |encoding, body: &[u8]| {
        Request::decode(signal, encoding, body).expect("what was written can be read")
    };

    // Bytes are compared, because NaN differs from itself.
    let protobuf = request.encode(Encoding::Protobuf);
    assert_eq!(decode(Encoding::Protobuf, &protobuf).encode(Encoding::Protobuf), protobuf);
    // JSON has a single NaN, where protobuf has many, so here the text of the values is compared.
    let from_json = decode(Encoding::Json, &request.encode(Encoding::Json));
    if from_json.encode(Encoding::Protobuf) != protobuf {
        let sent = format!("{request:?}");
        assert!(has_string_index(&sent) || format!("{from_json:?}") == sent, "JSON changed {sent}");
    }

    let (batch, _) = Batch::from_request(request);
    let forwarded = batch.encode(Encoding::Protobuf);
    let (received, rejected) = Batch::from_request(decode(Encoding::Protobuf, &forwarded));
    assert_eq!((received.len(), rejected), (batch.len(), None));
    assert_eq!(received.encode(Encoding::Protobuf), forwarded);
}

/// String indexes belong to profiles. OTLP has the other signals treat them as absent, so JSON leaves them
/// out.
fn has_string_index(request: &str) -> bool {
    request.contains("StringValueStrindex(")
        || request.split("key_strindex: ").skip(1).any(|index| !index.starts_with('0'))
}
