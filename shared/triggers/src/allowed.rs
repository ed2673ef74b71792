//! The operator's list of the targets that are allowed.

use std::str::FromStr;

use crate::Target;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Entry {
    Exact(String),
    /// It reaches past the `/` after a URL's host, or past an ARN's `:function:`.
    Prefix(String),
}

/// Empty, it allows nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Allowed(Vec<Entry>);

impl Allowed {
    pub fn check(&self, target: &Target) -> Result<(), String> {
        let allows = |entry: &Entry| match entry {
            Entry::Exact(exact) => target.as_str() == exact,
            Entry::Prefix(prefix) => target.as_str().starts_with(prefix),
        };
        if self.0.iter().any(allows) {
            return Ok(());
        }
        Err(format!("{} is not an allowed target: add it to WADI_ALLOWED_TARGETS", target.shown()))
    }
}

impl FromStr for Allowed {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let entries = (1..).zip(list.split(',').map(str::trim)).filter(|(_, text)| !text.is_empty());
        let read = |(number, text)| entry(text).map_err(|cause| format!("in entry {number}, {cause}"));
        entries.map(read).collect::<Result<_, _>>().map(Self)
    }
}

fn entry(text: &str) -> Result<Entry, String> {
    const MISPLACED: &str = "a * may only end a URL's path or query, or a function's name";
    let stem = text.strip_suffix('*');
    if stem.unwrap_or(text).contains('*') {
        return Err(MISPLACED.to_owned());
    }
    let Some(stem) = stem else { return Ok(Entry::Exact(text.parse::<Target>()?.as_str().to_owned())) };
    // With a letter in the star's place, a prefix that stops inside the host gains a "/" after that letter.
    let sample: Target = format!("{stem}x").parse().map_err(|cause| format!("{cause}; {MISPLACED}"))?;
    sample.as_str().strip_suffix('x').map(|prefix| Entry::Prefix(prefix.to_owned())).ok_or(MISPLACED.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    const FUNCTIONS: &str = "arn:aws:lambda:eu-west-1:123456789012:function:";

    fn allows(list: &str, target: &str) -> bool {
        let allowed: Allowed = list.parse().unwrap();
        target.parse().and_then(|target| allowed.check(&target)).is_ok()
    }

    #[test]
    fn a_prefix_allows_what_is_under_it_however_that_is_spelt() {
        for target in ["https://hooks.example/in/", "HTTPS://Hooks.Example:443/in/a/../b?key=1"] {
            assert!(allows(" ,https://HOOKS.example/in/* ,", target), "{target}");
        }
    }

    #[test]
    fn no_spelling_leaves_the_host_or_the_path() {
        for target in [
            "http://hooks.example/in/a",
            "https://hooks.example:8443/in/a",
            "https://hooks.example.other.example/in/a",
            "https://hooks.example@other.example/in/a",
            "https://hooks.example:443@other.example/in/a",
            "https://user@hooks.example/in/a",
            "https://hooks.example\\@other.example/in/a",
            "https://other.example/https://hooks.example/in/a",
            "https://other.example#https://hooks.example/in/a",
            "https://hooks.example/inside",
            "https://hooks.example/in/../admin",
            "https://hooks.example/in/%2E%2e/admin",
            "https://hooks.example/in/.\t./admin",
            "https://hooks.example/in/..%2Fadmin",
            "https://hooks.example/in/..%5cadmin",
            "https://hooks.example/in/%252e%252e/admin",
            "https://hooks.example/in/..;/admin",
            "https://hooks.example/in/a\r\nHost: other.example",
            "file:///in/a",
            "",
        ] {
            assert!(!allows("https://hooks.example/in/*", target), "{target}");
        }
    }

    #[test]
    fn an_entry_without_a_star_allows_itself_alone() {
        let list = format!("https://hooks.example,{FUNCTIONS}a,{FUNCTIONS}team-*");
        let function = |name: &str| allows(&list, &format!("{FUNCTIONS}{name}"));

        assert!(allows(&list, "https://hooks.example/") && function("a") && function("team-b:$LATEST"));
        assert!(!allows(&list, "https://hooks.example/a") && !allows(&list, "https://hooks.example/?a"));
        assert!(!function("ab") && !function("a:live") && !function("team-b/../c") && !function("team"));
        assert!(!allows("", "https://hooks.example/"));
    }

    #[test]
    fn a_star_that_could_cover_another_host_or_account_is_refused() {
        for entry in [
            "*",
            "https://*",
            "https://hooks.example*",
            "https://hooks.example:80*",
            "https://*.example/",
            "arn:aws:lambda:*",
            "arn:aws:lambda:eu-west-1:*:function:a",
        ] {
            let error = format!("https://hooks.example/,{entry}").parse::<Allowed>().unwrap_err();

            assert!(error.starts_with("in entry 2, ") && error.contains("a * may only end"), "{entry}: {error}");
        }
    }
}
