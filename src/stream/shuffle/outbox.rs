//! Lanes on the writing side: what they have promised, and which markers the partitions are owed. No I/O.
//!
//! A marker counts as sent partition by partition, so a broadcast that is cancelled halfway is
//! finished later with no partition seeing it twice.

use std::collections::{BTreeMap, VecDeque};

use super::marker::{self, Header, LaneState, News, activity_code, activity_from};
use crate::read::time::{Activity, END_OF_TIME, NO_WATERMARK};

/// Readers go by the slowest lane, so only this many are told exactly. The rest share the next
/// one's watermark, which costs them a bit each.
const EXACT_LANES: usize = 8;

/// What is committed with a lane's input offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Promise {
    pub watermark: i64,
    pub activity: Activity,
}

impl Promise {
    /// What the saved text of every version begins with.
    pub const PREFIX: &str = "lane/";
    pub const NOTHING: Self = Self {
        watermark: NO_WATERMARK,
        activity: Activity::Active,
    };
    pub const DONE: Self = Self {
        watermark: END_OF_TIME,
        activity: Activity::Done,
    };

    /// The text that is committed with the lane's input offset: `lane/1;RUN;WATERMARK;ACTIVITY`.
    pub fn save(self, run: u64) -> String {
        let code = activity_code(self.activity);
        format!("lane/1;{run};{};{code}", self.watermark)
    }

    /// For a lane whose input has lanes of its own: version 2, which adds `;` and their saved table.
    /// One that is done has no more use for that.
    pub fn save_with(self, run: u64, table: Option<&str>) -> String {
        let code = activity_code(self.activity);
        match table.filter(|_| self != Self::DONE) {
            Some(table) => format!("lane/2;{run};{};{code};{table}", self.watermark),
            None => self.save(run),
        }
    }

    pub fn table_in(text: &str) -> Option<&str> {
        text.strip_prefix("lane/2;")?.splitn(4, ';').nth(3)
    }

    /// The run and the promise in a text of either version.
    pub fn parse(text: &str) -> Option<(u64, Self)> {
        let mut fields = match Self::table_in(text) {
            Some(_) => text.strip_prefix("lane/2;")?.splitn(4, ';'),
            None => text.strip_prefix("lane/1;")?.splitn(3, ';'),
        };
        let run = fields.next()?.parse().ok()?;
        let watermark = fields.next()?.parse().ok()?;
        let activity = activity_from(fields.next()?.parse().ok()?)?;
        let sound = (watermark == END_OF_TIME) == (activity == Activity::Done);
        sound.then_some((
            run,
            Self {
                watermark,
                activity,
            },
        ))
    }

    fn of(news: &News) -> Self {
        Self {
            watermark: news.watermark,
            activity: news.state.activity(),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Outbox {
    pub header: Header,
    /// Flink fails on a watermark that does not rise, and sees only the one lane in a frame.
    for_flink: bool,
    lanes: BTreeMap<u32, OpenLane>,
    sending: VecDeque<Broadcast>,
}

#[derive(Debug)]
struct OpenLane {
    now: News,
    /// Its highest watermark short of the end.
    last: i64,
    /// In the last marker made; `None` while the lane must still introduce itself.
    told: Option<News>,
    /// What every partition has been told.
    settled: Promise,
    /// Watermarks that an earlier writer left in some partitions.
    recalled: BTreeMap<i32, i64>,
}

/// One marker on its way to every partition.
#[derive(Debug)]
pub(crate) struct Broadcast {
    pub value: Vec<u8>,
    pub header: Vec<u8>,
    /// The next to get it.
    pub partition: i32,
    news: Vec<News>,
}

impl Outbox {
    pub fn new(header: Header, for_flink: bool) -> Self {
        Self {
            header,
            for_flink,
            lanes: BTreeMap::new(),
            sending: VecDeque::new(),
        }
    }

    /// Continues from `saved`. Unless markers must rise, it is announced again, for readers that
    /// have lost the earlier ones.
    pub fn open(&mut self, lane: u32, saved: Promise, recalled: BTreeMap<i32, i64>) {
        let now = News {
            lane,
            watermark: saved.watermark,
            state: LaneState::of(saved.activity),
        };
        let told = self.for_flink.then(|| now.clone());
        let settled = saved;
        self.lanes.insert(
            lane,
            OpenLane {
                now,
                last: NO_WATERMARK,
                told,
                settled,
                recalled,
            },
        );
    }

    pub fn close(&mut self, lane: u32) {
        self.lanes.remove(&lane);
    }

    /// After an abort, which took the markers with it.
    pub fn clear(&mut self) {
        *self = Self::new(self.header, self.for_flink);
    }

    /// Raises the watermark and sets the state. Done is final, and goes with the end of time.
    pub fn update(&mut self, lane: u32, watermark: i64, state: LaneState) {
        let Some(OpenLane { now, last, .. }) = self.lanes.get_mut(&lane) else {
            return;
        };
        if now.state != LaneState::Done {
            let real = Some(watermark).filter(|watermark| *watermark != END_OF_TIME);
            *last = now.watermark.max(real.unwrap_or(NO_WATERMARK));
        }
        (now.watermark, now.state) = match (watermark.max(now.watermark), state) {
            (END_OF_TIME, _) | (_, LaneState::Done) => (END_OF_TIME, LaneState::Done),
            // A lane that said it was idle could not always say that it is back.
            (watermark, _) if self.for_flink => (watermark, LaneState::Active),
            other => other,
        };
    }

    pub fn promise(&self, lane: u32) -> Promise {
        let open = self.lanes.get(&lane);
        open.map_or(Promise::NOTHING, |open| Promise::of(&open.now))
    }

    /// What may be committed. A watermark that readers have not been told is announced by the lane's
    /// next owner; but Flink is told nothing twice, and nobody takes over a lane that is done.
    pub fn saved(&self, lane: u32) -> Promise {
        match (self.lanes.get(&lane), self.promise(lane)) {
            (Some(open), _) if self.for_flink => open.settled,
            (Some(open), Promise::DONE) if open.settled != Promise::DONE => Promise {
                watermark: open.last,
                activity: Activity::Active,
            },
            (_, now) => now,
        }
    }

    /// Whether readers know of the lane and its run, or will before any record that is sent now.
    pub fn is_introduced(&self, lane: u32) -> bool {
        self.lanes
            .get(&lane)
            .is_some_and(|open| open.told.is_some())
    }

    /// Makes a marker of the lanes that readers do not know of, which says no more than was saved
    /// for each. So it cannot carry time past an input partition that nobody has looked for yet.
    pub fn introduce(&mut self) {
        let unknown = self.lanes.values_mut().filter(|open| open.told.is_none());
        let first = |open: &mut OpenLane| {
            let news = News {
                lane: open.now.lane,
                watermark: open.settled.watermark,
                state: match open.settled.activity {
                    Activity::Done => LaneState::Done,
                    Activity::Active | Activity::Idle => LaneState::Active,
                },
            };
            open.told.insert(news).clone()
        };
        let changes = Vec::from_iter(unknown.map(first));
        self.broadcast(&changes);
    }

    /// Whether the next marker could move some reader's time.
    pub fn has_risen(&self) -> bool {
        (self.lanes.values()).any(|open| open.told.as_ref() != Some(&open.now))
    }

    pub fn has_ended(&self) -> bool {
        let mut lanes = self.lanes.values();
        lanes.all(|open| open.now.state == LaneState::Done)
    }

    /// Whether readers are waiting to hear of a lane, or of the end.
    pub fn is_urgent(&self) -> bool {
        self.has_ended() || self.lanes.values().any(|open| open.told.is_none())
    }

    /// Makes the next marker say everything again.
    pub fn repeat(&mut self) {
        let repeatable = self.lanes.values_mut().filter(|_| !self.for_flink);
        repeatable.for_each(|open| open.told = None);
    }

    /// Makes markers of whatever has changed, and returns the size of each.
    pub fn announce(&mut self) -> Vec<usize> {
        let mut sizes = self.broadcast(self.last_untold().as_slice());
        let active = self
            .lanes
            .values()
            .filter(|open| open.now.state == LaneState::Active);
        let mut watermarks = Vec::from_iter(active.map(|open| open.now.watermark));
        watermarks.sort_unstable();
        let shared = watermarks.get(EXACT_LANES).filter(|_| !self.for_flink);
        let mut changes = Vec::new();
        for OpenLane { now, told, .. } in self.lanes.values_mut() {
            let mut news = now.clone();
            if let (Some(shared), LaneState::Active) = (shared, &news.state) {
                let before = told.as_ref().map_or(NO_WATERMARK, |told| told.watermark);
                news.watermark = news.watermark.min(*shared).max(before);
            }
            let is_news = match told.as_ref() {
                Some(told) if self.for_flink => news.watermark > told.watermark,
                told => told != Some(&news),
            };
            if is_news {
                changes.push(told.insert(news).clone());
            }
        }
        sizes.extend(self.broadcast(&changes));
        sizes
    }

    /// A marker that says done has no watermark, and readers want the highest that the input reached.
    fn last_untold(&self) -> Option<News> {
        let ending = self.lanes.values().filter(|open| {
            let told = open
                .told
                .as_ref()
                .map_or(NO_WATERMARK, |told| told.watermark);
            !self.for_flink && open.now.state == LaneState::Done && open.last > told
        });
        ending.max_by_key(|open| open.last).map(|open| News {
            lane: open.now.lane,
            watermark: open.last,
            state: LaneState::Active,
        })
    }

    fn broadcast(&mut self, changes: &[News]) -> Vec<usize> {
        let lanes_in_one = if self.for_flink { 1 } else { usize::MAX };
        let broadcast = |news: &[News]| {
            let (value, header) = marker::encode(self.header, news);
            let (size, news) = (value.len() + header.len(), news.to_vec());
            self.sending.push_back(Broadcast {
                value,
                header,
                partition: 0,
                news,
            });
            size
        };
        changes.chunks(lanes_in_one).map(broadcast).collect()
    }

    /// The next marker to send. It is owed until [`paid`](Self::paid).
    pub fn owed(&mut self) -> Option<&Broadcast> {
        loop {
            let Broadcast {
                partition, news, ..
            } = self.sending.front()?;
            let is_recalled = |news: &News| {
                let lane = self.lanes.get(&news.lane);
                lane.is_some_and(|open| open.recalled.get(partition) >= Some(&news.watermark))
            };
            if !news.iter().all(is_recalled) {
                return self.sending.front();
            }
            self.paid();
        }
    }

    pub fn paid(&mut self) {
        let is_over = |broadcast: &mut Broadcast| {
            broadcast.partition += 1;
            broadcast.partition.cast_unsigned() >= self.header.partitions
        };
        for news in self
            .sending
            .pop_front_if(is_over)
            .iter()
            .flat_map(|over| &over.news)
        {
            if let Some(open) = self.lanes.get_mut(&news.lane) {
                open.settled = Promise::of(news);
            }
        }
    }
}

#[cfg(test)]
mod tests;
