use std::time::Duration;

use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, SdkConfig};
use aws_types::service_config::ServiceConfigKey;
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    DynamoDb,
    Ec2,
    Ecs,
    Glue,
    Lambda,
    Route53,
    S3,
}

impl Service {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::DynamoDb => "DynamoDB",
            Self::Ec2 => "EC2",
            Self::Ecs => "ECS",
            Self::Glue => "Glue",
            Self::Lambda => "Lambda",
            Self::Route53 => "Route 53",
            Self::S3 => "S3",
        }
    }

    pub(crate) fn endpoint_variable(self) -> String {
        format!("AWS_ENDPOINT_URL_{}", self.name().to_uppercase().replace(' ', "_"))
    }

    /// The endpoint that the environment or the profile puts in place of AWS's own.
    pub fn custom_endpoint(self, config: &SdkConfig) -> Option<String> {
        let key = ServiceConfigKey::builder().service_id(self.name()).env("AWS_ENDPOINT_URL").profile("endpoint_url");
        let own = config.service_config().and_then(|settings| settings.load_config(key.build().ok()?));
        own.or_else(|| config.endpoint_url().map(str::to_owned))
    }
}

/// AWS's own endpoint, for a service that is called without its SDK.
pub fn public_endpoint(prefix: &str, region: &str) -> String {
    let ending = match region.split('-').next() {
        Some("cn") => "com.cn",
        Some("eusc") => "eu",
        _ => "com",
    };
    format!("https://{prefix}.{region}.amazonaws.{ending}/")
}

/// The SDK's standard chain, or a sentence that says what it lacks for these services.
pub async fn load_config(services: &[Service]) -> Result<SdkConfig, String> {
    let config = aws_config::load_defaults(BehaviorVersion::latest()).await;
    if config.region().is_none_or(|region| region.as_ref().is_empty()) {
        return Err("no AWS region is set: set AWS_REGION, or a region in the AWS profile".to_owned());
    }
    for service in services {
        let is_http = |url: Url| matches!(url.scheme(), "http" | "https");
        if let Some(endpoint) = service.custom_endpoint(&config).filter(|url| !Url::parse(url).is_ok_and(is_http)) {
            return Err(format!(
                "the {} endpoint {endpoint:?} is not a URL: set {} to http://HOST:PORT or https://HOST, or unset it",
                service.name(),
                service.endpoint_variable()
            ));
        }
    }
    Ok(config)
}

/// The SDK's own default is to wait for an answer for ever.
pub fn timeouts(attempt: Duration) -> TimeoutConfig {
    TimeoutConfig::builder().connect_timeout(CONNECT_TIMEOUT).operation_attempt_timeout(attempt).build()
}

#[cfg(test)]
#[test]
fn each_partition_has_its_own_domain() {
    assert_eq!(public_endpoint("ec2", "eu-west-1"), "https://ec2.eu-west-1.amazonaws.com/");
    assert_eq!(public_endpoint("ec2", "us-gov-west-1"), "https://ec2.us-gov-west-1.amazonaws.com/");
    assert_eq!(public_endpoint("ec2", "cn-north-1"), "https://ec2.cn-north-1.amazonaws.com.cn/");
    assert_eq!(public_endpoint("glue", "eusc-de-east-1"), "https://glue.eusc-de-east-1.amazonaws.eu/");
}
