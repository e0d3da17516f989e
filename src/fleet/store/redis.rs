//! Redis or Valkey, single or Cluster. All keys of one quota have one hash tag, so one script changes them together.

use std::{collections::HashMap, sync::LazyLock, time::Duration};

use futures_util::future::try_join_all;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, Cmd, ErrorKind, FromRedisValue, InfoDict,
    IntoConnectionInfo, RedisResult, Script, ServerErrorKind, TlsCertificates, Value,
    aio::MultiplexedConnection, cluster::ClusterClient, cluster_async::ClusterConnection, cmd,
};
use serde_json::json;

use super::{
    Change, Entry, Hour, KEPT_HOURS, KNOWN_FOR, MAX_ENTRIES, MAX_KNOWN_IDS, MAX_LIMITS, POOL_LIFE,
    REPLAY_HOURS, Restore,
};
use crate::{
    admission::TENANT_QUOTA,
    config::fleet::Remote,
    fleet::{
        channel::CONNECT_TIMEOUT,
        link::{Link, connect_to_any},
    },
    limit::pool::{Drawn, Grant},
    policy::TemporaryLimit,
    tls::{self, Secret},
};

/// `Script` keeps its text to itself, and would load it on every shard.
struct Lua {
    text: &'static str,
    hash: String,
}

impl Lua {
    fn new(text: &'static str) -> Self {
        Self { text, hash: Script::new(text).get_hash().into() }
    }
}

static POOL: LazyLock<Lua> = LazyLock::new(|| Lua::new(include_str!("pool.lua")));
static LIMITS: LazyLock<Lua> = LazyLock::new(|| Lua::new(include_str!("limits.lua")));

/// The version of the keys' layout is part of their names.
fn key(fleet: &str, rest: &str) -> String {
    format!("cql-throttle:1:{fleet}:{rest}")
}

#[derive(Clone)]
enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl std::fmt::Debug for Connection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if let Self::Single(_) = self { "Single" } else { "Cluster" })
    }
}

impl Connection {
    async fn ask<T: FromRedisValue>(&mut self, command: &Cmd) -> RedisResult<T> {
        match self {
            Self::Single(connection) => command.query_async(connection).await,
            Self::Cluster(connection) => command.query_async(connection).await,
        }
    }

    /// A script is sent only to the shard that lacks it, so that no other has to be up.
    async fn run<T: FromRedisValue>(&mut self, lua: &Lua, keys: &[String], json: String) -> RedisResult<T> {
        match self.ask(cmd("EVALSHA").arg(&lua.hash).arg(keys.len()).arg(keys).arg(&json)).await {
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                self.ask(cmd("EVAL").arg(lua.text).arg(keys.len()).arg(keys).arg(&json)).await
            }
            outcome => outcome,
        }
    }
}

fn certificates(settings: &tls::Client) -> Result<TlsCertificates, String> {
    let own = settings.keys.as_ref().map(tls::KeyFiles::read).transpose()?;
    Ok(TlsCertificates {
        client_tls: own
            .map(|own| ClientTlsConfig { client_cert: own.chain_as_pem(), client_key: own.key_as_pem() }),
        root_cert: settings.authorities.as_ref().map(tls::Authorities::read_as_pem).transpose()?,
    })
}

enum Role {
    Primary,
    Replica,
    InCluster,
}

/// Every user may send HELLO, while the usual ACLs forbid INFO. Redis 5 has neither HELLO nor ACLs.
async fn role(connection: &mut MultiplexedConnection) -> RedisResult<Role> {
    let (in_cluster, role) = match cmd("HELLO").arg(2).query_async::<HashMap<String, Value>>(connection).await
    {
        Ok(mut about) => {
            let mut field = |name| String::from_redis_value(about.remove(name)?).ok();
            (field("mode").is_some_and(|mode| mode == "cluster"), field("role"))
        }
        Err(error) if error.code().is_some() => {
            let about: InfoDict = cmd("INFO").query_async(connection).await?;
            (about.get("cluster_enabled") == Some(1), about.get("role"))
        }
        Err(error) => return Err(error),
    };
    Ok(match role.as_deref() {
        _ if in_cluster => Role::InCluster,
        None | Some("master") => Role::Primary,
        Some(_) => Role::Replica,
    })
}

/// Asks the first address that answers whether it is part of a cluster.
async fn connect(remote: Remote, attempt: usize, timeout: Duration) -> Result<Connection, String> {
    let password = remote.password_file.as_deref().map(Secret::read).transpose()?;
    let certificates = remote.tls.as_ref().map(certificates).transpose()?;
    let open = async |url: &str| {
        let info =
            url.replacen("valkey", "redis", usize::from(url.starts_with("valkey"))).into_connection_info()?;
        let mut login = info.redis_settings().clone();
        login = remote.user.iter().fold(login, |login, user| login.set_username(user));
        login = password.iter().fold(login, |login, Secret(password)| login.set_password(password));
        let tcp = info.tcp_settings().clone().set_nodelay(true);
        let info = info.set_redis_settings(login).set_tcp_settings(tcp.clone());
        let client = match certificates.clone() {
            Some(certificates) => Client::build_with_tls(info.clone(), certificates),
            None => Client::open(info.clone()),
        }?;
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(timeout));
        let mut single = client.get_multiplexed_async_connection_with_config(&config).await?;
        match role(&mut single).await? {
            Role::Primary => return Ok(Connection::Single(single)),
            Role::Replica => return Err((ErrorKind::Client, "it is a replica").into()),
            Role::InCluster => {}
        }
        let mut cluster = ClusterClient::builder([info])
            .tcp_settings(tcp)
            .connection_timeout(CONNECT_TIMEOUT)
            .response_timeout(timeout);
        if let Some(certificates) = certificates.clone() {
            cluster = cluster.certs(certificates);
        }
        let cluster = cluster.retries(2).min_retry_wait(10).max_retry_wait(50).build()?;
        cluster.get_async_connection().await.map(Connection::Cluster)
    };
    connect_to_any(&remote, attempt, open).await
}

#[derive(Debug)]
pub struct Redis(Link<Connection>);

impl Redis {
    pub fn open(remote: Remote, timeout: Duration) -> Self {
        Self(Link::start(remote, timeout, move |remote, attempt| connect(remote, attempt, timeout)))
    }

    async fn call<T, F: Future<Output = RedisResult<T>>>(
        &self,
        work: impl FnOnce(Connection) -> F,
    ) -> Result<T, String> {
        self.0.call(|connection| async { work(connection).await.map_err(|error| error.to_string()) }).await
    }

    /// `call` is the script's argument, and says what the three numbers of its result mean. The tenant is put on the
    /// fleet's list when it begins an hour, or if `enlist` is set.
    async fn run_pool(
        &self,
        fleet: &str,
        name: &str,
        hour: u64,
        mut call: serde_json::Value,
        enlist: bool,
    ) -> Result<[f64; 3], String> {
        if let Some(fields) = call.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
            let constants =
                [("kept_hours", KEPT_HOURS), ("replay_hours", REPLAY_HOURS), ("pool_life", POOL_LIFE.into())];
            fields.extend(constants.map(|(name, value)| (name.into(), value.into())));
        }
        let keys = ["pool".into(), "totals".into(), format!("counted:{hour}")]
            .map(|part: String| key(fleet, &format!("{{{name}}}:{part}")));
        self.call(|mut connection| async move {
            let (a, b, c, began_hour): (f64, f64, f64, bool) =
                connection.run(&POOL, &keys, call.to_string()).await?;
            if let Some(tenant) = name.strip_prefix(TENANT_QUOTA).filter(|_| began_hour || enlist) {
                connection.ask::<()>(cmd("SADD").arg(key(fleet, "tenants")).arg(tenant)).await?;
            }
            Ok([a, b, c])
        })
        .await
    }

    /// `now` stands in for the server's clock.
    pub async fn report(
        &self,
        fleet: &str,
        Entry { name, report, used }: &Entry,
        now: Option<f64>,
    ) -> Result<Grant, String> {
        // Lua has no whole numbers of 64 bits.
        let id = |number: u64| format!("{number:x}");
        let lease = report.map(|report| {
            json!({
                "seat": id(report.seat), "host": id(report.host), "sequence": report.sequence, "quota": report.quota,
                "admitted": report.admitted, "demand": report.demand, "next_in": report.next_in,
                "reserve_for": report.reserve_for, "holds": report.holds, "leaving": report.leaving,
            })
        });
        let count = used.map(|used| json!({ "run": id(used.run), "hour": used.hour, "total": used.total }));
        let call = json!({ "report": lease, "used": count, "now": now });
        // A replayed count may have reached the script before, and failed before its tenant was listed.
        let [share, level, demand] =
            self.run_pool(fleet, name, used.map_or(0, |used| used.hour), call, report.is_none()).await?;
        Ok(Grant { share, level, demand })
    }

    pub async fn draw(
        &self,
        fleet: &str,
        name: &str,
        known: f64,
        hits: u32,
        now: Option<f64>,
    ) -> Result<Drawn, String> {
        let call = json!({ "draw": { "known": known, "hits": hits, "is_tenant": name.starts_with(TENANT_QUOTA) }, "now": now });
        let [passed, quota, level] = self.run_pool(fleet, name, 0, call, false).await?;
        Ok(Drawn { passed: passed > 0.0, quota, level })
    }

    pub(super) async fn limits(
        &self,
        fleet: &str,
        change: Option<Change>,
    ) -> Result<Vec<TemporaryLimit>, String> {
        let describe = |limit: &TemporaryLimit| {
            json!({
                "subject": json!(limit.on).to_string(), "id": limit.id, "seconds": limit.seconds,
                "text": json!(limit).to_string(),
            })
        };
        let mut call = match change {
            Some(Change::Put(limit)) => json!({ "put": describe(&limit) }),
            Some(Change::Remove(id)) => json!({ "remove": id }),
            Some(Change::Restore(Restore { limits, removed })) => {
                json!({ "restore": limits.iter().map(describe).collect::<Vec<_>>(), "removed": removed })
            }
            None => json!({}),
        };
        if let Some(fields) = call.as_object_mut() {
            fields.insert("max_limits".into(), MAX_LIMITS.into());
            fields.insert("max_known".into(), MAX_KNOWN_IDS.into());
            fields.insert("known_for".into(), KNOWN_FOR.into());
        }
        // The first key has no hash tag, so its whole name is the tag that puts the second on its shard.
        let own = key(fleet, "limits");
        let keys = [own.clone(), key(fleet, &format!("known:{{{own}}}"))];
        let limits: Vec<(u64, String)> = self
            .call(|mut connection| async move { connection.run(&LIMITS, &keys, call.to_string()).await })
            .await?;
        Ok(limits
            .into_iter()
            .filter_map(|(seconds, text)| {
                Some(TemporaryLimit { seconds, ..serde_json::from_str(&text).ok()? })
            })
            .collect())
    }

    pub(super) async fn usage(
        &self,
        fleet: &str,
        since_hour: u64,
        wanted: Option<&str>,
    ) -> Result<Vec<Hour>, String> {
        let tenants: Vec<String> = match wanted {
            Some(tenant) => vec![tenant.into()],
            None => {
                self.call(|mut connection| async move {
                    connection.ask(cmd("SMEMBERS").arg(key(fleet, "tenants"))).await
                })
                .await?
            }
        };
        let mut hours = Vec::new();
        for some in tenants.chunks(MAX_ENTRIES / 10) {
            let keys = some.iter().map(|tenant| key(fleet, &format!("{{{TENANT_QUOTA}{tenant}}}:totals")));
            let asks = keys.map(|key| {
                self.call(|mut connection| async move { connection.ask(cmd("HGETALL").arg(key)).await })
            });
            let totals: Vec<HashMap<u64, u64>> = try_join_all(asks).await?;
            for (tenant, totals) in some.iter().zip(totals) {
                let recent = totals.into_iter().filter(|(hour, _)| *hour >= since_hour);
                hours.extend(recent.map(|(hour, requests)| Hour { hour, tenant: tenant.clone(), requests }));
            }
        }
        Ok(hours)
    }
}
