//! A quota server, as a proxy's store.

use std::time::Duration;

use tonic::{Request, transport::Channel};

use super::{Change, Entry, Hour};
use crate::{
    config::fleet::Remote,
    fleet::{
        channel::{self, describe},
        link::Link,
        wire::quota::{self as wire, Lease, limits_request, quotas_client::QuotasClient},
    },
    limit::pool::{Grant, Report},
    policy::TemporaryLimit,
    session::samples::TraceParent,
};

/// A week of 10,000 tenants.
const MAX_ANSWER: usize = 128 << 20;

/// Longer than a quota's name with the longest tenant's.
const MAX_NAME: usize = 200;

/// Builds one of `Report` and `wire::Lease` from the other. Their fields are the same.
macro_rules! convert_lease {
    ($from:ident => $to:ident) => {
        $to {
            seat: $from.seat,
            sequence: $from.sequence,
            host: $from.host,
            quota: $from.quota,
            admitted: $from.admitted,
            demand: $from.demand,
            next_in: $from.next_in,
            reserve_for: $from.reserve_for,
            holds: $from.holds,
            leaving: $from.leaving,
        }
    };
}

fn entry_to_wire(Entry { name, report, used }: &Entry) -> wire::Entry {
    let lease = report.map(|report| convert_lease!(report => Lease));
    wire::Entry { name: name.clone(), lease, used: *used }
}

/// `None` if it holds what no proxy would send.
pub(in crate::fleet) fn entry_from_wire(wire::Entry { name, lease, used }: wire::Entry) -> Option<Entry> {
    let report = lease.map(|lease| convert_lease!(lease => Report));
    let amounts = report.iter().flat_map(|report| {
        [report.quota, report.demand, report.holds, report.admitted as f64, report.sequence as f64]
    });
    let mut amounts = amounts.chain(used.iter().flat_map(|used| [used.hour as f64, used.total as f64]));
    let mut times = report.iter().flat_map(|report| [report.next_in, report.reserve_for]);
    let is_sound = (1..=MAX_NAME).contains(&name.len())
        && amounts.all(|amount| (0.0..1e15).contains(&amount))
        && times.all(|time| (0.0..=86_400.0).contains(&time));
    is_sound.then_some(Entry { name, report, used })
}

#[derive(Debug)]
pub(super) struct Grpc(Link<QuotasClient<Channel>>);

impl Grpc {
    pub(super) fn open(remote: Remote, timeout: Duration) -> Self {
        Self(Link::start(remote, timeout, |remote, attempt| async move {
            let channel = channel::open(&remote, attempt).await?;
            Ok(QuotasClient::new(channel).max_decoding_message_size(MAX_ANSWER))
        }))
    }

    pub(super) async fn report(
        &self,
        fleet: &str,
        entries: &[Entry],
        trace: Option<TraceParent>,
    ) -> Vec<Result<Grant, String>> {
        let mut request = Request::new(wire::ReportRequest {
            fleet: fleet.into(),
            entries: entries.iter().map(entry_to_wire).collect(),
        });
        if let Some(value) = trace.and_then(|trace| trace.to_string().parse().ok()) {
            request.metadata_mut().insert(TraceParent::KEY, value);
        }
        let grant = |wire::Grant { error, share, level, demand }| match error.as_str() {
            "" if (0.0..=1.0 + 1e-6).contains(&share) && level.is_finite() => {
                Ok(Grant { share, level, demand })
            }
            "" => Err("the grant is not sound".into()),
            _ => Err(error),
        };
        match self.0.call(|mut client| async move { client.report(request).await.map_err(describe) }).await {
            Ok(response) if response.get_ref().grants.len() == entries.len() => {
                response.into_inner().grants.into_iter().map(grant).collect()
            }
            Ok(_) => vec![Err("the answer has another number of grants".into()); entries.len()],
            Err(problem) => vec![Err(problem); entries.len()],
        }
    }

    pub(super) async fn limits(
        &self,
        fleet: &str,
        change: Option<Change>,
    ) -> Result<Vec<TemporaryLimit>, String> {
        let change = change.map(|change| match change {
            Change::Put(limit) => limits_request::Change::Put(serde_json::json!(limit).to_string()),
            Change::Remove(id) => limits_request::Change::RemoveId(id),
            Change::Restore(known) => limits_request::Change::Restore(serde_json::json!(known).to_string()),
        });
        let request = wire::LimitsRequest { fleet: fleet.into(), change };
        let response =
            self.0.call(|mut client| async move { client.limits(request).await.map_err(describe) }).await?;
        Ok(response.get_ref().limits.iter().filter_map(|text| serde_json::from_str(text).ok()).collect())
    }

    pub(super) async fn usage(
        &self,
        fleet: &str,
        since_hour: u64,
        tenant: Option<&str>,
    ) -> Result<Vec<Hour>, String> {
        let request =
            wire::UsageRequest { fleet: fleet.into(), since_hour, tenant: tenant.unwrap_or_default().into() };
        let response =
            self.0.call(|mut client| async move { client.usage(request).await.map_err(describe) }).await?;
        Ok(response.into_inner().hours)
    }
}
