//! Requests that write, read and search partition logs.

use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::{
    AbortedTransaction, FetchableTopicResponse, PartitionData,
};
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::produce_request::PartitionProduceData;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::*;

use super::call::{Call, Outcome, require};
use super::log::Incoming;
use super::state::State;
use crate::ErrorCode;
use crate::base::clock::epoch_millis;

const READ_COMMITTED: i8 = 1;
/// From this version of Produce, a write adds its partition to its transaction (KIP-890).
const FIRST_TO_ENLIST: i16 = 12;
const ANY_EPOCH: i32 = -1;

impl State {
    pub fn produce(&mut self, call: &Call, request: ProduceRequest) -> ProduceResponse {
        let topics = request.topic_data.iter().map(|topic| {
            let partitions = topic.partition_data.iter().map(|data| {
                let appended = self.append(call, &request, &topic.name, data);
                let response = appended.unwrap_or_else(|error| {
                    PartitionProduceResponse::default()
                        .with_base_offset(-1)
                        .with_error_code(error.get())
                });
                response.with_index(data.index)
            });
            TopicProduceResponse::default()
                .with_name(topic.name.clone())
                .with_partition_responses(partitions.collect())
        });
        ProduceResponse::default().with_responses(topics.collect())
    }

    fn append(
        &mut self,
        call: &Call,
        request: &ProduceRequest,
        topic: &TopicName,
        data: &PartitionProduceData,
    ) -> Outcome<PartitionProduceResponse> {
        require(
            (-1..=1).contains(&request.acks),
            ErrorCode::INVALID_REQUIRED_ACKS,
        )?;
        self.topics.led(call, topic, data.index, ANY_EPOCH)?;
        let rules = self.topics.get(topic)?.rules();
        let batch = Incoming::check(
            data.records.clone().unwrap_or_default(),
            &rules,
            epoch_millis(),
        )?;
        if let Some(producer) = batch.transactional_producer() {
            let id = request
                .transactional_id
                .as_ref()
                .ok_or(ErrorCode::INVALID_TXN_STATE)?;
            let place = (topic.clone(), data.index);
            if call.version >= FIRST_TO_ENLIST {
                self.enlist(id, producer, call.now)?
                    .partitions
                    .insert(place.clone());
            }
            self.verify_write(id, producer, |open| open.partitions.contains(&place))?;
        }
        let log = &mut self.topics.partition(topic, data.index)?.log;
        let receipt = log.append(batch)?;
        Ok(PartitionProduceResponse::default()
            .with_base_offset(receipt.base_offset)
            .with_log_append_time_ms(receipt.append_time.unwrap_or(-1))
            .with_log_start_offset(log.start()))
    }

    /// What there is to read now, and whether that is reason enough to stop waiting.
    pub fn fetch(&mut self, call: &Call, request: &FetchRequest) -> (FetchResponse, bool) {
        if request.session_id != 0 {
            let error = ErrorCode::FETCH_SESSION_ID_NOT_FOUND;
            return (FetchResponse::default().with_error_code(error.get()), true);
        }
        let (mut bytes, mut has_news) = (
            0,
            request
                .topics
                .iter()
                .all(|topic| topic.partitions.is_empty()),
        );
        let topics = request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|wanted| {
                let data = self
                    .read(call, request, topic, wanted, bytes)
                    .unwrap_or_else(|error| {
                        PartitionData::default()
                            .with_error_code(error.get())
                            .with_high_watermark(-1)
                    });
                bytes += data.records.as_ref().map_or(0, |records| records.len());
                has_news |= data.error_code != 0 || data.diverging_epoch.epoch >= 0;
                data.with_partition_index(wanted.partition)
            });
            FetchableTopicResponse::default()
                .with_topic(topic.topic.clone())
                .with_topic_id(topic.topic_id)
                .with_partitions(partitions.collect())
        });
        let response = FetchResponse::default().with_responses(topics.collect());
        (
            response,
            has_news || bytes >= request.min_bytes.max(0) as usize,
        )
    }

    fn read(
        &mut self,
        call: &Call,
        request: &FetchRequest,
        topic: &FetchTopic,
        wanted: &FetchPartition,
        bytes_so_far: usize,
    ) -> Outcome<PartitionData> {
        let name = match call.version {
            ..13 => topic.topic.clone(),
            _ => self.topics.name_of(topic.topic_id)?,
        };
        let log = self
            .topics
            .led(call, &name, wanted.partition, wanted.current_leader_epoch)?;
        let offset = wanted.fetch_offset;
        let mut data = PartitionData::default()
            .with_high_watermark(log.end())
            .with_last_stable_offset(log.stable_end())
            .with_log_start_offset(log.start())
            .with_aborted_transactions(None);
        if let epoch @ 0.. = wanted.last_fetched_epoch {
            let end = log
                .end_of_epoch(epoch)
                .ok_or(ErrorCode::OFFSET_OUT_OF_RANGE)?;
            if end < offset {
                (data.diverging_epoch.epoch, data.diverging_epoch.end_offset) = (epoch, end);
                return Ok(data);
            }
        }
        require(
            (log.start()..=log.end()).contains(&offset),
            ErrorCode::OFFSET_OUT_OF_RANGE,
        )?;
        let committed = request.isolation_level == READ_COMMITTED;
        let room = (request.max_bytes.max(0) as usize).saturating_sub(bytes_so_far);
        let limit = room.min(wanted.partition_max_bytes.max(0) as usize);
        // The first batch of a response may exceed every limit, so that readers make progress.
        let (records, next) =
            log.read(offset..log.visible_end(committed), limit, bytes_so_far == 0);
        data.aborted_transactions = committed.then(|| {
            let aborted = log
                .aborted_within(offset..next)
                .map(|(producer, first_offset)| {
                    AbortedTransaction::default()
                        .with_producer_id(ProducerId(producer))
                        .with_first_offset(first_offset)
                });
            aborted.collect()
        });
        Ok(data.with_records(Some(records)))
    }

    pub fn list_offsets(
        &mut self,
        call: &Call,
        request: ListOffsetsRequest,
    ) -> ListOffsetsResponse {
        let committed = request.isolation_level == READ_COMMITTED;
        let topics = request.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|wanted| {
                let index = wanted.partition_index;
                let response = ListOffsetsPartitionResponse::default().with_partition_index(index);
                let log =
                    match self
                        .topics
                        .led(call, &topic.name, index, wanted.current_leader_epoch)
                    {
                        Ok(log) => log,
                        Err(error) => return response.with_error_code(error.get()),
                    };
                let end = log.visible_end(committed);
                let found = match wanted.timestamp {
                    -1 => Some((end, -1)),
                    -2 => Some((log.start(), -1)),
                    -3 => log.first_at(log.max_timestamp()),
                    time => log.first_at(time).filter(|(offset, _)| *offset < end),
                };
                let Some((offset, timestamp)) = found else {
                    return response;
                };
                let epoch = if call.version >= 4 {
                    log.epoch_at(offset)
                } else {
                    -1
                };
                response
                    .with_offset(offset)
                    .with_timestamp(timestamp)
                    .with_leader_epoch(epoch)
            });
            ListOffsetsTopicResponse::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
        ListOffsetsResponse::default().with_topics(topics.collect())
    }

    pub fn offset_for_leader_epoch(
        &mut self,
        call: &Call,
        request: OffsetForLeaderEpochRequest,
    ) -> OffsetForLeaderEpochResponse {
        let topics = request.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|wanted| {
                let result = EpochEndOffset::default().with_partition(wanted.partition);
                let log = self.topics.led(
                    call,
                    &topic.topic,
                    wanted.partition,
                    wanted.current_leader_epoch,
                );
                match log.map(|log| log.end_of_epoch(wanted.leader_epoch)) {
                    Ok(Some(end)) => result
                        .with_leader_epoch(wanted.leader_epoch)
                        .with_end_offset(end),
                    Ok(None) => result,
                    Err(error) => result.with_error_code(error.get()),
                }
            });
            OffsetForLeaderTopicResult::default()
                .with_partitions(partitions.collect())
                .with_topic(topic.topic)
        });
        OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
    }

    pub fn delete_records(
        &mut self,
        call: &Call,
        request: DeleteRecordsRequest,
    ) -> DeleteRecordsResponse {
        let topics = request.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|wanted| {
                let index = wanted.partition_index;
                let result = DeleteRecordsPartitionResult::default().with_partition_index(index);
                let log = self.topics.led(call, &topic.name, index, ANY_EPOCH);
                match log.and_then(|log| log.delete_before(wanted.offset)) {
                    Ok(start) => result.with_low_watermark(start),
                    Err(error) => result.with_low_watermark(-1).with_error_code(error.get()),
                }
            });
            DeleteRecordsTopicResult::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
        DeleteRecordsResponse::default().with_topics(topics.collect())
    }
}
