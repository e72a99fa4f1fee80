//! Drives a pipeline against a model of a broker's duplicate detection, over a faulty network.

use std::collections::HashMap;
use std::ops::Range;

use super::*;

/// A batch is a run of numbered records.
type Records = Range<i32>;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Answer {
    Written,
    OutOfOrder,
    Refused,
    /// Its last record is not valid.
    Invalid,
    TooLarge,
    TryAgain,
    Lost,
}

#[derive(Default)]
struct Broker {
    log: Vec<i32>,
    /// By producer id: the epoch, and the first sequence and count of the last batches.
    producers: HashMap<i64, (i16, VecDeque<(i32, i32)>)>,
}

impl Broker {
    fn append(&mut self, stamp: Stamp, records: Records) -> Answer {
        assert!(stamp.base_sequence >= 0 && stamp.producer_epoch >= 0);
        let batch = (stamp.base_sequence, records.len() as i32);
        let (epoch, recent) = self.producers.entry(stamp.producer_id).or_default();
        match recent.back() {
            None => {}
            Some(_) if stamp.producer_epoch < *epoch => return Answer::Refused,
            Some(_) if stamp.producer_epoch > *epoch && batch.0 == 0 => recent.clear(),
            Some(_) if stamp.producer_epoch > *epoch => return Answer::OutOfOrder,
            Some(_) if recent.contains(&batch) => return Answer::Written,
            Some(&(first, count))
                if (i64::from(first) + i64::from(count)) % (1 << 31) == i64::from(batch.0) => {}
            Some(_) => return Answer::OutOfOrder,
        }
        *epoch = stamp.producer_epoch;
        recent.push_back(batch);
        if recent.len() > WINDOW {
            recent.pop_front();
        }
        self.log.extend(records);
        Answer::Written
    }
}

struct World {
    random: fastrand::Rng,
    now: Instant,
    pipeline: Pipeline<Records>,
    producer_id: i64,
    broker: Broker,
    /// Requests that the broker has not seen, and replies that the producer has not.
    outbound: VecDeque<(Ticket, Stamp, Records)>,
    inbound: VecDeque<(Ticket, Answer)>,
    /// Requests from broken connections, which may still arrive.
    strays: Vec<(Stamp, Records)>,
    /// For each record: acknowledged, failed, or `None` if unknown.
    told: HashMap<i32, Option<bool>>,
    sent: i32,
    /// Whether batches may also expire, be refused or be too large.
    harsh: bool,
}

impl World {
    fn new(seed: u64, harsh: bool) -> Self {
        let origin = Origin {
            epoch: i16::MAX - 2,
            sequence: i32::MAX - 30,
            forgetful: false,
        };
        Self {
            random: fastrand::Rng::with_seed(seed),
            now: Instant::now(),
            pipeline: Pipeline::new(Mode::Idempotent, origin),
            producer_id: 0,
            broker: Broker::default(),
            outbound: VecDeque::new(),
            inbound: VecDeque::new(),
            strays: Vec::new(),
            told: HashMap::new(),
            sent: 0,
            harsh,
        }
    }

    fn tell(&mut self, records: Records, verdict: Option<bool>) {
        for record in records {
            assert_eq!(self.told.insert(record, verdict), None, "resolved twice");
        }
    }

    fn lose(&mut self, lost: Option<Lost<Records>>) {
        if let Some(lost) = lost {
            self.tell(lost.batch, (!lost.maybe_written).then_some(false));
        }
    }

    fn launch(&mut self) {
        while let Some(lost) = self.pipeline.mend() {
            self.lose(Some(lost));
        }
        while self.pipeline.needs_identity()
            && !self.pipeline.adopt(ProducerEpoch {
                id: self.producer_id,
                epoch: 0,
            })
        {
            self.producer_id += 1;
        }
        if let Some((ticket, stamp, records)) = self.pipeline.launch(self.now) {
            self.outbound.push_back((ticket, stamp, records.clone()));
        }
        assert!(self.outbound.len() + self.inbound.len() <= WINDOW);
    }

    fn serve(&mut self, faulty: bool) {
        let Some((ticket, stamp, records)) = self.outbound.pop_front() else {
            return;
        };
        let answer = match self.random.u8(..20) {
            0 if faulty => Answer::TryAgain,
            1 if faulty => {
                self.broker.append(stamp, records);
                Answer::Lost
            }
            2 if faulty && self.harsh => Answer::Refused,
            3 if faulty && self.harsh && records.len() > 1 => Answer::TooLarge,
            4 if faulty && self.harsh && records.len() > 1 => Answer::Invalid,
            _ => self.broker.append(stamp, records),
        };
        self.inbound.push_back((ticket, answer));
    }

    fn receive(&mut self) {
        let Some((ticket, answer)) = self.inbound.pop_front() else {
            return;
        };
        match (answer, self.pipeline.get_mut(ticket).cloned()) {
            (Answer::Written, _) => {
                let records = self.pipeline.acknowledge(ticket, self.now);
                self.tell(records.unwrap_or(0..0), Some(true));
            }
            (Answer::TryAgain | Answer::Lost, _) => {
                self.pipeline.retry(ticket, answer == Answer::Lost)
            }
            (Answer::OutOfOrder, _) => assert!(self.pipeline.misplace(ticket).is_none()),
            (Answer::TooLarge, Some(Range { start, end })) => {
                let middle = start.midpoint(end);
                let halves = [start..middle, middle..end].map(|half| (half.len() as i32, half));
                self.pipeline.split(ticket, halves).unwrap();
            }
            (Answer::Invalid, Some(Range { start, end })) => {
                let rest = start..end - 1;
                let whole = self.pipeline.shorten(ticket, rest.len() as i32, rest);
                let maybe_written = whole.unwrap().maybe_written;
                self.tell(end - 1..end, (!maybe_written).then_some(false));
            }
            (Answer::Refused | Answer::TooLarge | Answer::Invalid, _) => {
                let lost = self.pipeline.reject(ticket);
                self.lose(lost);
            }
        }
    }

    fn cut(&mut self) {
        self.inbound
            .iter_mut()
            .for_each(|(_, answer)| *answer = Answer::Lost);
        for (ticket, stamp, records) in self.outbound.drain(..) {
            self.inbound.push_back((ticket, Answer::Lost));
            self.strays.push((stamp, records));
        }
    }

    fn run(mut self) -> Self {
        for _ in 0..600 {
            match self.random.u8(..100) {
                0..12 => {
                    let count = self.random.i32(1..5);
                    self.pipeline.push(count, self.sent..self.sent + count);
                    self.sent += count;
                }
                12..50 => self.launch(),
                50..72 => self.serve(true),
                72..94 => self.receive(),
                94 => self.cut(),
                95 => self.pipeline.distrust(),
                96 if self.harsh => {
                    let lost = self.pipeline.expire();
                    self.lose(lost);
                }
                _ if !self.strays.is_empty() => {
                    let (stamp, records) = self.strays.remove(0);
                    // Nothing can fence a producer id that was given up.
                    if stamp.producer_id == self.producer_id {
                        self.broker.append(stamp, records);
                    }
                }
                _ => {}
            }
        }
        for _ in 0..1000 {
            self.launch();
            self.serve(false);
            self.receive();
        }
        assert_eq!(
            self.told.len(),
            self.sent as usize,
            "some records never resolved"
        );
        self
    }
}

#[test]
fn passing_faults_leave_every_record_acknowledged_once_and_in_order() {
    for seed in 0..300 {
        let world = World::new(seed, false).run();
        assert!(
            world.broker.log.iter().copied().eq(0..world.sent),
            "seed {seed}"
        );
        assert!(
            world.told.values().all(|told| *told == Some(true)),
            "seed {seed}"
        );
    }
}

#[test]
fn with_expiry_and_refusals_every_verdict_is_true_and_nothing_repeats() {
    let mut new_ids = 0;
    for seed in 0..1000 {
        let World {
            broker,
            told,
            producer_id,
            ..
        } = World::new(seed, true).run();
        assert!(
            broker.log.is_sorted_by(|a, b| a < b),
            "seed {seed}: {:?}",
            broker.log
        );
        for (record, verdict) in told {
            let written = broker.log.binary_search(&record).is_ok();
            assert!(
                verdict.is_none_or(|verdict| verdict == written),
                "seed {seed}: record {record}"
            );
        }
        new_ids += producer_id;
    }
    assert!(new_ids > 0);
}

#[test]
fn batches_overlap_only_after_a_recent_acknowledgement_and_never_without_idempotence() {
    for (mode, pause, overlapping) in [
        (Mode::Idempotent, Duration::ZERO, WINDOW),
        (Mode::Idempotent, TRUST * 2, 1),
        (Mode::Plain, Duration::ZERO, 1),
    ] {
        let (mut pipeline, now) = (Pipeline::new(mode, Origin::default()), Instant::now());
        pipeline.adopt(ProducerEpoch { id: 1, epoch: 0 });
        for _ in 0..10 {
            pipeline.push(1, ());
        }
        let (first, ..) = pipeline.launch(now).unwrap();
        assert!(pipeline.launch(now).is_none());
        pipeline.acknowledge(first, now);
        let launches = std::iter::from_fn(|| pipeline.launch(now + pause).map(drop));
        assert_eq!(launches.count(), overlapping);
    }
}
