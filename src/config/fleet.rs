//! `[fleet]`, `[etcd]` and the keys of a quota.

use std::path::PathBuf;

use super::{
    ConfigError, addresses,
    document::{Entry, Table},
    keys::{self, Section},
    secrets, units, words,
};
use crate::{
    policy::{Quota, QuotaTerms},
    tls,
};

pub const QUOTA_SERVER_PORT: u16 = 9181;
const MAX_PROXIES: u64 = 1_000_000;
const DEFAULT_SPOOL_SIZE: u64 = 16 << 20;
const MIN_SPOOL_SIZE: u64 = 1024;
const MAX_SPOOL_SIZE: u64 = 256 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fleet {
    pub name: String,
    /// Only a quota server can be without one.
    pub store: Option<Remote>,
    pub terms: QuotaTerms,
    pub max_spool_size: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Etcd {
    pub remote: Remote,
    pub prefix: String,
}

/// A service that any of several addresses leads to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Remote {
    /// Never empty, and all with one scheme.
    pub urls: Vec<String>,
    pub user: Option<String>,
    pub password_file: Option<PathBuf>,
    pub tls: Option<tls::Client>,
}

impl Remote {
    pub fn scheme(&self) -> &str {
        self.urls.first().map_or("", |url| scheme(url))
    }

    pub fn is_grpc(&self) -> bool {
        self.scheme().starts_with("grpc")
    }
}

fn scheme(url: &str) -> &str {
    url.split_once("://").unwrap_or_default().0
}

/// It goes into keys in the store and into paths.
pub fn name(text: &str) -> Result<String, String> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if is_plain && (1..=64).contains(&text.len()) && !text.starts_with('.') {
        return Ok(text.into());
    }
    Err(format!("{text:?} cannot name a fleet; use up to 64 letters, digits, \"-\", \"_\" and \".\""))
}

pub fn store_url(text: &str) -> Result<String, String> {
    let port = if text.trim().to_ascii_lowercase().starts_with("grpc") { QUOTA_SERVER_PORT } else { 6379 };
    addresses::url(text, &["redis", "rediss", "valkey", "valkeys", "grpc", "grpcs"], port)
}

fn read_remote(
    table: &Table<'_>,
    key: &'static str,
    tls: &'static Section,
    url: fn(&str) -> Result<String, String>,
) -> Result<Option<Remote>, ConfigError> {
    let Some(urls) = table.read(key, |entry| entry.list(url))? else { return Ok(None) };
    let mut remote = Remote {
        urls,
        user: table.text("user", |text| Ok(text.to_owned()))?,
        password_file: table.read("password_file", Entry::path)?,
        tls: secrets::read_client(&table.section(tls)?)?,
    };
    let first = remote.scheme();
    let is_secure = ["rediss", "valkeys", "grpcs", "https"].contains(&first);
    let (key, problem) = match &remote {
        _ if remote.urls.iter().any(|url| scheme(url) != first) => {
            (key, format!("all must start with {first}://, as the first does"))
        }
        Remote { tls: Some(_), .. } if !is_secure => {
            (key, format!("{first}:// is plain text; write {first}s://, or remove [{}]", tls.path))
        }
        Remote { user: Some(_), password_file: None, .. } => {
            ("user", "the user needs a password; add password_file".into())
        }
        Remote { password_file: Some(_), .. } if remote.is_grpc() => (
            "password_file",
            "a quota server takes no password; use client certificates, under [fleet.tls]".into(),
        ),
        _ => {
            remote.tls = is_secure.then(|| remote.tls.take().unwrap_or_default());
            return Ok(Some(remote));
        }
    };
    Err(table.error(key, problem))
}

pub(super) fn read_fleet(top: &Table<'_>) -> Result<Option<Fleet>, ConfigError> {
    let (table, default) = (top.section(&keys::FLEET)?, QuotaTerms::default());
    let max_spool_size = table.text("max_spool_size", units::size)?.map_or(DEFAULT_SPOOL_SIZE, Into::into);
    if !(MIN_SPOOL_SIZE..=MAX_SPOOL_SIZE).contains(&max_spool_size) {
        return Err(table.error("max_spool_size", "write a size from \"1KiB\" to \"256MiB\""));
    }
    let fleet = Fleet {
        name: table.text("name", name)?.unwrap_or("default".into()),
        store: read_remote(&table, "store", &keys::FLEET_TLS, store_url)?,
        terms: QuotaTerms {
            on_failure: table.text("on_failure", words::parse)?.unwrap_or(default.on_failure),
            expected_proxies: table
                .read("expected_proxies", |entry| entry.up_to(MAX_PROXIES))?
                .unwrap_or(default.expected_proxies),
            reserve_for: table.text("reserve_for", units::duration_or_zero)?.unwrap_or(default.reserve_for),
        },
        max_spool_size,
    };
    Ok(table.is_written().then_some(fleet))
}

pub(super) fn read_etcd(top: &Table<'_>) -> Result<Option<Etcd>, ConfigError> {
    let table = top.section(&keys::ETCD)?;
    let prefix = table.text("prefix", |text| Ok(text.trim().trim_end_matches('/').to_owned()))?;
    match read_remote(&table, "endpoints", &keys::ETCD_TLS, |text| {
        addresses::url(text, &["http", "https"], 2379)
    })? {
        None if table.is_written() => {
            Err(table
                .error("endpoints", "etcd needs an address; add endpoints = [\"http://127.0.0.1:2379\"]"))
        }
        Some(Remote { user: None, password_file: Some(_), .. }) => {
            Err(table.error("password_file", "the password needs a user; add user"))
        }
        remote => Ok(remote.map(|remote| Etcd { remote, prefix: prefix.unwrap_or("cql-throttle".into()) })),
    }
}

/// The table's quota. `terms` are the fleet's, with what `[defaults]` says, and `None` if there is no fleet.
pub(super) fn read_quota(
    table: &Table<'_>,
    base: Option<Quota>,
    terms: Option<QuotaTerms>,
) -> Result<Option<Quota>, ConfigError> {
    let rate =
        table.text("fleet_rate", units::or_unlimited(units::rate))?.unwrap_or(base.map(|quota| quota.rate));
    match (rate, read_terms(table, terms)?) {
        (Some(_), None) => {
            Err(table
                .error("fleet_rate", "this needs a store to share it through; add [fleet], or write rate"))
        }
        (rate, terms) => Ok(rate.zip(terms).map(|(rate, terms)| Quota { rate, terms })),
    }
}

pub(super) fn read_terms(
    table: &Table<'_>,
    base: Option<QuotaTerms>,
) -> Result<Option<QuotaTerms>, ConfigError> {
    let own = table.text("on_failure", words::parse)?;
    Ok(base.map(|terms| QuotaTerms { on_failure: own.unwrap_or(terms.on_failure), ..terms }))
}
