//! The HTTP listener of `wadi broker`.

use std::sync::Arc;

use clap::Args;
use wadi_broker::Broker;
use wadi_front::Listener;
use wadi_http::{Origins, TlsSource};
use wadi_startup::Fatal;

use crate::background::Background;

#[derive(Args)]
pub struct HttpFlags {
    /// Also serve HTTP here, or HTTPS with --cert; port 0 picks a free one
    #[arg(long, env = "WADI_HTTP_LISTENER_URL", value_name = "tcp://HOST:PORT")]
    http_listener_url: Option<String>,

    /// The only web pages that may call over HTTP, like https://example.com,https://*.example.com; or * for all.
    /// Without it, those on localhost and any that send a token
    #[arg(long, env = "WADI_HTTP_CORS_ORIGINS", value_name = "ORIGINS")]
    http_cors_origins: Option<Origins>,
}

pub struct Bound {
    listener: Listener,
    tls: Option<TlsSource>,
    origins: Origins,
}

impl HttpFlags {
    /// It shares the TLS files of `kafka`.
    pub async fn bind(self, kafka: &Listener) -> Result<Option<Bound>, Fatal> {
        let origins = self.http_cors_origins.unwrap_or_default();
        let Some(url) = self.http_listener_url.filter(|url| !url.is_empty()) else {
            if origins.is_default() {
                return Ok(None);
            }
            return Err("--http-cors-origins has no effect unless HTTP is served: add --http-listener-url".into());
        };
        let listener = Listener::bind(&url, None).await.map_err(|error| format!("--http-listener-url: {error}"))?;
        let tls = kafka.tls().map(|tls| Arc::new(move || tls.config()) as TlsSource);
        Ok(Some(Bound { listener, tls, origins }))
    }
}

impl Bound {
    /// It finishes the requests in flight as it stops.
    pub fn serve(self, broker: Arc<Broker>) -> Background {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        wadi_startup::say(format_args!("serving {scheme}://{}", self.listener.local_addr()));
        let (router, socket, tls) = (wadi_http::router(broker, self.origins), self.listener.into_socket(), self.tls);
        Background::spawn(move |stopped| wadi_http::serve(socket, tls, router, async move { drop(stopped.await) }))
    }
}
