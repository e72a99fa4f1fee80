//! Pushing metrics to brokers that ask for them (KIP-714).

mod otlp;
mod period;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use kafka_protocol::messages::{
    GetTelemetrySubscriptionsRequest, GetTelemetrySubscriptionsResponse, PushTelemetryRequest,
};
use tokio::sync::oneshot;
use uuid::Uuid;

use self::period::Period;
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::base::runtime::ThreadGuard;
use crate::base::stats::Counters;
use crate::client::cluster::{Cluster, Link};
use crate::protocol::record::{CODECS, Compressor};
use crate::protocol::wire::Api;

/// Kafka's own, for a broker that names none.
const DEFAULT_INTERVAL: Duration = Duration::from_secs(300);
/// The pause after a failure while no broker has named an interval.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
/// Shorter than it takes for a silent broker to count against the client's health.
const REPLY_PATIENCE: Duration = Duration::from_secs(8);
/// How long the I/O thread outlives its client, at most, for the last push.
const FAREWELL: Duration = Duration::from_secs(1);

/// Dropping it starts the last push, and does not wait for that.
pub(crate) struct Telemetry {
    instance_id: Arc<OnceLock<Uuid>>,
    _alive: oneshot::Sender<()>,
}

impl Telemetry {
    pub fn start(
        cluster: &Cluster,
        counters: &Arc<Counters>,
        thread: Option<Arc<ThreadGuard>>,
    ) -> Self {
        let (alive, dropped) = oneshot::channel();
        let instance_id = Arc::<OnceLock<Uuid>>::default();
        let mut pusher = Pusher {
            cluster: cluster.clone(),
            counters: counters.clone(),
            instance_id: instance_id.clone(),
            link: None,
            subscription: None,
            interval: FIRST_PAUSE,
            period: Period::first(counters),
        };
        let run = async move {
            tokio::select! {
                biased;
                _ = dropped => drop(tokio::time::timeout(FAREWELL, pusher.push(true)).await),
                () = pusher.run() => pusher.counters.timings.set_wanted(false),
            }
            drop(thread);
        };
        cluster.runtime().spawn(run).detach();
        Self {
            instance_id,
            _alive: alive,
        }
    }

    /// As Kafka prints it.
    pub fn instance_id(&self) -> Option<String> {
        Some(URL_SAFE_NO_PAD.encode(self.instance_id.get()?))
    }
}

struct Pusher {
    cluster: Cluster,
    counters: Arc<Counters>,
    instance_id: Arc<OnceLock<Uuid>>,
    /// A broker keeps state for each instance, so one is used for as long as it answers.
    link: Option<Link>,
    /// One that asks for some metrics.
    subscription: Option<GetTelemetrySubscriptionsResponse>,
    interval: Duration,
    period: Period,
}

impl Pusher {
    /// Returns if a broker will never take this client's metrics.
    async fn run(&mut self) {
        // A broker without a plugin for metrics does not list the request.
        self.cluster
            .offered::<GetTelemetrySubscriptionsRequest>()
            .await;
        let mut trouble = self.cluster.trouble().aside();
        loop {
            let was_subscribed = self.subscription.is_some();
            let outcome = match was_subscribed {
                true => self.push(false).await,
                false => self.subscribe().await,
            };
            let intervals = match outcome {
                // Clients that start together should not push together.
                Ok(()) if !was_subscribed && self.subscription.is_some() => 0.5 + fastrand::f64(),
                Ok(()) => {
                    trouble.clear();
                    1.0
                }
                Err(error) => match error.code() {
                    Some(
                        ErrorCode::UNKNOWN_SUBSCRIPTION_ID
                        | ErrorCode::UNSUPPORTED_COMPRESSION_TYPE,
                    ) if self.subscription.take().is_some() => 0.0,
                    Some(
                        ErrorCode::INVALID_REQUEST
                        | ErrorCode::INVALID_RECORD
                        | ErrorCode::UNSUPPORTED_VERSION,
                    ) => return tracing::warn!(%error, "no more metrics will be pushed"),
                    Some(ErrorCode::THROTTLING_QUOTA_EXCEEDED) => 1.0,
                    _ => {
                        trouble.holds(Instant::now(), "push metrics", &error);
                        1.0
                    }
                },
            };
            tokio::time::sleep(self.interval.mul_f64(intervals)).await;
        }
    }

    async fn subscribe(&mut self) -> Result<()> {
        let known = self.instance_id.get().copied().unwrap_or_default();
        let request = GetTelemetrySubscriptionsRequest::default().with_client_instance_id(known);
        let reply = self.call(request).await?;
        Error::check(reply.error_code, "ask which metrics to push")?;
        if !reply.client_instance_id.is_nil() {
            self.instance_id.get_or_init(|| reply.client_instance_id);
        }
        self.interval = match u64::try_from(reply.push_interval_ms) {
            Ok(millis @ 1..) => Duration::from_millis(millis),
            _ => DEFAULT_INTERVAL,
        };
        self.subscription = Some(reply).filter(|reply| !reply.requested_metrics.is_empty());
        self.counters
            .timings
            .set_wanted(self.subscription.is_some());
        Ok(())
    }

    async fn push(&mut self, terminating: bool) -> Result<()> {
        let Some(wanted) = &self.subscription else {
            return Ok(());
        };
        let (now, delta) = (SystemTime::now(), wanted.delta_temporality);
        let cluster = self.cluster.snapshot();
        let (mut metrics, next) = self.period.report(&self.counters, &cluster, now, delta);
        metrics.retain(|metric| {
            let mut prefixes = wanted
                .requested_metrics
                .iter()
                .map(|prefix| prefix.as_str());
            prefixes.any(|prefix| prefix == "*" || metric.name.starts_with(prefix))
        });
        let plain = otlp::encode(&metrics, now, delta);
        let (codec, payload) = compress(plain, &wanted.accepted_compression_types);
        let (bytes, limit) = (payload.len(), wanted.telemetry_max_bytes);
        if bytes as i64 > i64::from(limit) {
            // Only asking again can show that the subscription has been narrowed.
            self.subscription = None;
            let message = format!(
                "the metrics take {bytes} bytes, and the broker's telemetry.max.bytes is {limit}"
            );
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let request = PushTelemetryRequest::default()
            .with_client_instance_id(self.instance_id.get().copied().unwrap_or_default())
            .with_subscription_id(wanted.subscription_id)
            .with_terminating(terminating)
            .with_compression_type(codec)
            .with_metrics(payload.into());
        // What surely did not arrive goes into the next push. What may have is not counted twice.
        let reported = std::mem::replace(&mut self.period, next);
        let reply = self.call(request).await;
        let outcome = reply.and_then(|reply| Error::check(reply.error_code, "push metrics"));
        if outcome.as_ref().is_err_and(|error| !error.may_be_written()) {
            self.period = reported;
        }
        outcome
    }

    async fn call<R: Api>(&mut self, request: R) -> Result<R::Response> {
        let link = self.link.get_or_insert_with(|| {
            let known = self.cluster.snapshot();
            let broker = fastrand::choice(known.brokers.keys());
            self.cluster.link(broker.copied().unwrap_or_default())
        });
        let reply = tokio::time::timeout(REPLY_PATIENCE, link.call(|_| request)).await;
        let late = |_| {
            let message = format!("no reply to {:?} within {REPLY_PATIENCE:?}", R::API);
            Err(Error::new(ErrorKind::Timeout, message).maybe_written(true))
        };
        reply.unwrap_or_else(late).inspect_err(|_| self.link = None)
    }
}

/// By the first of the broker's codecs that works, with its number.
fn compress(plain: Vec<u8>, accepted: &[i8]) -> (i8, Vec<u8>) {
    let compressed = accepted.iter().find_map(|&number| {
        let codec = CODECS.get(usize::try_from(number).ok()?)?;
        let mut compressor = Compressor::new(*codec, None).ok()?;
        Some((number, compressor.compress(&plain).ok()?.to_vec()))
    });
    compressed.unwrap_or((0, plain))
}
