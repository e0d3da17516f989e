//! Asks many proxies the same thing at once.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
    thread,
    time::Duration,
};

use clap::Args;
use serde::{Serialize, de::DeserializeOwned};
use ureq::{
    Agent,
    http::{
        Method, Request,
        header::{AUTHORIZATION, CONTENT_TYPE},
    },
};

use super::{Failure, table::plain};
use crate::{
    admin::INSTANCE,
    config::{self, DEFAULT_ADMIN_LISTEN, Secret},
    topology::settings::Contact,
};

const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_THREADS: usize = 256;
const MAX_ANSWER: u64 = 64 << 20;

#[derive(Debug, Args)]
pub(super) struct Addresses {
    /// A proxy's admin address. Repeat it, or give a name with many addresses, for many proxies
    #[arg(long = "admin", value_name = "HOST:PORT", default_value = "127.0.0.1:9180")]
    #[arg(env = "CQL_THROTTLE_ADMIN", value_delimiter = ',', value_parser = parse_address)]
    addresses: Vec<Contact>,
    /// The file that holds the proxies' admin token
    #[arg(long, value_name = "FILE", env = "CQL_THROTTLE_TOKEN_FILE")]
    token_file: Option<PathBuf>,
}

fn parse_address(text: &str) -> Result<Contact, String> {
    config::server(text.trim().trim_start_matches("http://").trim_end_matches('/'), DEFAULT_ADMIN_LISTEN.1)
}

pub(super) struct Proxies {
    addresses: Vec<Contact>,
    token: Option<Secret>,
    agent: Agent,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(super) struct Unanswered {
    pub admin: String,
    pub error: String,
}

pub(super) struct Answers<T> {
    /// With the address of each proxy.
    pub answered: Vec<(String, T)>,
    pub unanswered: Vec<Unanswered>,
}

impl Unanswered {
    /// A failure that names them, if there are any.
    pub fn check(all: &[Self]) -> Result<(), Failure> {
        let lines: String = all.iter().map(|one| format!("\n  {}: {}", one.admin, one.error)).collect();
        if all.is_empty() { Ok(()) } else { Err(Failure::other(format!("no answer from:{lines}"))) }
    }
}

impl Addresses {
    pub fn open(self) -> Result<Proxies, Failure> {
        let config = Agent::config_builder().timeout_global(Some(TIMEOUT)).http_status_as_error(false);
        Ok(Proxies {
            addresses: self.addresses,
            token: self.token_file.as_deref().map(Secret::read_token).transpose().map_err(Failure::usage)?,
            // The token must go to the address that was given, and no other.
            agent: config.proxy(None).max_redirects(0).max_idle_connections(0).build().into(),
        })
    }
}

impl Proxies {
    pub fn get<T: DeserializeOwned + Send>(&self, path: &str) -> Answers<T> {
        self.ask(&Method::GET, path, "")
    }

    /// Names are looked up each time, since pods come and go.
    pub fn ask<T: DeserializeOwned + Send>(&self, method: &Method, path: &str, json: &str) -> Answers<T> {
        let (mut targets, mut unanswered) = (BTreeSet::new(), Vec::new());
        for address in &self.addresses {
            match (address.host.as_str(), address.port).to_socket_addrs() {
                // Its IPv6 address would be reported as a proxy that is down.
                _ if address.host == "localhost" => {
                    targets.extend([SocketAddr::from((Ipv4Addr::LOCALHOST, address.port))])
                }
                Ok(found) => targets.extend(found),
                Err(error) => {
                    unanswered.push(Unanswered { admin: address.to_string(), error: error.to_string() })
                }
            }
        }
        let targets = Vec::from_iter(targets);
        let outcomes: Vec<_> = thread::scope(|scope| {
            let ask = |target: &SocketAddr| (target.to_string(), self.ask_one(*target, method, path, json));
            let shares = targets.chunks(targets.len().div_ceil(MAX_THREADS).max(1));
            let threads: Vec<_> =
                shares.map(|share| scope.spawn(move || share.iter().map(ask).collect::<Vec<_>>())).collect();
            threads
                .into_iter()
                .flat_map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        });
        let (mut answered, mut instances) = (Vec::new(), BTreeSet::new());
        for (admin, outcome) in outcomes {
            match outcome {
                Ok((instance, answer)) => {
                    answered.extend(instances.insert(instance).then_some((admin, answer)))
                }
                Err(error) => unanswered.push(Unanswered { admin, error: plain(&error.to_string()) }),
            }
        }
        Answers { answered, unanswered }
    }

    fn ask_one<T: DeserializeOwned>(
        &self,
        target: SocketAddr,
        method: &Method,
        path: &str,
        json: &str,
    ) -> Result<(Vec<u8>, T), Box<dyn std::error::Error + Send + Sync>> {
        let mut request = Request::builder().method(method).uri(format!("http://{target}{path}"));
        if let Some(Secret(token)) = &self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let mut response = match json {
            "" => self.agent.run(request.body(())?),
            _ => self.agent.run(request.header(CONTENT_TYPE, "application/json").body(json)?),
        }?;
        let instance = response
            .headers()
            .get(INSTANCE)
            .ok_or("this is not the admin address of a proxy that has this command")?;
        let instance = instance.as_bytes().to_vec();
        let text = response.body_mut().with_config().limit(MAX_ANSWER).read_to_string()?;
        if !response.status().is_success() {
            return Err(format!("{}: {}", response.status(), text.trim()).into());
        }
        Ok((instance, serde_json::from_str(&text)?))
    }
}

/// Adds up the rows that have the same key.
pub(super) fn merge<T: Default, K: Ord>(
    rows: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
    add: impl Fn(&mut T, T),
) -> Vec<T> {
    let mut sums = BTreeMap::new();
    rows.into_iter().for_each(|row| add(sums.entry(key(&row)).or_default(), row));
    sums.into_values().collect()
}
