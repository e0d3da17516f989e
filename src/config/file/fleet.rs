//! `[fleet]` and `[etcd]`.

use std::num::NonZeroU32;

use super::prelude::*;
use super::tls::ClientTls;
use crate::{
    config::{
        addresses,
        fleet::{self, QUOTA_SERVER_PORT, Remote, scheme},
    },
    policy::{OnFailure, QuotaTerms},
};

form!(Name => String, fleet::name);
form!(StoreUrl => String, store_url);
form!(number SpoolSize => u64, spool_size, size);
form!(EtcdUrl => String, |text| addresses::url(text, &["http", "https"], 2379));
form!(Prefix => String, |text| Ok(text.trim().trim_end_matches('/').into()));

#[derive(Deserialize, Serialize, JsonSchema)]
pub(in crate::config) struct Fleet {
    /// Proxies with the same name share their quotas.
    name: Key<Name>,
    /// What a `fleet_rate` does while the store does not answer.
    on_failure: Key<OnFailure>,
    /// How many proxies share a quota, until the store says.
    expected_proxies: Key<UpTo<NonZeroU32, 1_000_000>>,
    /// How long a silent proxy's share is kept for it.
    reserve_for: Key<DurationOrZero>,
    /// Bounds the counts of use that wait on disk. From "1KiB" to "256MiB".
    max_spool_size: Key<SpoolSize>,
    /// One or more addresses: redis:// or valkey://, or grpc:// for quota servers. An s after the scheme turns TLS on.
    pub store: Key<Vec<StoreUrl>>,
    #[serde(flatten)]
    login: Login,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct Etcd {
    /// Where the policy is kept.
    prefix: Key<Prefix>,
    /// One or more addresses, http:// or https://. Required.
    endpoints: Key<Vec<EtcdUrl>>,
    #[serde(flatten)]
    login: Login,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Login {
    /// The user to log in as.
    user: Key<String>,
    /// Holds the password.
    password_file: Key<PathBuf>,
    /// Whom to trust, and the proxy's own certificate.
    tls: Table<ClientTls>,
}

impl Table<Fleet> {
    /// `None` if there is no fleet.
    pub(crate) fn terms(&mut self) -> Option<QuotaTerms> {
        let default = QuotaTerms::default();
        self.is_written().then(|| QuotaTerms {
            on_failure: self.on_failure.or(default.on_failure),
            expected_proxies: self.expected_proxies.or(default.expected_proxies),
            reserve_for: self.reserve_for.or(default.reserve_for),
        })
    }

    pub(crate) fn resolve(&mut self) -> Result<Option<fleet::Fleet>> {
        let Some(terms) = self.terms() else { return Ok(None) };
        let keys = &mut **self;
        Ok(Some(fleet::Fleet {
            name: keys.name.or("default".into()),
            max_spool_size: keys.max_spool_size.or(16 << 20),
            store: keys.login.remote(&keys.store)?,
            terms,
        }))
    }
}

impl Etcd {
    pub(super) fn resolve(&mut self) -> Result<fleet::Etcd> {
        let Some(remote) = self.login.remote(&self.endpoints)? else {
            return Err(self
                .endpoints
                .error("etcd needs an address; add endpoints = [\"http://127.0.0.1:2379\"]"));
        };
        if remote.user.is_none() {
            self.login.password_file.refuse("the password needs a user; add user")?;
        }
        Ok(fleet::Etcd { remote, prefix: self.prefix.or("cql-throttle".into()) })
    }
}

impl Login {
    fn remote<F: Form<Value = String>>(&mut self, key: &Key<Vec<F>>) -> Result<Option<Remote>> {
        let Some(urls) = key.get() else { return Ok(None) };
        let remote =
            Remote { urls, user: self.user.get(), password_file: self.password_file.get(), tls: None };
        let first = remote.scheme();
        let is_secure = ["rediss", "valkeys", "grpcs", "https"].contains(&first);
        if remote.urls.iter().any(|url| scheme(url) != first) {
            return Err(key.error(format!("all must start with {first}://, as the first does")));
        }
        if self.tls.is_written() && !is_secure {
            let table = &self.tls.location().path;
            return Err(
                key.error(format!("{first}:// is plain text; write {first}s://, or remove [{table}]"))
            );
        }
        if remote.password_file.is_none() {
            self.user.refuse("the user needs a password; add password_file")?;
        }
        if remote.is_grpc() {
            self.password_file
                .refuse("a quota server takes no password; use client certificates, under [fleet.tls]")?;
        }
        self.tls.set_written(is_secure);
        Ok(Some(Remote { tls: self.tls.if_written(|tls| tls.resolve())?, ..remote }))
    }
}

fn store_url(text: &str) -> Result<String, String> {
    let port = if text.trim().to_ascii_lowercase().starts_with("grpc") { QUOTA_SERVER_PORT } else { 6379 };
    addresses::url(text, &["redis", "rediss", "valkey", "valkeys", "grpc", "grpcs"], port)
}

fn spool_size(text: &str) -> Result<u64, String> {
    let bytes = Bytes::parse(text)?;
    if !((1 << 10)..=(256 << 20)).contains(&bytes) {
        return Err("write a size from \"1KiB\" to \"256MiB\"".into());
    }
    Ok(bytes)
}
