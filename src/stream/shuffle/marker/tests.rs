use super::*;
use crate::base::stored::hex;

const HEADER: Header = Header {
    run: 7,
    lanes: 3,
    partitions: 256,
};

fn news(lane: u32, watermark: i64, state: LaneState) -> News {
    News {
        lane,
        watermark,
        state,
    }
}

#[test]
fn a_header_about_one_lane_has_these_bytes() {
    let bytes = b"\x01\x02\0\0\0\0\0\0\0\x07\0\0\0\x03\0\0\x01\0";
    let news = vec![news(1, 5, LaneState::Leased)];
    let (value, header) = encode(HEADER, &news);
    assert_eq!(header, bytes);
    let decode = |header: &[u8]| Marker::decode(&value, Some(header));
    assert_eq!(
        decode(bytes),
        Ok(Marker {
            header: Some(HEADER),
            news
        })
    );
    for end in 0..bytes.len() {
        assert_eq!(decode(&bytes[..end]), Err(Fault::Header));
    }
    assert_eq!(decode(b"\x03\x01"), Err(Fault::HeaderVersion(3)));
}

#[test]
fn a_header_about_many_lanes_has_these_bytes() {
    let news = vec![
        news(0, 5, LaneState::Active),
        news(1, 4, LaneState::IdleAt(TopicPartition::new("in", 2), 16)),
        news(2, END_OF_TIME, LaneState::Done),
        news(3, NO_WATERMARK, LaneState::Renewed),
        news(9, 5, LaneState::Active),
    ];
    let (value, header) = encode(HEADER, &news);
    let fields = "02 0000000000000007 00000003 00000100 \
        05 00000002 696e   02 0001 0000000000000004 00000002 0000000000000010 \
        01 0000000000000005 0000 0002 0102   03 0002 0001 01   04 0003 0001 01";
    assert_eq!(hex(&header), fields.replace(' ', ""));
    assert_eq!(hex(&value), "0002000000000000000000000005");
    let mut decoded = Marker::decode(&value, Some(&header)).unwrap();
    decoded.news.sort_by_key(|news| news.lane);
    assert_eq!(
        decoded,
        Marker {
            header: Some(HEADER),
            news
        }
    );
    let cut = &header[..header.len() - 1];
    assert_eq!(Marker::decode(&value, Some(cut)), Err(Fault::Header));
}

#[test]
fn a_header_cannot_name_more_lanes_than_there_may_be_or_a_topic_that_cannot_exist() {
    let crowd = Vec::from_iter((0..=MAX_LANES).map(|lane| news(lane, 1, LaneState::Active)));
    let odd = [news(
        0,
        1,
        LaneState::IdleAt(TopicPartition::new("a;b", 0), 0),
    )];
    for news in [&crowd[..], &odd] {
        let (value, header) = encode(HEADER, news);
        assert_eq!(Marker::decode(&value, Some(&header)), Err(Fault::Header));
    }
}
