//! What every program does first. It knows no storage, so the Lambda front can link it.

mod dotenv;
mod flags;
mod lake;
mod logging;
mod parse;
mod server;

use std::io::Write;
use std::process::ExitCode;

pub use dotenv::decode_text;
pub use flags::{AccessFlags, HandlerFlags, ListenFlags, TokenFlags, unless_empty};
pub use lake::LakeFlags;
pub use logging::{LogFlags, LogFormat};
pub use parse::{parse, parse_variables, variables_of, warn_of_unknown_variables};
pub use server::{announce, stop_signal};

/// Why a program stops: one sentence that names the cause and the cure.
pub type Fatal = Box<dyn std::error::Error + Send + Sync>;

/// The body of a command's `main`: loads `.env`, runs `program`, and reports its error.
pub fn run(program: impl Future<Output = Result<(), Fatal>>) -> ExitCode {
    // Changing the environment is safe only before there are other threads.
    let result = dotenv::load().map_err(Fatal::from).and_then(|()| tokio::runtime::Runtime::new()?.block_on(program));
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            drop(writeln!(std::io::stderr(), "error: {error}"));
            ExitCode::FAILURE
        }
    }
}

/// Prints a line. Unlike `println!`, it survives a reader that has gone.
pub fn say(line: impl std::fmt::Display) {
    drop(writeln!(std::io::stdout(), "{line}"));
}
