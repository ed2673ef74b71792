//! AWS Glue's Data Catalog, by its JSON API. A commit is an UpdateTable that requires the table's VersionId.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use aws_config::SdkConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use wadi_aws::Service;

use super::glue_table;
use super::http::{self, Answer};
use crate::home::Home;
use crate::iceberg::metadata_files::Loaded;
use crate::{Commit, Error};

const SERVER: &str = "Glue";
const NOT_FOUND: &str = "EntityNotFoundException";
const EXISTS: &str = "AlreadyExistsException";
const REJECTED_CREDENTIALS: [&str; 3] =
    ["ExpiredTokenException", "UnrecognizedClientException", "AccessDeniedException"];
/// Credentials are loaded again this long before they expire, or this often if they never do.
const CREDENTIALS_MARGIN: Duration = Duration::from_secs(300);

pub struct Glue {
    client: Client,
    url: String,
    region: String,
    account: Option<String>,
    provider: SharedCredentialsProvider,
    /// And until when to use them.
    credentials: Mutex<Option<(Credentials, SystemTime)>>,
}

impl Glue {
    pub fn new(config: &SdkConfig, account: Option<&str>) -> Result<Self, Error> {
        let region = config.region().map(ToString::to_string).unwrap_or_default();
        let url = Service::Glue.custom_endpoint(config).unwrap_or_else(|| wadi_aws::public_endpoint("glue", &region));
        let provider =
            config.credentials_provider().ok_or_else(|| Error::Refused("Glue needs AWS credentials".to_owned()))?;
        let (url, account) = (format!("{}/", url.trim_end_matches('/')), account.map(str::to_owned));
        Ok(Self { client: http::client()?, url, region, account, provider, credentials: Mutex::default() })
    }

    async fn credentials(&self) -> Result<Credentials, Error> {
        let (now, known) = (SystemTime::now(), self.credentials.lock().unwrap_or_else(PoisonError::into_inner).clone());
        if let Some((credentials, _)) = known.filter(|(_, until)| now < *until) {
            return Ok(credentials);
        }
        let loaded = self.provider.provide_credentials().await;
        let loaded = loaded
            .map_err(|error| Error::Unavailable(format!("no AWS credentials could be loaded for Glue ({error})")))?;
        let until = loaded.expiry().map_or(now + CREDENTIALS_MARGIN, |expiry| expiry - CREDENTIALS_MARGIN);
        *self.credentials.lock().unwrap_or_else(PoisonError::into_inner) = Some((loaded.clone(), until));
        Ok(loaded)
    }

    fn signed(
        &self,
        credentials: Credentials,
        action: &str,
        body: String,
    ) -> Result<RequestBuilder, Box<dyn std::error::Error>> {
        let (identity, target) = (credentials.into(), format!("AWSGlue.{action}"));
        let params = SigningParams::builder().identity(&identity).region(&self.region).name("glue");
        let params = params.time(SystemTime::now()).settings(SigningSettings::default()).build()?.into();
        let headers = [("content-type", "application/x-amz-json-1.1"), ("x-amz-target", target.as_str())];
        let signable =
            SignableRequest::new("POST", &self.url, headers.into_iter(), SignableBody::Bytes(body.as_bytes()))?;
        let (signature, _) = sign(signable, &params)?.into_parts();
        let all = headers.into_iter().chain(signature.headers());
        Ok(all.fold(self.client.post(&self.url), |request, (name, value)| request.header(name, value)).body(body))
    }

    async fn call(&self, action: &str, mut request: Value) -> Result<Answer, Error> {
        if let Some(account) = &self.account {
            request["CatalogId"] = json!(account);
        }
        let credentials = self.credentials().await?;
        let signed = self.signed(credentials, action, request.to_string());
        let signed = signed.map_err(|error| Error::Refused(format!("cannot sign a request to Glue ({error})")))?;
        let answer =
            if action == "GetTable" { http::ask(SERVER, signed).await? } else { http::send(SERVER, signed).await? };
        // Credentials can be revoked or rotated before the time that they state.
        if !answer.is_success() && REJECTED_CREDENTIALS.contains(&answer.code.as_str()) {
            *self.credentials.lock().unwrap_or_else(PoisonError::into_inner) = None;
        }
        Ok(answer)
    }

    /// Null if there is none.
    async fn table(&self, home: &Home) -> Result<Value, Error> {
        let [database, name] = [&home.name.namespace, &home.name.name].map(|text| glue_table::name(text));
        match self.call("GetTable", json!({"DatabaseName": database, "Name": name})).await? {
            answer if answer.code == NOT_FOUND => Ok(Value::Null),
            answer if answer.is_success() && answer.body["Table"].is_object() => Ok(answer.body["Table"].clone()),
            answer => Err(answer.error(SERVER, &format!("get the table {database}.{name}"))),
        }
    }

    pub async fn get(&self, home: &Home) -> Result<Option<String>, Error> {
        let table = self.table(home).await?;
        match table["Parameters"]["metadata_location"].as_str() {
            None if !table.is_null() => {
                Err(home.refused("exists in Glue and is not Iceberg: drop it, or use another namespace"))
            }
            location => Ok(location.map(str::to_owned)),
        }
    }

    pub async fn swap(&self, home: &Home, from: Option<&str>, to: &Loaded) -> Result<Commit, Error> {
        let old = if from.is_some() { self.table(home).await? } else { Value::Null };
        if old["Parameters"]["metadata_location"].as_str() != from {
            return Ok(Commit::Conflict);
        }
        let database = glue_table::name(&home.name.namespace);
        let mut request = json!({"DatabaseName": database, "TableInput": glue_table::input(&home.name.name, &old, to)});
        let answer = if from.is_some() {
            let version = old["VersionId"].as_str().ok_or_else(|| home.refused("has no VersionId in Glue"))?;
            request["VersionId"] = json!(version);
            // Glue would keep every version, up to a quota.
            request["SkipArchive"] = json!(true);
            self.call("UpdateTable", request).await?
        } else {
            self.create(&database, request).await?
        };
        match answer.code.as_str() {
            _ if answer.is_success() => Ok(Commit::Committed),
            "ConcurrentModificationException" | EXISTS | NOT_FOUND => Ok(Commit::Conflict),
            _ => Err(answer.error(SERVER, &format!("store the table {}", home.name))),
        }
    }

    async fn create(&self, database: &str, request: Value) -> Result<Answer, Error> {
        let answer = self.call("CreateTable", request.clone()).await?;
        if answer.code != NOT_FOUND {
            return Ok(answer);
        }
        let created = self.call("CreateDatabase", json!({"DatabaseInput": {"Name": database}})).await?;
        if !created.is_success() && created.code != EXISTS {
            return Err(created.error(SERVER, &format!("create the database {database}")));
        }
        self.call("CreateTable", request).await
    }
}
