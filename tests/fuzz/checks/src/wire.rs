//! Kafka's messages, and the envelopes between a front and the handlers.

use bytes::Bytes;
use wadi_envelope::{Call, Message, Notice, Payload, Reply};
use wadi_protocol::{Request, RequestHeader, Response, with_throttle_time};

/// A frame without its length. The body is also read as a response, as the client and the proxy would.
/// Bytes are compared rather than values, since a NaN differs from itself.
pub fn request(data: &[u8]) {
    let Ok((header, body)) = RequestHeader::decode(Bytes::copy_from_slice(data)) else { return };
    let (api, version) = (header.api_key, header.version);
    if let Ok(request) = Request::decode(api, version, body.clone()) {
        let written = request.encode(version);
        assert_eq!(Request::decode(api, version, written.clone()).unwrap().encode(version), written);
    }
    let throttled = with_throttle_time(api, version, body.clone(), 1);
    if let Ok(response) = Response::decode(api, version, body) {
        let written = response.encode(version);
        assert_eq!(Response::decode(api, version, written.clone()).unwrap().encode(version), written);
        Response::decode(api, version, throttled).unwrap();
    }
}

/// Lambda's JSON, or an encoded call, reply or notice.
pub fn envelope(data: &[u8]) {
    if let Ok(payload) = serde_json::from_slice::<Payload>(data) {
        drop((payload.clone().into_call(), payload.into_reply()));
    }
    if let Ok(call) = Call::decode(data) {
        assert_eq!(Payload::of_call(&call).into_call().unwrap().encode_to_vec(), call.encode_to_vec());
    }
    if let Ok(reply) = Reply::decode(data) {
        assert_eq!(Payload::of_reply(&reply).into_reply().unwrap().encode_to_vec(), reply.encode_to_vec());
    }
    drop(Notice::decode(data));
}
