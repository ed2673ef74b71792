//! The address and credentials of a REST catalog.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use percent_encoding::percent_decode_str;
use reqwest::{Client, RequestBuilder};
use serde_json::Value;
use url::Url;

use super::http::{self, Answer};
use crate::Error;

/// Named as in Iceberg's own clients.
const OPTIONS: [&str; 6] = ["warehouse", "prefix", "token", "credential", "scope", "oauth2-server-uri"];

pub struct Session {
    client: Client,
    /// Without a query, or a `/` at the end.
    base: String,
    /// What messages call it.
    pub server: String,
    options: BTreeMap<String, String>,
    learned: Mutex<Learned>,
}

#[derive(Default)]
struct Learned {
    /// `BASE/v1/PREFIX`.
    root: Option<String>,
    token: Option<String>,
}

impl Session {
    // No message repeats the URL, which may hold a secret.
    pub fn new(url: &str) -> Result<Self, Error> {
        let refused = |cause: &str| Error::Refused(format!("the URL of the Iceberg catalog {cause}"));
        let parsed = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = parsed.ok_or_else(|| refused("is not http://HOST or https://HOST"))?;
        if !url.username().is_empty() || url.password().is_some() || url.fragment().is_some() {
            return Err(refused("has a user or a '#': write ?credential=ID:SECRET or ?token=TOKEN, percent-encoded"));
        }
        let mut options = BTreeMap::new();
        // Not as a form, in which the '+' of a token would be a space.
        for option in url.query().unwrap_or_default().split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or(("", ""));
            if !OPTIONS.contains(&name) {
                // Its name may be the rest of a secret with an '&' in it.
                return Err(refused(&format!("has an option other than {}", OPTIONS.join(", "))));
            }
            options.insert(name.to_owned(), percent_decode_str(value).decode_utf8_lossy().into_owned());
        }
        let has = |name: &str| options.contains_key(name);
        if has("token") && has("credential") {
            return Err(refused("has both token and credential: give one"));
        }
        if (has("scope") || has("oauth2-server-uri")) && !has("credential") {
            return Err(refused("has scope or oauth2-server-uri, which need credential"));
        }
        url.set_query(None);
        let base = url.as_str().trim_end_matches('/').to_owned();
        let server = format!("the Iceberg catalog at {base}");
        Ok(Self { client: http::client()?, base, server, options, learned: Mutex::default() })
    }

    fn learned(&self) -> MutexGuard<'_, Learned> {
        self.learned.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn token(&self) -> Result<Option<String>, Error> {
        let known = self.options.get("token").cloned().or_else(|| self.learned().token.clone());
        let (None, Some(credential)) = (&known, self.options.get("credential")) else { return Ok(known) };
        let (id, secret) = credential.split_once(':').unwrap_or(("", credential));
        let scope = self.options.get("scope").map_or("catalog", String::as_str);
        let form =
            [("grant_type", "client_credentials"), ("client_id", id), ("client_secret", secret), ("scope", scope)];
        let form: Vec<_> = form.into_iter().filter(|(_, value)| !value.is_empty()).collect();
        let url =
            self.options.get("oauth2-server-uri").cloned().unwrap_or_else(|| format!("{}/v1/oauth/tokens", self.base));
        let server = format!("the token server of {}", self.server);
        let answer = http::ask(&server, self.client.post(url).form(&form)).await?;
        let token = answer.body["access_token"].as_str().filter(|_| answer.is_success());
        let token = token.ok_or_else(|| answer.error(&server, "give a token for the credential"))?.to_owned();
        self.learned().token = Some(token.clone());
        Ok(Some(token))
    }

    async fn send_with_token(&self, request: RequestBuilder, is_read: bool) -> Result<Answer, Error> {
        let request = match self.token().await? {
            Some(token) => request.bearer_auth(token),
            None => request,
        };
        let server = &self.server;
        let answer = if is_read { http::ask(server, request).await? } else { http::send(server, request).await? };
        // Some gateways say 403 to a token that has expired.
        if matches!(answer.status, 401 | 403 | 419) {
            self.learned().token = None;
        }
        Ok(answer)
    }

    /// Gets a new token when the server says that the old one has expired.
    async fn send(&self, request: RequestBuilder, is_read: bool) -> Result<Answer, Error> {
        let again = request.try_clone().filter(|_| self.options.contains_key("credential"));
        match (self.send_with_token(request, is_read).await?, again) {
            (Answer { status: 401 | 419, .. }, Some(again)) => self.send_with_token(again, is_read).await,
            (answer, _) => Ok(answer),
        }
    }

    async fn root(&self) -> Result<String, Error> {
        let known = self.learned().root.clone();
        if let Some(root) = known {
            return Ok(root);
        }
        let query: Vec<_> = self.options.get_key_value("warehouse").into_iter().collect();
        let answer = self.send(self.client.get(format!("{}/v1/config", self.base)).query(&query), true).await?;
        if !answer.is_success() || !answer.body.is_object() {
            return Err(answer.error(&self.server, "give its configuration"));
        }
        let prefix = answer.body["overrides"]["prefix"].as_str().or(self.options.get("prefix").map(String::as_str));
        let prefix = prefix.or(answer.body["defaults"]["prefix"].as_str()).unwrap_or_default();
        let root = format!("{}/v1/{}", self.base, prefix.trim_matches('/')).trim_end_matches('/').to_owned();
        self.learned().root = Some(root.clone());
        Ok(root)
    }

    /// A POST if there is a body. The path is escaped already.
    pub async fn call(&self, path: &str, body: Option<&Value>) -> Result<Answer, Error> {
        let url = format!("{}/{path}", self.root().await?);
        let request = match body {
            Some(body) => self.client.post(url).json(body),
            None => self.client.get(url),
        };
        self.send(request, body.is_none()).await
    }
}
