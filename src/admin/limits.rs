//! `/limits`: the temporary limits.

use std::net::SocketAddr;

use axum::{
    Json,
    extract::{ConnectInfo, Path, State},
    http::{HeaderMap, StatusCode},
};

use super::{Admin, Peer, Refusal};
use crate::{admission::Order, config::orders};

fn bad_request(problem: String) -> Refusal {
    (StatusCode::BAD_REQUEST, problem + "\n")
}

/// A partition's id is shown only to those who may see keys.
pub(super) fn redact(orders: &mut [Order]) {
    orders.iter_mut().filter_map(|order| order.on.partition.as_mut()).for_each(|id| *id = "hidden".into());
}

pub(super) async fn list(State(admin): State<Admin>, headers: HeaderMap) -> Json<Vec<Order>> {
    let mut orders = admin.proxy.context.admission.lock().temporaries(admin.proxy.now());
    if admin.trusts(&headers).is_err() {
        redact(&mut orders);
    }
    Json(orders)
}

pub(super) async fn add(
    State(admin): State<Admin>,
    ConnectInfo(Peer(by)): ConnectInfo<Peer>,
    headers: HeaderMap,
    Json(order): Json<Order>,
) -> Result<Json<Order>, Refusal> {
    admin.trusts(&headers)?;
    let rule = orders::rule(&order).map_err(bad_request)?;
    let added = admin.proxy.context.admission.lock().add_temporary(order.clone(), rule, admin.proxy.now());
    added.map_err(|error| (StatusCode::CONFLICT, format!("{error}\n")))?;
    log(&order, by, "temporary limit set");
    Ok(Json(order))
}

/// Gives the limit, if it was there.
pub(super) async fn remove(
    State(admin): State<Admin>,
    ConnectInfo(Peer(by)): ConnectInfo<Peer>,
    headers: HeaderMap,
    Path(id): Path<String>,
) -> Result<Json<Option<Order>>, Refusal> {
    admin.trusts(&headers)?;
    let id = orders::id(&id).map_err(bad_request)?;
    let removed = admin.proxy.context.admission.lock().remove_temporary(id, admin.proxy.now());
    Ok(Json(removed.inspect(|order| log(order, by, "temporary limit removed"))))
}

fn log(order: &Order, by: SocketAddr, what: &str) {
    tracing::warn!(id = order.id, limit = %order, seconds = order.seconds, %by, "{what}");
}
