use std::io::{self, IsTerminal};

use clap::{Args, ValueEnum};
use tracing_subscriber::EnvFilter;

#[derive(Args, Debug, Default)]
pub struct LogFlags {
    /// The least severe events to log, on standard error
    #[arg(
        long,
        env = "WADI_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info",
        ignore_case = true,
        global = true
    )]
    log_level: Level,

    /// How events are written [default: text]
    #[arg(long, env = "WADI_LOG_FORMAT", value_name = "FORMAT", ignore_case = true, global = true)]
    log_format: Option<LogFormat>,
}

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
enum Level {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
    Trace,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl LogFlags {
    /// Call it once. `RUST_LOG` adds to the filter, which is how to hear from libraries.
    pub fn start(&self, default_format: LogFormat) {
        let extra = std::env::var("RUST_LOG").unwrap_or_default();
        // Lambda's runtime opens the span that carries the request id. No log level hides the audit events.
        let filter = format!("error,lambda_runtime=info,wadi={:?},wadi::audit=info,{extra}", self.log_level);
        let logger = tracing_subscriber::fmt().with_env_filter(EnvFilter::new(filter)).with_writer(io::stderr);
        // Its report of a closed standard error would be a panic.
        let logger = logger.log_internal_errors(false);
        match self.log_format.unwrap_or(default_format) {
            LogFormat::Text => {
                let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
                logger.with_ansi(colour).with_target(false).init();
            }
            LogFormat::Json => logger.json().flatten_event(true).with_span_list(false).init(),
        }
    }
}
