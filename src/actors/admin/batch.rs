//! Sending many items where each belongs, and retrying only those that need it.

use std::collections::BTreeMap;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::protocol::StrBytes;
use parking_lot::Mutex;

use super::Admin;
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::base::types::TopicPartition;
use crate::client::cluster::Coordinator;
use crate::protocol::wire::Api;

/// Far below a controller's limit on one change, and few enough to search a reply for each.
const PER_REQUEST: usize = 200;
/// Each coordinator that is asked takes a connection.
const TARGETS_AT_ONCE: usize = 32;

/// Who can answer for an item.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target<'a> {
    Any,
    /// Any broker that has heard of this topic.
    Topic(&'a str),
    Controller,
    Broker(i32),
    Leader(&'a TopicPartition),
    Group(&'a str),
    Transaction(&'a str),
}

/// A broker's error code, and perhaps a sentence about it.
pub(super) struct Refusal(i16, Option<StrBytes>);

pub(super) type Answer<T> = std::result::Result<T, Refusal>;

pub(super) fn accepted(code: i16, detail: &Option<StrBytes>) -> Answer<()> {
    match code {
        0 => Ok(()),
        _ => Err(Refusal(code, detail.clone())),
    }
}

/// `None` stands for a reply that left out what was asked.
pub(super) fn present<T>(found: Option<T>) -> Answer<T> {
    found.ok_or(Refusal(ErrorCode::UNKNOWN_SERVER_ERROR.get(), None))
}

impl Refusal {
    fn into_error(self, action: &str) -> Error {
        Error::broker(ErrorCode::new(self.0), action).quote(self.1.as_deref())
    }
}

pub(super) struct Batch<'a, I> {
    admin: &'a Admin,
    items: &'a [I],
    /// Each item's target, and its action, as in "create topic `orders`".
    routes: Vec<(Target<'a>, String)>,
    already_done: Option<ErrorCode>,
}

struct Progress<T> {
    result: Option<Result<T>>,
    /// An attempt ended with an unknown outcome.
    uncertain: bool,
}

impl<T> Progress<T> {
    fn is_open(&self) -> bool {
        (self.result.as_ref()).is_none_or(|it| it.as_ref().is_err_and(Error::is_retriable))
    }
}

impl Admin {
    pub(super) fn batch<'a, I>(
        &'a self,
        items: &'a [I],
        route: impl Fn(&'a I) -> (Target<'a>, String),
    ) -> Batch<'a, I> {
        Batch {
            admin: self,
            items,
            routes: items.iter().map(route).collect(),
            already_done: None,
        }
    }

    /// A batch of one. `already_done` is as in [`Batch::already_done`].
    pub(super) async fn ask<R: Api + Clone + Sync, T: Default>(
        &self,
        (target, action): (Target<'_>, &str),
        request: R,
        already_done: Option<ErrorCode>,
        answer: impl Fn(&R::Response) -> Answer<T>,
    ) -> Result<T> {
        let batch = Batch {
            already_done,
            ..self.batch(&[()], |()| (target, action.into()))
        };
        only(
            batch
                .send(|_| request.clone(), |reply, _, _| answer(reply))
                .await,
        )
    }
}

/// The result of a batch of one.
pub(super) fn only<T>(mut results: Vec<Result<T>>) -> Result<T> {
    results.pop().expect("a result for each item")
}

impl<'a, I> Batch<'a, I> {
    /// The refusal that a repeat would get. It counts as success once an earlier attempt has ended
    /// with an unknown outcome.
    pub fn already_done(mut self, code: ErrorCode) -> Self {
        self.already_done = Some(code);
        self
    }

    /// Gives a result for each item, in order. `answer` also gets the item's place in its request.
    pub async fn send<R: Api + Clone + Sync, T: Default>(
        self,
        request: impl Fn(&[&'a I]) -> R,
        answer: impl Fn(&R::Response, &'a I, usize) -> Answer<T>,
    ) -> Vec<Result<T>> {
        let (cluster, Some((_, action))) = (self.admin.cluster(), self.routes.first()) else {
            return Vec::new();
        };
        let _interests = Vec::from_iter(self.routes.iter().filter_map(|route| match route.0 {
            Target::Leader(partition) => Some(cluster.track(partition.topic())),
            _ => None,
        }));
        let progress = Mutex::new(Vec::from_iter(self.items.iter().map(|_| Progress {
            result: None,
            uncertain: false,
        })));
        let attempt = || async {
            let mut parts = BTreeMap::<_, Vec<_>>::new();
            for index in 0..self.items.len() {
                if progress.lock()[index].is_open() {
                    match self.locate(index).await {
                        Ok(target) => parts.entry(target).or_default().push(index),
                        Err(error) => progress.lock()[index].result = Some(Err(error)),
                    }
                }
            }
            // Side by side, so that a broker which never answers holds up no other's items.
            let mut sending = FuturesUnordered::new();
            for (target, indexes) in &parts {
                if sending.len() == TARGETS_AT_ONCE {
                    sending.next().await;
                }
                sending.push(self.send_to(*target, indexes, &progress, &request, &answer));
            }
            while sending.next().await.is_some() {}
            let progress = progress.lock();
            let open = progress.iter().find(|it| it.is_open());
            match open.and_then(|it| it.result.as_ref()?.as_ref().err()) {
                Some(error) => {
                    cluster.refresh();
                    Err(error.clone())
                }
                None => Ok(()),
            }
        };
        let given_up = cluster.retry(action, attempt).await.err();
        let is_alone = self.items.len() == 1;
        let finish = |item: Progress<T>| {
            let result = match (item.is_open(), item.result, given_up.clone()) {
                // The error that ended the retries quotes one item, which need not be this one.
                (true, Some(Err(own)), _) if !is_alone => Err(own),
                (true, _, Some(error)) => Err(error),
                (_, result, _) => result.expect("retries end with an error while an item is open"),
            };
            result.map_err(|error| error.maybe_written(item.uncertain))
        };
        progress.into_inner().into_iter().map(finish).collect()
    }

    async fn send_to<R: Api + Clone + Sync, T: Default>(
        &self,
        target: Target<'_>,
        indexes: &[usize],
        progress: &Mutex<Vec<Progress<T>>>,
        request: &impl Fn(&[&'a I]) -> R,
        answer: &impl Fn(&R::Response, &'a I, usize) -> Answer<T>,
    ) {
        for indexes in indexes.chunks(PER_REQUEST) {
            let items = Vec::from_iter(indexes.iter().map(|index| &self.items[*index]));
            // Should time run out during the call, this is what stays.
            let doubt =
                |index: &usize| std::mem::replace(&mut progress.lock()[*index].uncertain, true);
            let was_uncertain = Vec::from_iter(indexes.iter().map(doubt));
            let reply = self.call(target, request(&items)).await;
            for (at, index) in indexes.iter().enumerate() {
                let action = &self.routes[*index].1;
                let result = match &reply {
                    Ok(reply) => answer(reply, items[at], at).map_err(|it| it.into_error(action)),
                    Err(error) => Err(error.clone().context(format_args!("could not {action}"))),
                };
                let judged = self.judge(*index, result, was_uncertain[at]).await;
                progress.lock()[*index] = judged;
            }
        }
    }

    /// Narrows an item's target down, so that items for one broker share a request.
    async fn locate(&self, index: usize) -> Result<Target<'a>> {
        let (cluster, (target, action)) = (self.admin.cluster(), &self.routes[index]);
        let (broker, lacking) = match *target {
            Target::Topic(_) => return Ok(Target::Any),
            Target::Controller => {
                let snapshot = cluster.snapshot();
                let any = snapshot.brokers.keys().next().copied();
                (snapshot.controller.or(any), ErrorCode::NOT_CONTROLLER)
            }
            Target::Leader(partition) => {
                cluster.require_partition(partition).await?;
                let leader = (cluster.snapshot().partition(partition)).and_then(|it| it.leader);
                (leader, ErrorCode::LEADER_NOT_AVAILABLE)
            }
            Target::Broker(id)
                if !cluster.snapshot().brokers.contains_key(&id)
                    && !cluster.refreshed().await.brokers.contains_key(&id) =>
            {
                let error = Error::broker(ErrorCode::BROKER_NOT_AVAILABLE, action);
                let advice = format!("the cluster has no running broker {id}");
                return Err(error.advise(advice).retriable(false));
            }
            other => return Ok(other),
        };
        (broker.map(Target::Broker)).ok_or_else(|| Error::broker(lacking, action))
    }

    async fn call<R: Api + Clone + Sync>(&self, to: Target<'_>, request: R) -> Result<R::Response> {
        let cluster = self.admin.cluster();
        match to {
            Target::Broker(id) => cluster.general_link(id).call(|_| request).await,
            Target::Group(id) => Coordinator::for_group(cluster, id).call(|_| request).await,
            Target::Transaction(id) => {
                let coordinator = Coordinator::for_transaction(cluster, id);
                coordinator.call(|_| request).await
            }
            _ => cluster.ask_any(move |_| request.clone()).await,
        }
    }

    async fn judge<T: Default>(
        &self,
        index: usize,
        result: Result<T>,
        was_uncertain: bool,
    ) -> Progress<T> {
        let uncertain = was_uncertain
            || result.as_ref().is_err_and(|error| {
                let vague = [
                    ErrorCode::REQUEST_TIMED_OUT,
                    ErrorCode::UNKNOWN_SERVER_ERROR,
                ];
                error.may_be_written() || vague.map(Some).contains(&error.code())
            });
        let result = match (result, self.routes[index].0) {
            (Err(e), _) if was_uncertain && e.code().is_some() && e.code() == self.already_done => {
                Ok(T::default())
            }
            // One broker may only be behind. The word of a controller or a coordinator is final.
            (Err(e), target) if e.kind() == ErrorKind::UnknownTopic => match target {
                Target::Topic(topic) => match self.admin.describe_topic(topic).await {
                    Ok(_) => Err(e),
                    Err(missing) => Err(missing.retriable(false)),
                },
                Target::Leader(_) => Err(e),
                _ => Err(e.retriable(false)),
            },
            (Err(e), _) => Err(match e.code() {
                Some(ErrorCode::CONCURRENT_TRANSACTIONS) => e.retriable(true),
                // Only an operator can cure these.
                Some(
                    ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE
                    | ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE,
                ) => e.retriable(false),
                _ => e,
            }),
            (done, _) => done,
        };
        Progress {
            result: Some(result),
            uncertain,
        }
    }
}
