//! A task's public address, which only EC2 knows. One call does not justify that service's very large SDK.

use std::net::Ipv4Addr;
use std::time::SystemTime;

use aws_config::SdkConfig;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4;
use lambda_runtime::Error;
use url::form_urlencoded;
use wadi_aws::{Service, public_endpoint};

const FORM: (&str, &str) = ("content-type", "application/x-www-form-urlencoded; charset=utf-8");

pub struct Ec2 {
    http: reqwest::Client,
    config: SdkConfig,
}

impl Ec2 {
    pub fn new(config: &SdkConfig) -> Result<Self, Error> {
        // A connection does not survive the freezing of a function, and nothing here retries.
        let http = reqwest::Client::builder().timeout(crate::ATTEMPT_TIMEOUT).pool_max_idle_per_host(0).build()?;
        Ok(Self { http, config: config.clone() })
    }

    /// `None` if the interface has none, or is gone.
    pub async fn public_address(&self, network_interface: &str) -> Result<Option<String>, Error> {
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("Action", "DescribeNetworkInterfaces"), ("Version", "2016-11-15")])
            .extend_pairs([("Filter.1.Name", "network-interface-id"), ("Filter.1.Value.1", network_interface)])
            .finish();
        let xml = self.post(form).await?;
        Ok(element(&xml, "publicIp").map(str::parse::<Ipv4Addr>).transpose()?.map(|address| address.to_string()))
    }

    async fn post(&self, form: String) -> Result<String, Error> {
        let region = self.config.region().map_or("", AsRef::as_ref);
        let url = Service::Ec2.custom_endpoint(&self.config).unwrap_or_else(|| public_endpoint("ec2", region));
        let provider = self.config.credentials_provider().ok_or("there are no AWS credentials")?;
        let identity = provider.provide_credentials().await?.into();
        let signer = v4::SigningParams::builder().identity(&identity).region(region).name("ec2");
        let signer = signer.time(SystemTime::now()).settings(SigningSettings::default()).build()?.into();
        let signable = SignableRequest::new("POST", &url, [FORM].into_iter(), SignableBody::Bytes(form.as_bytes()))?;
        let (signature, _) = sign(signable, &signer)?.into_parts();

        let headers = [FORM].into_iter().chain(signature.headers());
        let request = headers.fold(self.http.post(&url), |request, (name, value)| request.header(name, value));
        let answer = request.body(form).send().await.map_err(|error| format!("EC2: {error}"))?;
        let (status, xml) = (answer.status(), answer.text().await?);
        if !status.is_success() {
            let [code, message] = ["Code", "Message"].map(|name| element(&xml, name).unwrap_or_default());
            return Err(format!("EC2: HTTP {status} {code} {message}").into());
        }
        Ok(xml)
    }
}

/// The text of the first such element. Other text cannot be taken for one, since XML escapes its `<`.
fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}
