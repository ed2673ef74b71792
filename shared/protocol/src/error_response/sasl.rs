//! Error responses of the APIs of a login.

use super::Failure;
use crate::messages::{sasl_authenticate, sasl_handshake};

pub(super) fn handshake(failure: &Failure) -> sasl_handshake::Response {
    sasl_handshake::Response { error_code: failure.code, mechanisms: Vec::new() }
}

pub(super) fn authenticate(failure: &Failure) -> sasl_authenticate::Response {
    sasl_authenticate::Response { error_code: failure.code, error_message: failure.message(), ..Default::default() }
}
