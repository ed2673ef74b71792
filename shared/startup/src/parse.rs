//! Reading flags and `WADI_*` variables, so that none is silently ignored.

use std::collections::BTreeSet;
use std::env;

use clap::error::{ContextKind, ErrorKind};
use clap::{Command, Parser};

/// The command line and the variables. Prints help and usage errors itself, and exits.
pub fn parse<P: Parser>() -> Result<P, String> {
    P::try_parse().map_err(|error| match error.kind() {
        ErrorKind::InvalidValue | ErrorKind::ValueValidation => one_line(&error),
        _ => error.exit(),
    })
}

/// The variables alone, for a function.
pub fn parse_variables<P: Parser>() -> Result<P, String> {
    P::try_parse_from(["function"]).map_err(|error| one_line(&error))
}

/// Clap names only the flag, even when the value came from its variable.
fn one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let paragraph = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    let line = paragraph.lines().map(str::trim).collect::<Vec<_>>().join(" ");
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let usage = context(ContextKind::InvalidArg);
    let flag = usage.trim_start_matches('-').split([' ', '[']).next().unwrap_or_default();
    let variable = format!("WADI_{}", flag.to_uppercase().replace('-', "_"));
    if env::var(&variable).is_ok_and(|value| value == context(ContextKind::InvalidValue)) {
        return format!("{variable}: {line}");
    }
    line
}

/// The variables that a command and its subcommands read.
pub fn variables_of(command: &Command) -> BTreeSet<String> {
    let own = command.get_arguments().filter_map(|flag| Some(flag.get_env()?.to_str()?.to_owned()));
    own.chain(command.get_subcommands().flat_map(variables_of)).collect()
}

/// A warning and not an error, since platforms make such variables: Kubernetes does for a service named `wadi`.
pub fn warn_of_unknown_variables(command: &Command) {
    let known = variables_of(command);
    for name in env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned()).collect::<BTreeSet<_>>() {
        if name.to_uppercase().starts_with("WADI_") && !name.starts_with("WADI_TEST_") && !known.contains(&name) {
            tracing::warn!("{} is not a setting of {}, and has no effect", name.escape_debug(), command.get_name());
        }
    }
}
