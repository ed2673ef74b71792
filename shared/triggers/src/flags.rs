use clap::Args;
use wadi_broker::Broker;

use crate::{Allowed, Nudges};

#[derive(Args, Debug)]
pub struct AllowedFlag {
    /// What triggers may deliver to: function ARNs and URLs, with commas between; one that ends in * is a prefix
    #[arg(long, env = "WADI_ALLOWED_TARGETS", value_name = "LIST", default_value = "", global = true)]
    // A URL may hold a credential.
    #[arg(hide_env_values = true, hide_default_value = true)]
    allowed_targets: String,
}

impl AllowedFlag {
    pub fn allowed(&self) -> Result<Allowed, String> {
        self.allowed_targets.parse().map_err(|cause| format!("WADI_ALLOWED_TARGETS: {cause}"))
    }
}

#[derive(Args, Debug)]
pub struct NudgeFlag {
    /// On AWS, the name or ARN of Wadi's trigger function, which is invoked when a trigger has records to deliver
    #[arg(long, env = "WADI_TRIGGER_FUNCTION", value_name = "NAME", global = true)]
    trigger_function: Option<String>,
}

impl NudgeFlag {
    /// Templates pass an empty variable when there are no triggers.
    pub fn function(&self) -> Option<String> {
        self.trigger_function.clone().filter(|function| !function.is_empty())
    }

    pub fn connect(&self, broker: &Broker) {
        Nudges::to(self.function(), None).connect(broker);
    }
}
