//! Structured events for a security review, on the log target `wadi::audit`.

/// `audit!("login", tenant = ?name, ...)`. Give whatever a client chose with `?`, so that it is quoted.
macro_rules! audit {
    ($event:literal, $($fields:tt)*) => {
        tracing::info!(target: "wadi::audit", event = $event, $($fields)*)
    };
}
pub(crate) use audit;

/// A client chooses the texts in an event, and must not choose the size of the log.
pub fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(256)]
}
