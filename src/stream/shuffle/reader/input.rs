//! Where a shuffle reader's partitions come from.

use std::task::{Context, Poll};

use crate::actors::fetch::{Event, Hold, Reader};
use crate::base::error::Result;
use crate::base::types::TopicPartition;
use crate::read::align::TimedReader;
use crate::read::consumer::GroupConsumer;

pub(super) enum Input {
    Fixed(Box<TimedReader>),
    Group(Box<Member>),
}

pub(super) struct Member {
    pub consumer: GroupConsumer,
    pub group_id: String,
    pub auto_commit: bool,
}

impl Input {
    pub fn reader(&self) -> &Reader {
        match self {
            Self::Fixed(reader) => reader,
            Self::Group(member) => &member.consumer.group.reader,
        }
    }

    pub fn member(&mut self) -> Option<&mut Member> {
        match self {
            Self::Fixed(_) => None,
            Self::Group(member) => Some(member),
        }
    }

    pub fn hold(&mut self, partition: &TopicPartition, on: bool) {
        match self {
            Self::Fixed(reader) => reader.hold(partition, Hold::Align, on),
            Self::Group(member) => member
                .consumer
                .group
                .reader
                .hold(partition, Hold::Align, on),
        };
    }

    pub fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event>> {
        match self {
            Self::Fixed(reader) => reader.poll_event(cx),
            Self::Group(member) => member.consumer.group.poll_event(cx),
        }
    }
}
