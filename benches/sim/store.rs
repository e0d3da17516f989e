//! A fleet's store that answers at once.

use std::{cell::RefCell, collections::HashMap, rc::Rc};

use cql_throttle::{
    admission::SharedAdmission,
    limit::pool::{Pool, Report},
    moment::Moment,
};

#[derive(Clone, Default)]
pub struct Store(Rc<RefCell<HashMap<String, Pool>>>);

impl Store {
    /// One round of a proxy's reports.
    pub fn serve(&self, admission: &SharedAdmission, host: u64, is_up: bool, now: u64) {
        for sent in admission.take_reports(!is_up, false, Moment(now)) {
            let (mut pools, report) = (self.0.borrow_mut(), Report { host, ..sent.report });
            let pool = pools.entry(sent.name.clone()).or_default();
            admission.lock().on_grant(
                &sent,
                is_up.then(|| pool.report(&report, now as f64 / 1e9)),
                Moment(now),
            );
        }
    }
}
