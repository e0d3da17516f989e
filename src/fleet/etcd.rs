//! Policies in etcd: `PREFIX/policy` is the one in force, and `PREFIX/history/VERSION` are the last ones.

use std::{collections::BTreeSet, fs, io, path::PathBuf, time::Duration};

use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use tonic::{Request, Response, Status, metadata::AsciiMetadataValue, transport::Channel};

use super::{
    channel::{self, describe},
    wire::etcd::{self as wire, auth_client::AuthClient, kv_client::KvClient, watch_client::WatchClient},
};
use crate::{
    config::{Config, Published, fleet::Etcd},
    state::{if_found, replace_file, state_dir},
    statement::Digest,
    tls::Secret,
};

const FORMAT: u32 = 1;

/// Two copies must fit in one request, of which etcd takes 1.5 MiB.
const MAX_STORED: usize = 700 << 10;
const HISTORY: u64 = 100;

const TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_AFTER: Duration = Duration::from_millis(500);

/// etcd's own client knows this error by its text too.
const NO_AUTHENTICATION: &str = "etcdserver: authentication is not enabled";

/// What `Compare::target` is for a key's last revision.
const MOD_REVISION: i32 = 2;

/// One policy, as etcd and a proxy's cache hold it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub format: u32,
    pub version: u64,
    /// RFC 3339.
    pub published: String,
    pub comment: String,
    pub text: String,
}

impl Version {
    fn parse(bytes: &[u8]) -> Result<Self, String> {
        match serde_json::from_slice::<Self>(bytes) {
            Ok(version) if version.format == FORMAT => Ok(version),
            _ => Err(
                "it is not a policy that this version can read; publish with `cql-throttle policy publish`"
                    .into(),
            ),
        }
    }

    pub fn to_published(&self) -> Published {
        Published { name: format!("policy {}", self.version), text: self.text.clone() }
    }
}

/// The last policy that was in force, for a start while etcd is down.
#[derive(Clone, Debug)]
pub struct Cache {
    /// Named for the endpoints too, since proxies that share a folder may follow different clusters.
    pub path: PathBuf,
    /// Where the first release kept it.
    by_prefix: PathBuf,
}

impl Cache {
    pub fn new(config: &Config, Etcd { remote, prefix }: &Etcd) -> Self {
        let path = |digest: Digest| state_dir(config).join(format!("policy-{digest}.json"));
        let of_prefix = Digest::of(prefix.as_bytes());
        let urls: BTreeSet<_> = remote.urls.iter().collect();
        let of_all = urls.iter().fold(of_prefix, |digest, url| digest.with_field(url.as_bytes()));
        Self { path: path(of_all), by_prefix: path(of_prefix) }
    }

    /// `None` if nothing is cached.
    pub fn read(&self) -> Result<Option<Version>, String> {
        let read = |path| if_found(fs::read(path)).map_err(|error| error.to_string()).transpose();
        read(&self.path).or_else(|| read(&self.by_prefix)).map(|bytes| Version::parse(&bytes?)).transpose()
    }

    pub fn write(&self, version: &Version) -> io::Result<()> {
        replace_file(&self.path, &serde_json::to_vec(version)?)
    }
}

#[derive(Debug)]
pub struct Client {
    channel: Channel,
    token: Option<AsciiMetadataValue>,
    prefix: String,
}

async fn answer<T>(call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T, String> {
    timeout(TIMEOUT, call)
        .await
        .map_err(|_| "etcd does not answer")?
        .map(Response::into_inner)
        .map_err(describe)
}

impl Client {
    pub async fn connect(Etcd { remote, prefix }: &Etcd) -> Result<Self, String> {
        let channel = channel::open(remote, fastrand::usize(..)).await?;
        let mut token = None;
        if let Some((name, path)) = remote.user.clone().zip(remote.password_file.as_ref()) {
            let request = wire::AuthenticateRequest { name, password: Secret::read(path)?.0 };
            token = match answer(AuthClient::new(channel.clone()).authenticate(request)).await {
                // Clients get their passwords before authentication is turned on.
                Err(problem) if problem.ends_with(NO_AUTHENTICATION) => None,
                outcome => outcome?.token.parse().ok(),
            };
        }
        Ok(Self { channel, token, prefix: prefix.clone() })
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        self.token.iter().for_each(|token| drop(request.metadata_mut().insert("token", token.clone())));
        request
    }

    fn policy_key(&self) -> Vec<u8> {
        format!("{}/policy", self.prefix).into()
    }

    fn history_key(&self, version: u64) -> Vec<u8> {
        format!("{}/history/{version:020}", self.prefix).into()
    }

    fn history_range(&self, before: u64) -> wire::RangeRequest {
        wire::RangeRequest { key: self.history_key(0), range_end: self.history_key(before) }
    }

    async fn range(&self, range: wire::RangeRequest) -> Result<wire::RangeResponse, String> {
        let mut client = KvClient::new(self.channel.clone()).max_decoding_message_size(128 << 20);
        answer(client.range(self.request(range))).await
    }

    async fn read_policy(&self) -> Result<wire::RangeResponse, String> {
        self.range(wire::RangeRequest { key: self.policy_key(), range_end: Vec::new() }).await
    }

    pub async fn current(&self) -> Result<Option<Version>, String> {
        self.read_policy().await?.kvs.first().map(|kv| Version::parse(&kv.value)).transpose()
    }

    /// From the oldest.
    pub async fn history(&self) -> Result<Vec<Version>, String> {
        let stored = self.range(self.history_range(u64::MAX)).await?.kvs;
        Ok(stored.iter().filter_map(|kv| Version::parse(&kv.value).ok()).collect())
    }

    /// `text` must be valid. Gives its version.
    pub async fn publish(&self, text: String, comment: String) -> Result<u64, String> {
        let revision = self.read_policy().await?.kvs.first().map_or(0, |kv| kv.mod_revision);
        let version = self.history().await?.last().map_or(0, |last| last.version).saturating_add(1);
        let published = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string();
        let value = serde_json::json!(Version { format: FORMAT, version, published, comment, text })
            .to_string()
            .into_bytes();
        if value.len() > MAX_STORED {
            return Err(format!(
                "the policy takes {} KiB, and may take {}",
                value.len() >> 10,
                MAX_STORED >> 10
            ));
        }
        let put =
            |key| wire::Operation { put: Some(wire::PutRequest { key, value: value.clone() }), delete: None };
        let forget = wire::Operation {
            put: None,
            delete: Some(self.history_range(version.saturating_sub(HISTORY) + 1)),
        };
        let request = wire::TxnRequest {
            compare: vec![wire::Compare {
                target: MOD_REVISION,
                key: self.policy_key(),
                mod_revision: Some(revision),
            }],
            success: vec![put(self.policy_key()), put(self.history_key(version)), forget],
        };
        let succeeded =
            answer(KvClient::new(self.channel.clone()).txn(self.request(request))).await?.succeeded;
        succeeded
            .then_some(version)
            .ok_or_else(|| "somebody else has just published; look at the history, and try again".into())
    }

    /// Reports the policy and each change, until the connection fails.
    async fn watch(&self, on_event: &(impl Fn(WatchEvent) + Sync)) -> Result<(), String> {
        let first = self.read_policy().await?;
        let create = wire::watch_request::Create {
            key: self.policy_key(),
            start_revision: first.header.map_or(0, |header| header.revision + 1),
        };
        let mut request = self
            .request(stream::iter([wire::WatchRequest { create: Some(create) }]).chain(stream::pending()));
        // A member that is cut off from the others would otherwise say nothing for ever.
        request.metadata_mut().insert("hasleader", AsciiMetadataValue::from_static("true"));
        let mut changes = answer(WatchClient::new(self.channel.clone()).watch(request)).await?;
        on_event(WatchEvent::Policy(first.kvs.first().map(|kv| Version::parse(&kv.value))));
        while let Some(change) = changes.message().await.map_err(describe)?.filter(|change| !change.canceled)
        {
            if let Some(kv) = change.events.last().and_then(|event| event.kv.as_ref()) {
                on_event(WatchEvent::Policy((!kv.value.is_empty()).then(|| Version::parse(&kv.value))));
            }
        }
        Err("etcd ended the watch".into())
    }
}

#[derive(Debug)]
pub enum WatchEvent {
    /// `None` if none is published.
    Policy(Option<Result<Version, String>>),
    Unreachable(String),
}

/// Watches the policy for ever, and reconnects when the connection fails.
pub async fn follow(etcd: Etcd, on_event: impl Fn(WatchEvent) + Sync) {
    loop {
        let outcome = async { Client::connect(&etcd).await?.watch(&on_event).await };
        if let Err(problem) = outcome.await {
            on_event(WatchEvent::Unreachable(problem));
        }
        sleep(RETRY_AFTER.mul_f64(1.0 + fastrand::f64())).await;
    }
}
