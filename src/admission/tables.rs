//! The tables of pens, and whose limits each one keeps.
//!
//! A table's number is not used again for a long time, so a request that was read under an earlier policy
//! finds its own tables or none. Numbers rise with what a rule counts by, which orders every request's pens alike.

use super::pens::{Pen, Pens};
use crate::{
    hashing::HashMap,
    policy::{KeyId, Limits, Policy, Rule, Scope, TenantPolicy},
};

/// How many keys one rule follows at a time, and how many customers all tenants together.
const RULE_PENS: usize = 16_384;
const CUSTOMER_PENS: usize = 65_536;

/// How many numbers each value of `per` has. Far fewer rules than this exist at a time.
const NUMBERS: u16 = 8192;

#[derive(Debug)]
pub(super) enum Purpose {
    Customers,
    /// Limits that are only observed.
    Tenants,
    Global,
    Rule(Box<Rule>),
    /// Its rule is gone. It limits nothing, and stays until its requests have ended.
    Retired,
}

impl Purpose {
    /// The limits of a pen that a request of this tenant meets.
    pub fn limits<'a>(&'a self, tenant: &'a TenantPolicy, policy: &'a Policy) -> (Scope, &'a Limits) {
        match self {
            Self::Customers => (Scope::Each, &tenant.each),
            Self::Tenants => (Scope::Tenant, &tenant.limits),
            Self::Global => (Scope::Global, &policy.global),
            Self::Rule(rule) => (rule.id.scope(), &rule.limits),
            Self::Retired => (Scope::Temporary, &Limits::NONE),
        }
    }
}

#[derive(Debug)]
pub(super) struct Table {
    pub purpose: Purpose,
    pub pens: Pens,
}

impl Table {
    pub fn rule(&self) -> Option<&Rule> {
        if let Purpose::Rule(rule) = &self.purpose { Some(rule) } else { None }
    }
}

#[derive(Debug)]
pub(super) struct Tables {
    pub by_number: HashMap<u16, Table>,
    last: u16,
    /// How many requests have counted in a shared pen.
    pub overflows: u64,
}

impl Tables {
    pub fn new() -> Self {
        let fixed = [
            (KeyId::CUSTOMERS, Purpose::Customers, CUSTOMER_PENS),
            (KeyId::TENANTS, Purpose::Tenants, RULE_PENS),
            (KeyId::GLOBAL, Purpose::Global, RULE_PENS),
        ];
        let tables = fixed.map(|(number, purpose, size)| (number, Table { purpose, pens: Pens::new(size) }));
        Self { by_number: tables.into_iter().collect(), last: 0, overflows: 0 }
    }

    /// The table for a rule: the one that it has, else that of its earlier version unless that is `taken`, else
    /// a new one.
    pub fn shelve(&mut self, rule: &Rule, taken: &[u16]) -> u16 {
        let find = |fits: &dyn Fn(u16, &Rule) -> bool| {
            let mut tables = self.by_number.iter();
            tables
                .find(|(number, table)| table.rule().is_some_and(|held| fits(**number, held)))
                .map(|(n, _)| *n)
        };
        let is_earlier =
            |number, held: &Rule| (held.id, held.per) == (rule.id, rule.per) && !taken.contains(&number);
        let number = find(&|_, held| held == rule).or_else(|| find(&is_earlier));
        let number = number.unwrap_or_else(|| self.free_number(rule));
        let empty = || Table { purpose: Purpose::Retired, pens: Pens::new(RULE_PENS) };
        self.by_number.entry(number).or_insert_with(empty).purpose = Purpose::Rule(Box::new(rule.clone()));
        number
    }

    fn free_number(&mut self, rule: &Rule) -> u16 {
        let first = KeyId::RULES + rule.per as u16 * NUMBERS;
        for _ in 0..NUMBERS {
            self.last = (self.last + 1) % NUMBERS;
            if !self.by_number.contains_key(&(first + self.last)) {
                break;
            }
        }
        first + self.last
    }

    pub fn retire_all_but(&mut self, taken: &[u16]) {
        for (_, table) in self
            .by_number
            .iter_mut()
            .filter(|(number, _)| **number >= KeyId::RULES && !taken.contains(number))
        {
            table.purpose = Purpose::Retired;
        }
        self.forget_retired();
    }

    pub fn forget_retired(&mut self) {
        self.by_number
            .retain(|_, table| !matches!(table.purpose, Purpose::Retired) || table.pens.is_in_use());
    }

    pub fn rule(&self, pen: KeyId) -> Option<&Rule> {
        self.by_number.get(&pen.table)?.rule()
    }

    pub fn pen(&mut self, pen: KeyId) -> Option<&mut Pen> {
        self.by_number.get_mut(&pen.table)?.pens.get(pen.key)
    }
}
