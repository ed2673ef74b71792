//! The engine's catalog, served read-only as an Iceberg REST catalog. `docs/catalogs.md` lists the routes.
//!
//! Clients send many optional parameters, which the specification lets a server ignore.

use std::sync::Arc;

use axum::extract::{Extension, State};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Json, Router};
use http::{Method, StatusCode, Uri};
use percent_encoding::percent_decode_str;
use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::sync::OnceCell;
use wadi_broker::{Broker, Error, Session};
use wadi_files::{Files, Location};

use crate::Peer;
use crate::problem::{Problem, Result};
use crate::query::Query;

const ROOT: &str = "/iceberg";
const ENDPOINTS: [&str; 6] = [
    "GET /v1/{prefix}/namespaces",
    "GET /v1/{prefix}/namespaces/{namespace}",
    "HEAD /v1/{prefix}/namespaces/{namespace}",
    "GET /v1/{prefix}/namespaces/{namespace}/tables",
    "GET /v1/{prefix}/namespaces/{namespace}/tables/{table}",
    "HEAD /v1/{prefix}/namespaces/{namespace}/tables/{table}",
];
/// A commit may replace a metadata file, and delete it, between our reading its name and its bytes.
const LOAD_ATTEMPTS: usize = 3;

struct Catalog {
    lake_url: String,
    files: OnceCell<Arc<dyn Files>>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct LoadedTable<'a> {
    metadata_location: &'a str,
    metadata: &'a RawValue,
}

pub fn router(broker: &Broker) -> Router {
    let lake_url = broker.lake_options().map(|lake| lake.url.clone()).unwrap_or_default();
    let paths = [ROOT.to_owned(), format!("{ROOT}/"), format!("{ROOT}/{{*path}}")];
    let routes = paths.iter().fold(Router::new(), |router, path| router.route(path, any(serve)));
    routes.with_state(Arc::new(Catalog { lake_url, files: OnceCell::new() }))
}

/// Its errors have a form of their own.
pub fn owns(uri: &Uri) -> bool {
    uri.path().strip_prefix(ROOT).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

async fn serve(
    State(catalog): State<Arc<Catalog>>,
    Extension(session): Extension<Session>,
    Extension(peer): Extension<Peer>,
    method: Method,
    uri: Uri,
) -> Response {
    Box::pin(catalog.answer(&session, &peer, &method, &uri)).await.unwrap_or_else(Problem::for_iceberg)
}

fn not_found(kind: &str, message: impl Into<String>) -> Problem {
    Problem::new(StatusCode::NOT_FOUND, kind, message)
}

impl Catalog {
    async fn answer(&self, session: &Session, peer: &Peer, method: &Method, uri: &Uri) -> Result<Response> {
        let Some(namespace) = session.lake_namespace() else {
            let message = "This broker keeps no Iceberg catalog: it needs --data-lake, with the format iceberg and \
                           without --iceberg-catalog.";
            return Err(not_found("NoSuchWarehouseException", message));
        };
        if !matches!(*method, Method::GET | Method::HEAD) {
            let message = "This catalog is read-only. To change tables, keep them in another with --iceberg-catalog.";
            return Err(Problem::new(StatusCode::FORBIDDEN, "ForbiddenException", message));
        }
        let segments = uri.path().split('/').filter(|segment| !segment.is_empty()).skip(1);
        let segments: Vec<_> = segments.map(|segment| percent_decode_str(segment).decode_utf8_lossy()).collect();
        let no_namespace = |name: &str| {
            not_found("NoSuchNamespaceException", format!("There is no namespace {name:?}: yours is {namespace}."))
        };
        let body = match segments.iter().map(|segment| &**segment).collect::<Vec<&str>>()[..] {
            // Java's client would otherwise try to exchange its token for another.
            ["v1", "config"] => {
                json!({"defaults": {"token-refresh-enabled": "false"}, "overrides": {}, "endpoints": ENDPOINTS})
            }
            ["v1", "namespaces"] => match Query::parse(uri.query()).text("parent")? {
                None | Some("") => json!({"namespaces": [[namespace]]}),
                Some(parent) if parent == namespace => json!({"namespaces": []}),
                Some(other) => return Err(no_namespace(other)),
            },
            ["v1", "namespaces", other, "tables", table] if other != namespace => {
                let message = format!("There is no table {table:?} in {other:?}: your namespace is {namespace}.");
                return Err(not_found("NoSuchTableException", message));
            }
            ["v1", "namespaces", other, ..] if other != namespace => return Err(no_namespace(other)),
            ["v1", "namespaces", _] if method == Method::HEAD => return Ok(StatusCode::NO_CONTENT.into_response()),
            ["v1", "namespaces", _] => json!({"namespace": [namespace], "properties": {}}),
            ["v1", "namespaces", _, "tables"] => {
                let identifier = |name| json!({"namespace": [namespace], "name": name});
                json!({"identifiers": session.lake_tables().await?.into_iter().map(identifier).collect::<Vec<_>>()})
            }
            ["v1", "namespaces", _, "tables", table] if method == Method::HEAD => {
                return location_of(session, table).await.map(|_| StatusCode::NO_CONTENT.into_response());
            }
            ["v1", "namespaces", _, "tables", table] => {
                return self.load(session, table, peer.response_bytes_max).await;
            }
            _ => return Err(not_found("NotFoundException", "There is no such route: /iceberg/v1/config lists them.")),
        };
        Ok(Json(body).into_response())
    }

    async fn load(&self, session: &Session, table: &str, bytes_max: usize) -> Result<Response> {
        let mut location = String::new();
        for _ in 0..LOAD_ATTEMPTS {
            location = location_of(session, table).await?;
            let unreadable = |cause: &str| Error::Unreadable(format!("{location} {cause}"));
            let files = self.files().await?;
            let path = files.path_of(&location).ok_or_else(|| unreadable("is not inside --data-lake"))?;
            let Some(bytes) = files.get(path, None).await.map_err(unavailable)? else { continue };
            if bytes.len() > bytes_max {
                let message = format!("The table's metadata is over {bytes_max} bytes: read it from {location}.");
                return Err(Problem::new(StatusCode::UNPROCESSABLE_ENTITY, "UnprocessableEntityException", message));
            }
            let metadata = serde_json::from_slice(&bytes).map_err(|_| unreadable("is not JSON"))?;
            return Ok(Json(LoadedTable { metadata_location: &location, metadata }).into_response());
        }
        Err(Error::Vanished(location).into())
    }

    async fn files(&self) -> Result<&Arc<dyn Files>, Error> {
        let open = || async {
            let location = self.lake_url.parse::<Location>().map_err(unavailable)?;
            wadi_files::open(&location).await.map_err(unavailable)
        };
        self.files.get_or_try_init(open).await
    }
}

fn unavailable(cause: impl ToString) -> Error {
    Error::Unavailable(cause.to_string())
}

async fn location_of(session: &Session, table: &str) -> Result<String> {
    let message =
        || format!("There is no table {table:?}. A topic gets one with its first record, if it has wadi.lake.");
    session.lake_table(table).await?.ok_or_else(|| not_found("NoSuchTableException", message()))
}
