//! Tests of the message codec.

mod answers;
mod arbitrary;
mod conformance;
mod limits;

pub(crate) use arbitrary::{Arbitrary, Source};

use crate::ApiKey;

fn every_version() -> impl Iterator<Item = (ApiKey, i16)> {
    ApiKey::ALL.iter().flat_map(|&api| api.versions().map(move |version| (api, version)))
}
