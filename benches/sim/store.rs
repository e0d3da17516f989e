//! A fleet's store that answers at once.

use std::{cell::RefCell, collections::HashMap, rc::Rc};

use cql_throttle::limit::pool::{Grant, Pool, Report};

#[derive(Clone, Default)]
pub struct Store(Rc<RefCell<HashMap<String, Pool>>>);

impl Store {
    pub fn answer(&self, name: &str, report: &Report, now: u64) -> Grant {
        self.0.borrow_mut().entry(name.to_owned()).or_default().report(report, now as f64 / 1e9)
    }
}
