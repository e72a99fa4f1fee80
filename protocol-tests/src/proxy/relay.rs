//! One proxied connection: a loop for requests and a loop for replies.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use kafka_protocol::messages::ProduceRequest;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{Notify, mpsc};
use tokio::time::sleep;

use super::rule::{Action, Installed};
use super::versions::Offer;
use super::{ApiKey, Fault, Open, Proxy, Seen, reject};
use crate::raw::{framed, read_frame};

/// A request whose reply the client is owed.
struct Owed {
    seen: Seen,
    logged_at: usize,
    /// The proxy's own reply, when the broker was not asked.
    answer: Option<Bytes>,
    rule: Option<Arc<Installed>>,
}

struct Relay {
    proxy: Proxy,
    number: usize,
    broker: i32,
    cut: Arc<Notify>,
}

pub(super) async fn run(proxy: Proxy, mut client: TcpStream, broker: i32, upstream: String) {
    let relay = Relay {
        number: proxy.0.accepted.fetch_add(1, Ordering::Relaxed),
        proxy,
        broker,
        cut: Arc::default(),
    };
    let Ok(mut upstream) = TcpStream::connect(upstream).await else {
        return;
    };
    client.set_nodelay(true).ok();
    upstream.set_nodelay(true).ok();
    let (from_client, to_client) = client.split();
    let (from_broker, to_broker) = upstream.split();
    let (owe, owed) = mpsc::unbounded_channel();
    // An error from either loop closes both sockets.
    let requests = relay.requests(from_client, to_broker, owe);
    let replies = relay.replies(from_broker, to_client, owed);
    tokio::select! {
        _ = async { tokio::try_join!(requests, replies) } => {}
        () = relay.cut.notified() => {}
    }
}

impl Relay {
    async fn requests(
        &self,
        mut client: ReadHalf<'_>,
        mut broker: WriteHalf<'_>,
        owe: mpsc::UnboundedSender<Owed>,
    ) -> io::Result<()> {
        while let Ok(frame) = read_frame(&mut client).await {
            let seen = Seen::parse(self.number, self.broker, &frame).ok_or_else(cut)?;
            let mut owed = self.admit(seen)?;
            let frame = framed(&frame);
            if let Some(rule) = owed.rule.take_if(|rule| acts_on_request(rule, &owed.seen)) {
                rule.hit();
                match rule.action {
                    Action::Answer(ref answer) => owed.answer = Some(answer(&owed.seen)),
                    Action::Fault(Fault::Reject(code)) => {
                        owed.answer = Some(reject::reply(&owed.seen, code));
                    }
                    Action::Fault(Fault::HoldRequest) => rule.lifted().await,
                    Action::Fault(Fault::DropRequest) => continue,
                    Action::Fault(Fault::CutBefore) => return Err(cut()),
                    Action::Fault(Fault::CutMidRequest) => {
                        broker.write_all(&frame[..frame.len() / 2]).await?;
                        return Err(cut());
                    }
                    Action::Fault(Fault::BlackHole) => {
                        rule.lifted().await;
                        return Err(cut());
                    }
                    _ => {}
                }
            }
            let forward = owed.answer.is_none();
            let seen = &owed.seen;
            if seen.api != ApiKey::Produce || seen.request::<ProduceRequest>().acks != 0 {
                owe.send(owed).ok();
            }
            if forward {
                broker.write_all(&frame).await?;
            }
        }
        // The other loop closes the sockets, once the broker has answered all that it was sent.
        self.forget();
        Ok(())
    }

    /// Logs a request and finds the rule for it.
    fn admit(&self, seen: Seen) -> io::Result<Owed> {
        let state = &self.proxy.0;
        let open = || Open {
            client_id: seen.client_id.clone(),
            broker: self.broker,
            cut: self.cut.clone(),
        };
        state.open.lock().entry(self.number).or_insert_with(open);
        let logged_at = {
            let mut log = state.log.lock();
            log.push(seen.for_log());
            log.len() - 1
        };
        let answer = Offer::to(&self.proxy, &seen).refusal(&seen)?;
        let rules = state.rules.lock().clone();
        let rule = rules.into_iter().rev().find(|rule| rule.claims(&seen));
        Ok(Owed {
            seen,
            logged_at,
            answer,
            rule,
        })
    }

    async fn replies(
        &self,
        mut broker: ReadHalf<'_>,
        mut client: WriteHalf<'_>,
        mut queue: mpsc::UnboundedReceiver<Owed>,
    ) -> io::Result<()> {
        loop {
            let mut byte = [0];
            let next = tokio::select! {
                biased;
                next = queue.recv() => next,
                // With nothing owed, the only news from a broker is that it hung up.
                _ = broker.peek(&mut byte) => queue.try_recv().ok(),
            };
            let owed = next.ok_or_else(cut)?;
            let mut reply = match owed.answer {
                Some(answer) => answer,
                None => {
                    let reply = read_frame(&mut broker).await?;
                    Offer::to(&self.proxy, &owed.seen).lower(&owed.seen, reply)
                }
            };
            if let Some(rule) = &owed.rule {
                match edited(rule, &owed.seen, &reply) {
                    Some(edited) => {
                        reply = edited;
                        rule.hit();
                    }
                    None => rule.refund(),
                }
            }
            self.proxy.0.log.lock()[owed.logged_at].note_reply(&reply);
            deliver(&mut client, &framed(&reply), owed.rule.as_deref()).await?;
        }
    }

    fn forget(&self) {
        self.proxy.0.open.lock().remove(&self.number);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.forget();
    }
}

fn acts_on_request(rule: &Installed, seen: &Seen) -> bool {
    use Fault::*;
    match rule.action {
        Action::Answer(_) => true,
        Action::Edit(_) => false,
        Action::Fault(Reject(_)) => !matches!(seen.api, ApiKey::Fetch | ApiKey::Metadata),
        Action::Fault(fault) => matches!(
            fault,
            None | HoldRequest | DropRequest | CutBefore | CutMidRequest | BlackHole
        ),
    }
}

/// The reply as the rule wants it, or `None` if there was nothing for the rule to act on.
fn edited(rule: &Installed, seen: &Seen, reply: &Bytes) -> Option<Bytes> {
    match rule.action {
        Action::Edit(ref edit) => Some(edit(seen, reply.clone())),
        Action::Fault(Fault::Reject(code) | Fault::RejectAfter(code)) => {
            reject::replace(seen, reply.clone(), code)
        }
        _ => Some(reply.clone()),
    }
}

/// Failed writes are ignored, because a held request must outlive a client that gave up on it.
async fn deliver(
    client: &mut WriteHalf<'_>,
    mut frame: &[u8],
    rule: Option<&Installed>,
) -> io::Result<()> {
    if let Some(rule) = rule
        && let Action::Fault(fault) = rule.action
    {
        if matches!(fault, Fault::CutMidReply | Fault::HoldMidReply) {
            let (first, rest) = frame.split_at(frame.len() / 2);
            client.write_all(first).await.ok();
            frame = rest;
        }
        match fault {
            Fault::DelayReply(delay) => sleep(delay).await,
            Fault::HoldReply | Fault::HoldMidReply => rule.lifted().await,
            Fault::DropReply => return Ok(()),
            Fault::CutAfter | Fault::CutMidReply => return Err(cut()),
            _ => {}
        }
    }
    client.write_all(frame).await.ok();
    Ok(())
}

pub(super) fn cut() -> io::Error {
    io::ErrorKind::ConnectionAborted.into()
}
