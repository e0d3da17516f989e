//! One connection's reads that lead or follow a [group](super::groups).
//!
//! A follower keeps its own bytes and passes no limit. If its leader fails it, it is submitted like any other request,
//! so nothing is ever sent twice.

use std::{collections::VecDeque, sync::Arc, task::Waker, time::Duration};

use super::{
    Context,
    groups::{GroupKey, Groups, Inbox, Joined, Member, Notice},
    request::MAX_UNREAD,
    traffic::Traffic,
    wires::Wires,
};
use crate::{
    admission::{Answer, Signal},
    hashing::HashMap,
    moment::Moment,
    policy::{Claim, Request},
    protocol::envelope::{Envelope, with_stream},
};

/// A leader waits at most this long for the group before it, so that one slow answer does not hold up all the next.
const MAX_GATHERING: Duration = Duration::from_millis(20);

/// Each follower gets a copy of the answer, so a larger one is not shared.
pub(super) const MAX_SHARED: usize = 1 << 20;

#[derive(Debug)]
enum State {
    Following(Request),
    /// It leads, and waits for the group before it.
    Gathering(Request),
    /// It leads, and admission has it.
    Submitted,
    Sent(Vec<Member>),
}

#[derive(Debug)]
pub(super) struct Merging {
    groups: Arc<Groups>,
    role: Arc<str>,
    inbox: Arc<Inbox>,
    reads: HashMap<i16, (Arc<GroupKey>, State)>,
    /// How many of them are not yet submitted, and the bytes of all their keys.
    waiting: usize,
    key_bytes: usize,
    /// When each leader that gathers is to go, in order.
    deadlines: VecDeque<(Moment, i16)>,
}

impl Merging {
    fn new(context: &Context, role: &str, waker: Waker) -> Self {
        Self {
            groups: Arc::clone(&context.groups),
            role: role.into(),
            inbox: Inbox::new(waker).into(),
            reads: HashMap::default(),
            waiting: 0,
            key_bytes: 0,
            deadlines: VecDeque::new(),
        }
    }

    /// Whether it has reads that may yet be submitted, which a `USE` must not overtake.
    pub(super) fn has_waiting(&self) -> bool {
        self.waiting > 0
    }

    #[inline]
    fn leads(&self, stream: i16) -> bool {
        !self.reads.is_empty() && matches!(self.reads.get(&stream), Some((_, State::Sent(_))))
    }

    pub(super) fn deadline(&self) -> Option<Moment> {
        self.deadlines.front().map(|(due, _)| *due)
    }

    fn insert(&mut self, stream: i16, key: Arc<GroupKey>, state: State) {
        self.waiting += usize::from(matches!(state, State::Following(_) | State::Gathering(_)));
        self.key_bytes += size_of::<GroupKey>() + key.question.capacity();
        self.reads.insert(stream, (key, state));
    }

    /// Takes the stream's read out, if its state fits.
    #[inline]
    fn remove(&mut self, stream: i16, fits: fn(&State) -> bool) -> Option<(Arc<GroupKey>, State)> {
        self.reads.get(&stream).filter(|(_, state)| fits(state))?;
        let (key, state) = self.reads.remove(&stream)?;
        self.waiting -= usize::from(matches!(state, State::Following(_) | State::Gathering(_)));
        self.key_bytes -= size_of::<GroupKey>() + key.question.capacity();
        Some((key, state))
    }

    /// Gives the request back if it is to be submitted now.
    fn join(&mut self, key: Arc<GroupKey>, request: Request, now: Moment) -> Option<Request> {
        let stream = request.stream;
        match self.groups.join(&key, Member { inbox: Arc::clone(&self.inbox), stream }) {
            Joined::Follower => self.insert(stream, key, State::Following(request)),
            Joined::Leader { is_behind: true } => {
                self.deadlines.push_back((now + MAX_GATHERING, stream));
                self.insert(stream, key, State::Gathering(request));
            }
            Joined::Leader { is_behind: false } => {
                self.insert(stream, key, State::Submitted);
                return Some(request);
            }
        }
        None
    }

    /// Gives the leader on this stream to be submitted, if it was gathering.
    fn stop_gathering(&mut self, stream: i16) -> Option<Request> {
        let (key, State::Gathering(request)) =
            self.remove(stream, |state| matches!(state, State::Gathering(_)))?
        else {
            return None;
        };
        self.insert(stream, key, State::Submitted);
        Some(request)
    }

    /// It must be called before the request's bytes can reach the node.
    #[inline]
    pub(super) fn on_sent(&mut self, stream: i16) {
        if let Some((key, state @ State::Submitted)) = self.reads.get_mut(&stream) {
            *state = State::Sent(self.groups.close(key, true));
        }
    }

    /// Ends the stream's part as a leader, if it has one, and tells its followers.
    #[inline]
    pub(super) fn end_lead(&mut self, stream: i16, notice: impl FnOnce() -> Notice) {
        let Some((key, state)) = self.remove(stream, |state| !matches!(state, State::Following(_))) else {
            return;
        };
        let followers = if let State::Sent(followers) = state {
            self.groups.end(&key);
            followers
        } else {
            self.groups.close(&key, false)
        };
        if !followers.is_empty() {
            let notice = notice();
            followers.iter().for_each(|follower| follower.tell(notice.clone()));
        }
    }

    /// Passes the node's answer on to the followers of its stream.
    pub(super) fn share(&mut self, answer: &Envelope, wires: &Wires) {
        if self.leads(answer.header.stream) {
            self.end_lead(answer.header.stream, || match wires.answer_body(answer, MAX_SHARED) {
                Ok(body) => Notice::Answer(Envelope::new(answer.header, &body).bytes),
                Err(_) => Notice::Disband,
            });
        }
    }

    /// The client has gone. What was sent is still answered, so those leads stay.
    pub(super) fn drop_unsent(&mut self) {
        for stream in self.streams(|state| !matches!(state, State::Sent(_))) {
            self.end_lead(stream, || Notice::Regroup);
            self.remove(stream, |_| true);
        }
        self.deadlines.clear();
    }

    /// The node's answers will come late or never, so nobody is to wait for them.
    pub(super) fn give_up_sent(&mut self) {
        for stream in self.streams(|state| matches!(state, State::Sent(_))) {
            self.end_lead(stream, || Notice::Regroup);
        }
    }

    fn streams(&self, fits: fn(&State) -> bool) -> Vec<i16> {
        let mut streams: Vec<_> =
            self.reads.iter().filter(|(_, read)| fits(&read.1)).map(|(at, _)| *at).collect();
        // A simulated run must not depend on the map's order.
        streams.sort_unstable();
        streams
    }

    /// Bytes of memory held.
    pub(super) fn held(&self) -> usize {
        size_of::<Self>()
            + self.key_bytes
            + self.reads.capacity() * size_of::<(i16, (Arc<GroupKey>, State))>()
            + self.deadlines.capacity() * size_of::<(Moment, i16)>()
    }

    pub(super) fn trim(&mut self) {
        self.reads.shrink_to(self.reads.len() * 2);
        self.deadlines.shrink_to_fit();
    }
}

impl Traffic {
    /// For when its rules may have changed. With a role that is not known, no answer can be shared.
    pub(super) fn prepare_to_merge(&mut self, context: &Context, waker: &Waker) {
        if let Some(role) = self.role.as_ref().filter(|_| self.handle.policy.rules.may_merge()) {
            self.merging.get_or_insert_with(|| Merging::new(context, role, waker.clone()).into());
        }
    }

    /// Whether others wait for the answer on this stream.
    #[inline]
    pub(super) fn leads(&self, stream: i16) -> bool {
        self.merging.as_ref().is_some_and(|merging| merging.leads(stream))
    }

    pub(super) fn end_lead(&mut self, stream: i16, notice: impl FnOnce() -> Notice) {
        if let Some(merging) = &mut self.merging {
            merging.end_lead(stream, notice);
        }
    }

    /// Puts a read in a group. Gives it back if it is to be submitted now.
    pub(super) fn merge(&mut self, request: Request, question: Vec<u8>, now: Moment) -> Option<Request> {
        let Some(merging) = &mut self.merging else { return Some(request) };
        let key = GroupKey {
            node: Arc::clone(&self.handle.policy.node),
            role: Arc::clone(&merging.role),
            tenant: Arc::clone(&self.handle.policy.tenant),
            max_wait: self.handle.policy.max_wait,
            priority: request.priority,
            claims: request.claims.iter().map(Claim::id).collect(),
            question,
        };
        let stream = request.stream;
        let request = merging.join(key.into(), request, now);
        if request.is_none() {
            self.streams.keep(stream);
        }
        request
    }

    /// Acts on what other connections, and the time, have done to the reads that wait in groups.
    pub(super) fn take_notices(&mut self, context: &Context, wires: &mut Wires, now: Moment) {
        let Some(mut merging) = self.merging.take() else { return };
        for (stream, notice) in merging.inbox.take() {
            let request = match notice {
                Notice::Go => merging.stop_gathering(stream),
                notice => self.stop_following(&mut merging, (stream, notice), context, wires, now),
            };
            self.exchange.requests.extend(request);
        }
        while let Some(&(due, stream)) = merging.deadlines.front() {
            if due > now && matches!(merging.reads.get(&stream), Some((_, State::Gathering(_)))) {
                break;
            }
            merging.deadlines.pop_front();
            self.exchange.requests.extend(merging.stop_gathering(stream));
        }
        self.merging = Some(merging);
    }

    /// Gives the request if it is now to be submitted.
    fn stop_following(
        &mut self,
        merging: &mut Merging,
        (stream, notice): (i16, Notice),
        context: &Context,
        wires: &mut Wires,
        now: Moment,
    ) -> Option<Request> {
        let is_following = |state: &State| matches!(state, State::Following(_));
        let (key, State::Following(request)) = merging.remove(stream, is_following)? else {
            return None;
        };
        match notice {
            // A client that is slow to read leads nobody, and its answers come under the usual flow control.
            _ if wires.unread() > MAX_UNREAD => Some(request),
            Notice::Answer(answer) => {
                self.streams.refuse(stream);
                self.count_answer(stream, answer.len(), now);
                self.watched.on_sent(stream, None, now);
                let shared = Answer { bytes: answer.len() as u64, signal: Signal::Result };
                self.watched.on_answer(stream, shared, &context.sampler, now);
                self.exchange.merged += 1;
                wires.answer(&with_stream(answer, stream));
                None
            }
            Notice::Regroup => merging.join(key, request, now),
            Notice::Go | Notice::Disband => Some(request),
        }
    }
}
