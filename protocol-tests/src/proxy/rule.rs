//! Which requests a fault applies to, and what it does to them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use handover::ErrorCode;
use kafka_protocol::protocol::Request;
use tokio::sync::watch;

use super::{ApiKey, Proxy, Seen};
use crate::PATIENCE;
use crate::wait::Pace;

/// What happens to a matching request. Replies keep their order, so one that waits holds up those behind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Nothing; the rule only counts.
    None,
    /// The reply reaches the client late.
    DelayReply(Duration),
    /// The request waits until the rule is dropped, and then goes on even if the client has hung up.
    HoldRequest,
    /// The reply waits until the rule is dropped.
    HoldReply,
    /// Half of the reply arrives, and the rest when the rule is dropped.
    HoldMidReply,
    /// The request vanishes; later ones go through.
    DropRequest,
    /// The broker acts, but its reply vanishes; later ones go through.
    DropReply,
    /// The connection closes before the broker sees the request.
    CutBefore,
    /// The broker acts, and the connection closes in place of the reply.
    CutAfter,
    /// The broker gets half of the request, and the connection closes.
    CutMidRequest,
    /// The client gets half of the reply, and the connection closes.
    CutMidReply,
    /// From this request on, the connection is neither read nor answered. It closes when the rule is dropped.
    BlackHole,
    /// The broker does not see the request, and the client gets this code for all that it asked.
    /// Fetch and Metadata do reach the broker, whose reply supplies the session and the brokers.
    Reject(ErrorCode),
    /// The broker acts, but the client gets this code all the same.
    RejectAfter(ErrorCode),
}

type Predicate = Box<dyn Fn(&Seen) -> bool + Send + Sync>;
type Answer = Box<dyn Fn(&Seen) -> Bytes + Send + Sync>;
type Edit = Box<dyn Fn(&Seen, Bytes) -> Bytes + Send + Sync>;

pub(super) enum Action {
    Fault(Fault),
    Answer(Answer),
    Edit(Edit),
}

/// The requests that a rule will apply to. Where rules overlap, the newest wins.
#[must_use = "finish the rule with `inject`, `rewrite`, `answer` or `corrupt`"]
pub struct Scope {
    proxy: Proxy,
    conditions: Vec<Predicate>,
    skip: usize,
    times: usize,
}

impl Scope {
    pub(super) fn new(proxy: Proxy, client_id: &str) -> Self {
        let client_id = client_id.to_owned();
        Self {
            proxy,
            conditions: vec![Box::new(move |seen| seen.client_id.starts_with(&client_id))],
            skip: 0,
            times: usize::MAX,
        }
    }

    /// Only this API.
    pub fn api(self, api: ApiKey) -> Self {
        self.filter(move |seen| seen.api == api)
    }

    /// Only requests to this broker.
    pub fn broker(self, broker: i32) -> Self {
        self.filter(move |seen| seen.broker == broker)
    }

    /// Only requests of type `R` whose content satisfies `condition`.
    pub fn when<R: Request>(self, condition: impl Fn(&R) -> bool + Send + Sync + 'static) -> Self {
        self.of::<R>()
            .filter(move |seen| condition(&seen.request()))
    }

    /// Only requests that satisfy `condition`.
    pub fn filter(mut self, condition: impl Fn(&Seen) -> bool + Send + Sync + 'static) -> Self {
        self.conditions.push(Box::new(condition));
        self
    }

    /// Spares the first `count` matching requests.
    pub fn skip(mut self, count: usize) -> Self {
        self.skip = count;
        self
    }

    /// Applies at most `count` times.
    pub fn times(mut self, count: usize) -> Self {
        self.times = count;
        self
    }

    /// Applies a fault.
    pub fn inject(self, fault: Fault) -> Rule {
        self.install(Action::Fault(fault))
    }

    /// Edits the broker's replies to requests of type `R`.
    pub fn rewrite<R: Request>(
        self,
        edit: impl Fn(&R, &mut R::Response) + Send + Sync + 'static,
    ) -> Rule {
        self.of::<R>()
            .install(Action::Edit(Box::new(move |seen, frame| {
                let mut reply = seen.decode_reply(frame);
                edit(&seen.request(), &mut reply);
                seen.encode_reply(&reply)
            })))
    }

    /// Answers requests of type `R` in the broker's place, for example with an earlier [`Seen::reply`].
    pub fn answer<R: Request>(
        self,
        answer: impl Fn(&R) -> R::Response + Send + Sync + 'static,
    ) -> Rule {
        self.of::<R>().install(Action::Answer(Box::new(move |seen| {
            seen.encode_reply(&answer(&seen.request()))
        })))
    }

    /// Edits the bytes of replies, from the correlation id on. The frame's length follows.
    pub fn corrupt(self, edit: impl Fn(&mut Vec<u8>) + Send + Sync + 'static) -> Rule {
        self.install(Action::Edit(Box::new(move |_, frame| {
            let mut bytes = frame.to_vec();
            edit(&mut bytes);
            bytes.into()
        })))
    }

    fn of<R: Request>(self) -> Self {
        self.filter(|seen| seen.api as i16 == R::KEY)
    }

    fn install(self, action: Action) -> Rule {
        let installed = Arc::new(Installed {
            conditions: self.conditions,
            action,
            skip: self.skip.into(),
            times: self.times.into(),
            hits: 0.into(),
            lifted: watch::Sender::new(false),
        });
        self.proxy.0.rules.lock().push(installed.clone());
        Rule {
            proxy: self.proxy,
            installed,
        }
    }
}

pub(super) struct Installed {
    conditions: Vec<Predicate>,
    pub action: Action,
    skip: AtomicUsize,
    times: AtomicUsize,
    hits: AtomicUsize,
    lifted: watch::Sender<bool>,
}

impl Installed {
    /// Whether the rule applies, which uses up one of its turns.
    pub fn claims(&self, seen: &Seen) -> bool {
        let take = |n: &AtomicUsize| n.fetch_update(SeqCst, SeqCst, |n| n.checked_sub(1)).is_ok();
        self.conditions.iter().all(|holds| holds(seen)) && !take(&self.skip) && take(&self.times)
    }

    /// Gives back a turn that had no effect.
    pub fn refund(&self) {
        self.times.fetch_add(1, SeqCst);
    }

    pub fn hit(&self) {
        self.hits.fetch_add(1, SeqCst);
    }

    pub async fn lifted(&self) {
        self.lifted
            .subscribe()
            .wait_for(|lifted| *lifted)
            .await
            .ok();
    }
}

/// A rule in force. Dropping it ends the rule and releases whatever it holds.
#[must_use = "a rule ends when it is dropped"]
pub struct Rule {
    proxy: Proxy,
    installed: Arc<Installed>,
}

impl Rule {
    /// How often it has applied. A fault on a reply counts once the broker has replied.
    pub fn hits(&self) -> usize {
        self.installed.hits.load(SeqCst)
    }

    /// Waits until it has applied at least `count` times.
    pub async fn await_hits(&self, count: usize) {
        let mut pace = Pace::new(PATIENCE);
        while self.hits() < count {
            let what = format!("hit {} of a proxy rule", self.hits() + 1);
            pace.wait(&what).await;
        }
    }
}

impl Drop for Rule {
    fn drop(&mut self) {
        let mut rules = self.proxy.0.rules.lock();
        rules.retain(|other| !Arc::ptr_eq(other, &self.installed));
        self.installed.lifted.send_replace(true);
    }
}
