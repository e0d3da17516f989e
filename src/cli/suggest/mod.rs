//! `suggest`: draws limits from the recorded traffic, or tries a file's limits on it.

mod draft;
mod evidence;
#[cfg(test)]
mod tests;
mod trial;

use std::{
    io::{self, Write},
    path::PathBuf,
    time::Duration,
};

use clap::Args;

use self::evidence::Traffic;
use super::{
    Failure, past,
    proxies::{Addresses, Answers, Proxies, Unanswered},
};
use crate::{
    config::{self, Config},
    history::Query,
    telemetry::status::Status,
};

#[derive(Debug, Args)]
pub(super) struct Suggest {
    #[command(flatten)]
    proxies: Addresses,
    /// How far back; minutes are kept for two days
    #[arg(long, value_name = "DURATION", default_value = "2d", value_parser = humantime::parse_duration)]
    since: Duration,
    /// The proxies' file, which is printed with the suggestions added
    #[arg(short, long, value_name = "FILE", env = "CQL_THROTTLE_CONFIG")]
    config: Option<PathBuf>,
    /// Tell what this file's limits would have held back
    #[arg(long = "try", value_name = "FILE")]
    trial: Option<PathBuf>,
}

impl Suggest {
    pub(super) fn run(self) -> Result<(), Failure> {
        let tried = self.trial.as_deref().map(Config::load).transpose()?;
        let Answers { answered, unanswered } =
            past::ask(self.proxies.clone(), Query { by_minute: true, ..past::since(self.since) })?;
        // A limit that left out one proxy's peaks would be too low for it.
        Unanswered::check(&unanswered)?;
        let traffic =
            Traffic::of(answered.into_iter().map(|(_, report)| report).collect()).ok_or_else(|| {
                Failure::other("no requests have been recorded yet; try again after a day of traffic")
            })?;
        let text = match (tried, &self.config) {
            (Some(config), _) => trial::report(&config.policy, &traffic),
            (None, Some(file)) => draft::write(&config::read_file(file)?, &traffic)
                .map_err(|problem| Failure::usage(format!("{}: {problem}", file.display())))?,
            (None, None) => {
                draft::write(&stand_in(&self.proxies.open()?), &traffic).map_err(Failure::other)?
            }
        };
        traffic.doubt().into_iter().for_each(|doubt| eprintln!("warning: {doubt}"));
        Ok(io::stdout().write_all(text.as_bytes())?)
    }
}

/// The least that a file needs, for suggestions that have none to be added to.
fn stand_in(proxies: &Proxies) -> String {
    let statuses = proxies.get::<Status>("/status").answered;
    let node = statuses.into_iter().flat_map(|(_, status)| status.nodes).map(|node| node.name).next();
    format!(
        "# This table stands in for your own settings. With --config FILE, the suggestions are added to those.\n\
         [cassandra]\nnodes = [{}]\n",
        toml::Value::from(node.unwrap_or("127.0.0.1:9042".into()))
    )
}
