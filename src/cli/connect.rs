//! `check --connect`: tries everything that the settings name, as the proxy would. It needs no login, and
//! changes nothing.

use std::{
    io::{self, Write},
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpStream, lookup_host},
    time::timeout,
};

use super::Failure;
use crate::{
    config::{Config, Secrets},
    protocol::{
        Opcode,
        envelope::{Envelope, HEADER_LEN, Header, RESPONSE},
    },
    proxy::{runtime, unreachable},
    session::{Ending, timeouts::Timeouts},
    tls::{self, Connector},
    topology::settings::Contact,
};

/// What was found, or what is wrong.
type Outcome = Result<String, String>;

pub(super) fn try_all(config: &Config, secrets: Secrets) -> Result<(), Failure> {
    let mut failures = 0;
    let mut report = |subject: &str, outcome: Outcome| {
        failures += usize::from(outcome.is_err());
        match outcome {
            Ok(found) => writeln!(io::stdout(), "ok      {subject}: {found}"),
            Err(problem) => writeln!(io::stdout(), "FAILED  {subject}: {problem}"),
        }
    };
    for (section, expires) in secrets.expiries() {
        report(&format!("[{section}]"), check_expiry(expires))?;
    }

    let runtime = runtime()?;
    let secrets = Arc::new(secrets);
    let start = |node: &Contact| {
        let node = node.clone();
        let secrets = Arc::clone(&secrets);
        let timeouts = config.timeouts;
        runtime.spawn(async move { try_node(&node, secrets.connector.as_ref(), timeouts).await })
    };
    let tries: Vec<_> = config.topology.contacts.iter().map(start).collect();
    for (node, outcome) in config.topology.contacts.iter().zip(tries) {
        report(&format!("node {node}"), runtime.block_on(outcome).map_err(Failure::other)?)?;
    }
    #[cfg(feature = "fleet")]
    for (subject, outcome) in runtime.block_on(try_fleet(config)) {
        report(subject, outcome)?;
    }
    // A name that is being resolved must not delay the exit.
    runtime.shutdown_background();
    if failures == 0 { Ok(()) } else { Err(Failure::other(format!("{failures} of the checks failed"))) }
}

fn check_expiry(seconds: i64) -> Outcome {
    let end = UNIX_EPOCH + Duration::from_secs(seconds.try_into().unwrap_or(0));
    let date = humantime::format_rfc3339_seconds(end);
    if end < SystemTime::now() {
        return Err(format!("the certificate expired at {date}"));
    }
    Ok(format!("the certificate is valid until {date}"))
}

async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(limit, work).await?
}

async fn reach(node: &Contact, limit: Duration) -> io::Result<TcpStream> {
    let mut outcome = Err(io::ErrorKind::NotFound.into());
    for address in within(limit, lookup_host((node.host.as_str(), node.port))).await? {
        outcome = within(limit, TcpStream::connect(address)).await;
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

async fn try_node(node: &Contact, connector: Option<&Connector>, timeouts: Timeouts) -> Outcome {
    const NOT_CQL: &str = "what listens there does not answer in CQL; check the port";
    let socket = reach(node, timeouts.connect).await.map_err(|error| unreachable::explain(&error))?;
    let Some(connector) = connector else {
        return match within(timeouts.handshake, answers_in_cql(socket)).await {
            Ok(true) => Ok("answers in plain text".into()),
            Err(error) if error.kind() != io::ErrorKind::TimedOut => Err(Ending::NodeLeftAtOnce.to_string()),
            _ => Err(NOT_CQL.into()),
        };
    };
    let stream = within(timeouts.connect, connector.connect(&node.host, socket)).await;
    // Under TLS 1.3, a node that does not take our certificate says so only after the handshake.
    match within(timeouts.handshake, answers_in_cql(stream.map_err(|error| tls::explain(&error))?)).await {
        Ok(true) => Ok("answers over TLS".into()),
        Err(error) if error.kind() != io::ErrorKind::TimedOut => Err(tls::explain_refusal(&error)),
        _ => Err(NOT_CQL.into()),
    }
}

/// A node that lacks this version answers with an error, which is CQL too.
async fn answers_in_cql(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<bool> {
    stream.write_all(&Envelope::new(Header::new(4, 0, Opcode::Options), &[]).bytes).await?;
    stream.flush().await?;
    let mut header = [0; HEADER_LEN];
    stream.read_exact(&mut header).await?;
    Ok(Header::parse(&header).is_ok_and(|header| {
        header.version & RESPONSE != 0 && (header.is(Opcode::Supported) || header.is(Opcode::Error))
    }))
}

#[cfg(feature = "fleet")]
async fn try_fleet(config: &Config) -> Vec<(&'static str, Outcome)> {
    use crate::fleet::{etcd, store::Store};

    let mut outcomes = Vec::new();
    if let Some(fleet) = &config.fleet {
        let store = Store::open(fleet.store.as_ref(), config.timeouts.handshake);
        outcomes.push(("store", store.limits(&fleet.name, None).await.map(|_| "answers".into())));
    }
    if let Some(settings) = &config.etcd {
        let current = async { etcd::Client::connect(settings).await?.current().await };
        let outcome = current.await.map(|current| match current {
            Some(policy) => format!("holds policy {}", policy.version),
            None => "holds no policy yet".into(),
        });
        outcomes.push(("etcd", outcome));
    }
    outcomes
}
