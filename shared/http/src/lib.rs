//! Wadi over HTTP: one router, served by a Lambda function or by [`serve`]. `docs/http.md` describes its routes.
//!
//! It holds no rule of Kafka's. Each request becomes a [`wadi_broker::Session`], which calls the usual handlers.

// The handlers' futures nest deeper than the default allows.
#![recursion_limit = "256"]

mod body;
mod cors;
mod cursor;
mod gate;
mod iceberg;
mod items;
mod kafka;
mod problem;
mod query;
mod render;
mod routes;
mod server;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::{Router, middleware};
pub use cors::Origins;
pub use gate::Peer;
pub use problem::unavailable;
pub use server::{TlsSource, serve};
use wadi_broker::Broker;

/// Every request must carry a [`Peer`] as an extension.
pub fn router(broker: Arc<Broker>, origins: Origins) -> Router {
    // Another crate's routes are merged here. They get an `Extension<Session>`, and a body that is bounded and plain.
    let routes = routes::router().merge(wadi_registry::router()).merge(iceberg::router(&broker));
    routes
        .fallback(routes::no_such_path)
        .method_not_allowed_fallback(routes::no_such_method)
        .layer(DefaultBodyLimit::disable())
        .layer(middleware::from_fn_with_state(Arc::new(gate::Gate::new(broker, origins.clone())), gate::pass))
        .layer(origins.layer())
}
