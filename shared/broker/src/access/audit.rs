//! Structured events for a security review, on the log target `wadi::audit`.

/// `audit!("login", tenant = ?name, ...)`. Give whatever a client chose with `?`, so that it is quoted.
macro_rules! audit {
    ($event:literal, $($fields:tt)*) => {
        tracing::info!(target: "wadi::audit", event = $event, $($fields)*)
    };
}
pub(crate) use audit;
