//! Published limiters, written from their descriptions, each behind a fair queue.

use std::collections::VecDeque;

use testkit::virtual_node::{MS, TIMEOUT};

use super::limiter::{Decision, Limiter, MAX_WAIT, Request};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Unlimited,
    /// Keeps the estimated queue between 3 and 6 times the limit's logarithm.
    Vegas,
    /// Follows the ratio of a long average of latency to a short one.
    Gradient2,
    /// One more for each answer, and a tenth less for each timeout, from 20 to 200.
    Aimd,
}

struct Tenant {
    waiting: VecDeque<Request>,
    stride: f64,
    finish: f64,
}

pub struct Control {
    rule: Rule,
    limit: f64,
    in_flight: f64,
    tenants: Vec<Tenant>,
    virtual_time: f64,
    /// Vegas and Gradient2 are fed means of 100 ms: its start, sum, count and most in flight.
    round: (u64, f64, f64, f64),
    baseline: f64,
    rounds: f64,
}

impl Control {
    pub fn new(rule: Rule, weights: &[u32]) -> Self {
        let tenant =
            |weight: &u32| Tenant { waiting: VecDeque::new(), stride: 1.0 / f64::from(*weight), finish: 0.0 };
        Self {
            rule,
            limit: if rule == Rule::Unlimited { f64::INFINITY } else { 20.0 },
            in_flight: 0.0,
            tenants: weights.iter().map(tenant).collect(),
            virtual_time: 0.0,
            round: (0, 0.0, 0.0, 0.0),
            baseline: f64::INFINITY,
            rounds: 0.0,
        }
    }

    fn learn(&mut self, latency: Option<u64>, now: u64) {
        if self.rule == Rule::Aimd {
            let more = f64::from(u8::from(self.in_flight * 2.0 >= self.limit));
            self.limit =
                if latency.is_some() { self.limit + more } else { self.limit * 0.9 }.clamp(20.0, 200.0);
        }
        let (start, sum, count, most) = &mut self.round;
        (*sum, *count, *most) =
            (*sum + latency.unwrap_or(TIMEOUT) as f64, *count + 1.0, most.max(self.in_flight));
        if now - *start < 100 * MS {
            return;
        }
        let (mean, is_used) = (*sum / *count, *most * 2.0 >= self.limit);
        (self.round, self.rounds) = ((now, 0.0, 0.0, 0.0), self.rounds + 1.0);
        let limit = match self.rule {
            Rule::Vegas => self.vegas(mean),
            Rule::Gradient2 => self.gradient2(mean),
            Rule::Unlimited | Rule::Aimd => return,
        };
        if is_used {
            self.limit = limit.clamp(1.0, 1000.0);
        }
    }

    fn vegas(&mut self, latency: f64) -> f64 {
        if latency < self.baseline || self.rounds > 22.0 * self.limit {
            (self.baseline, self.rounds) = (latency, 0.0);
        }
        let (queue, log) = (self.limit * (1.0 - self.baseline / latency), self.limit.log10().max(1.0));
        self.limit
            + match queue / log {
                ..=1.0 => 6.0 * log,
                ..3.0 => log,
                6.0.. => -log,
                _ => 0.0,
            }
    }

    fn gradient2(&mut self, latency: f64) -> f64 {
        self.baseline = if self.rounds == 1.0 {
            latency
        } else {
            self.baseline + (latency - self.baseline) / self.rounds.min(300.0)
        };
        if self.baseline > latency * 2.0 {
            self.baseline *= 0.95;
        }
        let wanted = self.limit * (1.5 * self.baseline / latency).clamp(0.5, 1.0) + 4.0;
        self.limit * 0.8 + wanted * 0.2
    }

    fn dispatch(&mut self, now: u64, out: &mut Vec<Decision<()>>) {
        for tenant in &mut self.tenants {
            while let Some(late) = tenant.waiting.pop_front_if(|request| now - request.arrived >= MAX_WAIT) {
                out.push(Decision::Refuse(late));
            }
        }
        while self.in_flight + 1.0 <= self.limit {
            let waiting = self.tenants.iter_mut().filter(|tenant| !tenant.waiting.is_empty());
            let Some(tenant) = waiting.min_by(|a, b| a.finish.total_cmp(&b.finish)) else { return };
            let request = tenant.waiting.pop_front().unwrap();
            self.virtual_time = self.virtual_time.max(tenant.finish);
            tenant.finish = self.virtual_time + tenant.stride * request.work as f64;
            self.in_flight += 1.0;
            out.push(Decision::Send(request, ()));
        }
    }
}

impl Limiter for Control {
    type Permit = ();

    fn submit(&mut self, request: Request, now: u64, out: &mut Vec<Decision<()>>) {
        self.tenants[request.tenant].waiting.push_back(request);
        self.dispatch(now, out);
    }

    fn answer(&mut self, _: usize, (): (), latency: Option<u64>, now: u64, out: &mut Vec<Decision<()>>) {
        self.learn(latency, now);
        self.in_flight -= 1.0;
        self.dispatch(now, out);
    }
}
