//! One group of any kind: its members, and where it stands.

use std::collections::BTreeMap;
use std::time::Instant;

use uuid::Uuid;

use super::call::{Outcome, require};
use super::classic::{Claimant, Classic};
use super::offsets::GroupOffsets;
use super::queue::Queue;
use super::roster::Roster;
use crate::ErrorCode;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Protocol {
    #[default]
    Classic,
    Consumer,
    Share,
}

#[derive(Default)]
pub(super) struct Group {
    pub protocol: Protocol,
    pub classic: Classic,
    /// The members under the other two protocols.
    pub roster: Roster,
    pub offsets: GroupOffsets,
    pub queues: BTreeMap<(Uuid, i32), Queue>,
}

impl Group {
    pub fn is_empty(&self) -> bool {
        self.classic.is_empty() && self.roster.seats.is_empty()
    }

    /// A consumer group changes its protocol only while it is empty. Kafka can also mix the two.
    pub fn adopt(&mut self, protocol: Protocol) -> Outcome {
        let may_change = match (self.protocol, protocol) {
            (Protocol::Share, _) | (Protocol::Consumer, Protocol::Share) => false,
            (_, Protocol::Share) => self.is_empty() && self.offsets.everything().is_empty(),
            _ => self.is_empty(),
        };
        require(
            self.protocol == protocol || may_change,
            match protocol {
                Protocol::Classic => ErrorCode::INCONSISTENT_GROUP_PROTOCOL,
                _ => ErrorCode::GROUP_ID_NOT_FOUND,
            },
        )?;
        self.protocol = protocol;
        Ok(())
    }

    pub fn may_commit(&mut self, who: Claimant<'_>, transactional: bool) -> Outcome {
        match self.protocol {
            Protocol::Classic => return self.classic.may_commit(who, transactional),
            Protocol::Share => return Err(ErrorCode::GROUP_ID_NOT_FOUND),
            Protocol::Consumer => {}
        }
        if who.generation < 0 && (self.is_empty() || transactional && who.member_id.is_empty()) {
            return Ok(());
        }
        let seat = self.roster.seats.get(who.member_id);
        require(
            seat.ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?.epoch == who.generation,
            match transactional {
                true => ErrorCode::ILLEGAL_GENERATION,
                false => ErrorCode::STALE_MEMBER_EPOCH,
            },
        )
    }

    pub fn expire(&mut self, now: Instant) {
        self.classic.expire(now);
        self.roster.expire(now);
    }
}
