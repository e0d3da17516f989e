//! The settings of a fleet's store and of etcd.

use std::path::PathBuf;

use crate::{policy::QuotaTerms, tls};

pub const QUOTA_SERVER_PORT: u16 = 9181;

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

pub(super) fn scheme(url: &str) -> &str {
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
