//! Asks many proxies the same thing at once.

mod https;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
    sync::Arc,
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
    unversioned::{
        resolver::DefaultResolver,
        transport::{Connector, TcpConnector},
    },
};

use self::https::Https;
use super::{Failure, table::plain};
use crate::{
    admin::INSTANCE,
    config::{self, ADMIN_PORT},
    tls::{self, Secret},
    topology::settings::Contact,
};

const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_THREADS: usize = 256;
const MAX_ANSWER: u64 = 64 << 20;

#[derive(Clone, Debug, Args)]
pub(super) struct Addresses {
    /// A proxy's admin address, with https:// for TLS. Repeat it, or give a name with many addresses, for many proxies
    #[arg(long = "admin", value_name = "HOST:PORT", default_value = "127.0.0.1:9180")]
    #[arg(env = "CQL_THROTTLE_ADMIN", value_delimiter = ',', value_parser = parse_address)]
    addresses: Vec<Address>,
    /// The file that holds the proxies' admin token
    #[arg(long, value_name = "FILE", env = "CQL_THROTTLE_TOKEN_FILE")]
    token_file: Option<PathBuf>,
    /// Use TLS, and trust the authorities in this PEM file in place of the system's
    #[arg(long, value_name = "FILE", env = "CQL_THROTTLE_CA_FILE")]
    ca_file: Option<PathBuf>,
}

#[derive(Clone, Debug)]
struct Address {
    contact: Contact,
    is_secure: bool,
}

fn parse_address(text: &str) -> Result<Address, String> {
    let text = text.trim().trim_end_matches('/');
    let secure = text.strip_prefix("https://");
    let contact = config::server(secure.unwrap_or(text.trim_start_matches("http://")), ADMIN_PORT)?;
    Ok(Address { contact, is_secure: secure.is_some() })
}

pub(super) struct Proxies {
    /// Each address has its own HTTP client, since TLS checks the name that was given.
    addresses: Vec<(Contact, Agent)>,
    token: Option<Secret>,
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
    pub(super) fn check(all: &[Self]) -> Result<(), Failure> {
        let lines: String = all.iter().map(|one| format!("\n  {}: {}", one.admin, one.error)).collect();
        if all.is_empty() { Ok(()) } else { Err(Failure::other(format!("no answer from:{lines}"))) }
    }
}

impl Addresses {
    pub(super) fn open(self) -> Result<Proxies, Failure> {
        self.open_with(TIMEOUT)
    }

    /// Each proxy has `timeout` for its whole answer.
    pub(super) fn open_with(self, timeout: Duration) -> Result<Proxies, Failure> {
        let config = Agent::config_builder()
            .timeout_global(Some(timeout))
            .timeout_connect(Some(TIMEOUT))
            .http_status_as_error(false);
        // The token must go to the address that was given, and no other.
        let config = config.proxy(None).max_redirects(0).max_idle_connections(0).build();
        let trust =
            tls::Client { authorities: self.ca_file.map(tls::Authorities::Pem), ..tls::Client::default() };
        let needs_tls = |address: &Address| address.is_secure || trust.authorities.is_some();
        let connector = self.addresses.iter().any(needs_tls).then(|| tls::Connector::load(&trust));
        let connector = connector.transpose().map_err(Failure::usage)?.map(Arc::new);
        let with_agent = |address: &Address| {
            let agent = match connector.clone().filter(|_| needs_tls(address)) {
                Some(connector) => {
                    let https = Https { connector, host: address.contact.host.clone() };
                    let transport = ().chain(TcpConnector::default()).chain(https);
                    Agent::with_parts(config.clone(), transport, DefaultResolver::default())
                }
                None => config.clone().into(),
            };
            (address.contact.clone(), agent)
        };
        Ok(Proxies {
            addresses: self.addresses.iter().map(with_agent).collect(),
            token: self.token_file.as_deref().map(Secret::read_token).transpose().map_err(Failure::usage)?,
        })
    }
}

impl Proxies {
    pub(super) fn get<T: DeserializeOwned + Send>(&self, path: &str) -> Answers<T> {
        self.ask(&Method::GET, path, "")
    }

    /// Names are looked up each time, since pods come and go.
    pub(super) fn ask<T: DeserializeOwned + Send>(
        &self,
        method: &Method,
        path: &str,
        json: &str,
    ) -> Answers<T> {
        let mut targets = BTreeMap::new();
        let mut unanswered = Vec::new();
        for (address, agent) in &self.addresses {
            match (address.host.as_str(), address.port).to_socket_addrs() {
                // Proxies listen on 127.0.0.1 by default, so ::1 would be reported as one that is down.
                _ if address.host == "localhost" => {
                    targets.extend([(SocketAddr::from((Ipv4Addr::LOCALHOST, address.port)), agent)])
                }
                Ok(found) => targets.extend(found.map(|target| (target, agent))),
                Err(error) => {
                    unanswered.push(Unanswered { admin: address.to_string(), error: error.to_string() })
                }
            }
        }
        let targets = Vec::from_iter(targets);
        let outcomes: Vec<_> = thread::scope(|scope| {
            let ask = |(target, agent): &(SocketAddr, &Agent)| {
                (target.to_string(), self.ask_one(agent, *target, method, path, json))
            };
            let shares = targets.chunks(targets.len().div_ceil(MAX_THREADS).max(1));
            let threads: Vec<_> =
                shares.map(|share| scope.spawn(move || share.iter().map(ask).collect::<Vec<_>>())).collect();
            threads
                .into_iter()
                .flat_map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        });
        let mut answered = Vec::new();
        let mut instances = BTreeSet::new();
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
        agent: &Agent,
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
            "" => agent.run(request.body(())?),
            _ => agent.run(request.header(CONTENT_TYPE, "application/json").body(json)?),
        }
        .map_err(|error| match error {
            ureq::Error::Protocol(_) => format!("{error}; if the address has TLS, write https:// before it"),
            _ => error.to_string(),
        })?;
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
