//! A gRPC client that sends bytes as they are, well-formed or not.

use bytes::{Buf, BufMut};
use spanbook_schema::otlp::Signal;
use tonic::{
    Request, Status,
    client::Grpc,
    codec::{Codec, CompressionEncoding, DecodeBuf, Decoder, EncodeBuf, Encoder},
    transport::Endpoint,
};

pub(crate) async fn export(
    url: &str,
    signal: Signal,
    request: Request<Vec<u8>>,
    compression: Option<CompressionEncoding>,
) -> Result<Vec<u8>, Status> {
    let client = Grpc::new(Endpoint::from_shared(url.to_owned()).unwrap().connect().await.unwrap());
    let mut client = compression.into_iter().fold(client, Grpc::send_compressed);
    client.ready().await.unwrap();
    Ok(client.unary(request, signal.grpc_path().parse().unwrap(), Raw).await?.into_inner())
}

struct Raw;

impl Codec for Raw {
    type Encode = Vec<u8>;
    type Decode = Vec<u8>;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Vec<u8>;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<Vec<u8>>, Status> {
        Ok(Some(message.copy_to_bytes(message.remaining()).into()))
    }
}
