//! `/limits`: the temporary limits.

use std::net::SocketAddr;

use axum::{
    Json,
    extract::{ConnectInfo, Path, State},
    http::{HeaderMap, StatusCode},
};

use super::{Admin, Peer, Refusal};
use crate::{
    config::orders,
    policy::{QuotaTerms, TemporaryLimit},
};

fn bad_request(problem: String) -> Refusal {
    (StatusCode::BAD_REQUEST, problem + "\n")
}

/// A partition's id is shown only to those who may see keys.
pub(super) fn redact(orders: &mut [TemporaryLimit]) {
    orders.iter_mut().filter_map(|order| order.on.partition.as_mut()).for_each(|id| *id = "hidden".into());
}

pub(super) async fn list(State(admin): State<Admin>, headers: HeaderMap) -> Json<Vec<TemporaryLimit>> {
    let mut orders = admin.proxy.limits.list();
    if admin.trusts(&headers).is_err() {
        redact(&mut orders);
    }
    Json(orders)
}

pub(super) async fn add(
    State(admin): State<Admin>,
    ConnectInfo(Peer(by)): ConnectInfo<Peer>,
    headers: HeaderMap,
    Json(order): Json<TemporaryLimit>,
) -> Result<Json<TemporaryLimit>, Refusal> {
    admin.trusts(&headers)?;
    orders::rule(&order, QuotaTerms::default()).map_err(bad_request)?;
    if order.fleet_rate.is_some() {
        tell_fleet(&admin, &order, true).await?;
    } else {
        admin.proxy.limits.set(&order).map_err(|error| (StatusCode::CONFLICT, format!("{error}\n")))?;
    }
    log(&order, by, "temporary limit set");
    admin.proxy.limits.save().await;
    Ok(Json(order))
}

/// The parts of the limit's subject that fit nothing which this proxy has seen lately, by their flags.
pub(super) async fn unseen(
    State(admin): State<Admin>,
    headers: HeaderMap,
    Json(order): Json<TemporaryLimit>,
) -> Result<Json<Vec<&'static str>>, Refusal> {
    admin.trusts(&headers)?;
    let matcher = orders::rule(&order, QuotaTerms::default()).map_err(bad_request)?.matcher;
    admin.report(move |proxy| proxy.unseen(&matcher)).await.map(Json)
}

/// Gives the limit, if it was there.
pub(super) async fn remove(
    State(admin): State<Admin>,
    ConnectInfo(Peer(by)): ConnectInfo<Peer>,
    headers: HeaderMap,
    Path(id): Path<String>,
) -> Result<Json<Option<TemporaryLimit>>, Refusal> {
    admin.trusts(&headers)?;
    let rule_id = orders::id(&id).map_err(bad_request)?;
    let limits = &admin.proxy.limits;
    let find = || limits.list().into_iter().find(|order| orders::id(&order.id) == Ok(rule_id));
    if find().is_none() {
        // In an upgrade in place, it may just have been set in the other process.
        limits.save().await;
    }
    let Some(order) = find() else { return Ok(Json(None)) };
    if order.fleet_rate.is_some() {
        tell_fleet(&admin, &order, false).await?;
    }
    limits.remove(&id);
    log(&order, by, "temporary limit removed");
    limits.save().await;
    Ok(Json(Some(order)))
}

/// Puts the limit in the store, or takes it out, and has this proxy follow at once.
#[cfg_attr(not(feature = "fleet"), expect(unused_variables, reason = "there is no fleet to tell"))]
async fn tell_fleet(admin: &Admin, order: &TemporaryLimit, put: bool) -> Result<(), Refusal> {
    #[cfg(feature = "fleet")]
    if let Some(member) = admin.proxy.fleet.get() {
        use crate::fleet::store::Change;
        let change = if put { Change::Put(order.clone().into()) } else { Change::Remove(order.id.clone()) };
        return member
            .sync_limits(Some(change))
            .await
            .map_err(|problem| (StatusCode::BAD_GATEWAY, format!("the store: {problem}\n")));
    }
    Err(bad_request("--fleet-rate needs a proxy that has [fleet]".into()))
}

fn log(order: &TemporaryLimit, by: SocketAddr, what: &str) {
    tracing::warn!(id = order.id, limit = %order, seconds = order.seconds, %by, "{what}");
}
