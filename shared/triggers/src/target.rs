//! What a trigger delivers to. A URL is judged in the form in which it is then sent.

use std::str::FromStr;

use url::Url;

/// Some servers decode these before they resolve `..`, or cut a segment at `;`, and so leave the path that was judged.
const AMBIGUOUS_IN_PATH: [&str; 7] = ["%2f", "%5c", "%2e", "%25", "%00", "%3b", ";"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Function { arn: String, region: String },
    Url(Url),
}

impl Target {
    pub fn function(arn: &str) -> Result<Self, String> {
        let is_plain = |part: &&str| {
            !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.$".contains(&byte))
        };
        let parts: Vec<&str> = arn.split(':').collect();
        match parts[..] {
            ["arn", _, "lambda", region, account, "function", _]
            | ["arn", _, "lambda", region, account, "function", _, _]
                if parts.iter().all(is_plain)
                    // The region becomes part of a host name.
                    && region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
                    && account.len() == 12
                    && account.bytes().all(|byte| byte.is_ascii_digit()) =>
            {
                Ok(Self::Function { arn: arn.to_owned(), region: region.to_owned() })
            }
            _ => Err(format!("{arn:?} is not a function's ARN: give arn:aws:lambda:REGION:ACCOUNT:function:NAME")),
        }
    }

    /// An error never repeats the URL, which may hold a credential.
    pub fn url(text: &str) -> Result<Self, String> {
        if text.chars().any(|c| c.is_whitespace() || c.is_control() || c == '\\') {
            return Err("the URL has a space, a control character or a backslash".to_owned());
        }
        let url = Url::parse(text).map_err(|cause| format!("the URL can't be read: {cause}"))?;
        let path = url.path().to_ascii_lowercase();
        if !matches!(url.scheme(), "http" | "https") {
            Err("the URL must start with https:// or http://".to_owned())
        } else if !url.username().is_empty() || url.password().is_some() || url.fragment().is_some() {
            Err("the URL may have no user, password or fragment".to_owned())
        } else if let Some(found) = AMBIGUOUS_IN_PATH.iter().find(|part| path.contains(**part)) {
            Err(format!("the URL's path has {found}, which servers read in different ways"))
        } else {
            Ok(Self::Url(url))
        }
    }

    /// The one form that is stored and compared.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Function { arn, .. } => arn,
            Self::Url(url) => url.as_str(),
        }
    }

    /// For messages: without a URL's query.
    pub(crate) fn shown(&self) -> &str {
        self.as_str().split('?').next().unwrap_or_default()
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.starts_with("arn:") { Self::function(text) } else { Self::url(text) }
    }
}
