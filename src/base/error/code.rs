//! Kafka's numeric error codes.

use std::fmt;

use kafka_protocol::ResponseError;

use super::kind::ErrorKind;

/// An error code from a broker. The constants carry Kafka's own names.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ErrorCode(i16);

macro_rules! codes {
    ($($name:ident = $value:literal,)*) => {
        impl ErrorCode {
            $(
                #[doc = concat!("Code ", stringify!($value), ".")]
                pub const $name: Self = Self($value);
            )*

            fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($value => Some(stringify!($name)),)*
                    _ => None,
                }
            }
        }
    };
}

codes! {
    NONE = 0,
    UNKNOWN_SERVER_ERROR = -1,
    OFFSET_OUT_OF_RANGE = 1,
    CORRUPT_MESSAGE = 2,
    UNKNOWN_TOPIC_OR_PARTITION = 3,
    LEADER_NOT_AVAILABLE = 5,
    NOT_LEADER_OR_FOLLOWER = 6,
    REQUEST_TIMED_OUT = 7,
    BROKER_NOT_AVAILABLE = 8,
    REPLICA_NOT_AVAILABLE = 9,
    MESSAGE_TOO_LARGE = 10,
    OFFSET_METADATA_TOO_LARGE = 12,
    NETWORK_EXCEPTION = 13,
    COORDINATOR_LOAD_IN_PROGRESS = 14,
    COORDINATOR_NOT_AVAILABLE = 15,
    NOT_COORDINATOR = 16,
    INVALID_TOPIC_EXCEPTION = 17,
    RECORD_LIST_TOO_LARGE = 18,
    NOT_ENOUGH_REPLICAS = 19,
    NOT_ENOUGH_REPLICAS_AFTER_APPEND = 20,
    INVALID_REQUIRED_ACKS = 21,
    ILLEGAL_GENERATION = 22,
    INCONSISTENT_GROUP_PROTOCOL = 23,
    INVALID_GROUP_ID = 24,
    UNKNOWN_MEMBER_ID = 25,
    INVALID_SESSION_TIMEOUT = 26,
    REBALANCE_IN_PROGRESS = 27,
    INVALID_COMMIT_OFFSET_SIZE = 28,
    TOPIC_AUTHORIZATION_FAILED = 29,
    GROUP_AUTHORIZATION_FAILED = 30,
    CLUSTER_AUTHORIZATION_FAILED = 31,
    INVALID_TIMESTAMP = 32,
    UNSUPPORTED_SASL_MECHANISM = 33,
    ILLEGAL_SASL_STATE = 34,
    UNSUPPORTED_VERSION = 35,
    TOPIC_ALREADY_EXISTS = 36,
    INVALID_PARTITIONS = 37,
    INVALID_REPLICATION_FACTOR = 38,
    INVALID_REPLICA_ASSIGNMENT = 39,
    INVALID_CONFIG = 40,
    NOT_CONTROLLER = 41,
    INVALID_REQUEST = 42,
    UNSUPPORTED_FOR_MESSAGE_FORMAT = 43,
    POLICY_VIOLATION = 44,
    OUT_OF_ORDER_SEQUENCE_NUMBER = 45,
    DUPLICATE_SEQUENCE_NUMBER = 46,
    INVALID_PRODUCER_EPOCH = 47,
    INVALID_TXN_STATE = 48,
    INVALID_PRODUCER_ID_MAPPING = 49,
    INVALID_TRANSACTION_TIMEOUT = 50,
    CONCURRENT_TRANSACTIONS = 51,
    TRANSACTION_COORDINATOR_FENCED = 52,
    TRANSACTIONAL_ID_AUTHORIZATION_FAILED = 53,
    SECURITY_DISABLED = 54,
    OPERATION_NOT_ATTEMPTED = 55,
    KAFKA_STORAGE_ERROR = 56,
    SASL_AUTHENTICATION_FAILED = 58,
    UNKNOWN_PRODUCER_ID = 59,
    NON_EMPTY_GROUP = 68,
    GROUP_ID_NOT_FOUND = 69,
    FETCH_SESSION_ID_NOT_FOUND = 70,
    INVALID_FETCH_SESSION_EPOCH = 71,
    FENCED_LEADER_EPOCH = 74,
    UNKNOWN_LEADER_EPOCH = 75,
    UNSUPPORTED_COMPRESSION_TYPE = 76,
    OFFSET_NOT_AVAILABLE = 78,
    MEMBER_ID_REQUIRED = 79,
    PREFERRED_LEADER_NOT_AVAILABLE = 80,
    GROUP_MAX_SIZE_REACHED = 81,
    FENCED_INSTANCE_ID = 82,
    ELIGIBLE_LEADERS_NOT_AVAILABLE = 83,
    ELECTION_NOT_NEEDED = 84,
    NO_REASSIGNMENT_IN_PROGRESS = 85,
    GROUP_SUBSCRIBED_TO_TOPIC = 86,
    INVALID_RECORD = 87,
    UNSTABLE_OFFSET_COMMIT = 88,
    THROTTLING_QUOTA_EXCEEDED = 89,
    PRODUCER_FENCED = 90,
    RESOURCE_NOT_FOUND = 91,
    DUPLICATE_RESOURCE = 92,
    UNACCEPTABLE_CREDENTIAL = 93,
    UNKNOWN_TOPIC_ID = 100,
    INCONSISTENT_TOPIC_ID = 103,
    TRANSACTIONAL_ID_NOT_FOUND = 105,
    FETCH_SESSION_TOPIC_ID_ERROR = 106,
    FENCED_MEMBER_EPOCH = 110,
    UNRELEASED_INSTANCE_ID = 111,
    UNSUPPORTED_ASSIGNOR = 112,
    STALE_MEMBER_EPOCH = 113,
    UNKNOWN_SUBSCRIPTION_ID = 117,
    TELEMETRY_TOO_LARGE = 118,
    TRANSACTION_ABORTABLE = 120,
    INVALID_RECORD_STATE = 121,
    SHARE_SESSION_NOT_FOUND = 122,
    INVALID_SHARE_SESSION_EPOCH = 123,
    FENCED_STATE_EPOCH = 124,
    INVALID_REGULAR_EXPRESSION = 128,
    REBOOTSTRAP_REQUIRED = 129,
    SHARE_SESSION_LIMIT_REACHED = 133,
}

impl ErrorCode {
    /// The code with this number, known to this release or not.
    pub const fn new(code: i16) -> Self {
        Self(code)
    }

    /// The number on the wire.
    pub const fn get(self) -> i16 {
        self.0
    }

    /// Kafka's general verdict. Each API's own table overrides it where they differ.
    ///
    /// Kafka counts UNKNOWN_SERVER_ERROR as final. But it stands for any exception in a broker, most
    /// often one that is starting or stopping, and says nothing against the request.
    pub(crate) fn is_retriable(self) -> bool {
        self == Self::UNKNOWN_SERVER_ERROR
            || ResponseError::try_from_code(self.0).is_some_and(|error| error.is_retriable())
    }

    pub(crate) fn kind(self) -> ErrorKind {
        match self {
            Self::TOPIC_AUTHORIZATION_FAILED
            | Self::GROUP_AUTHORIZATION_FAILED
            | Self::CLUSTER_AUTHORIZATION_FAILED
            | Self::TRANSACTIONAL_ID_AUTHORIZATION_FAILED => ErrorKind::Authorization,
            Self::SASL_AUTHENTICATION_FAILED
            | Self::UNSUPPORTED_SASL_MECHANISM
            | Self::ILLEGAL_SASL_STATE => ErrorKind::Authentication,
            Self::UNKNOWN_TOPIC_OR_PARTITION | Self::UNKNOWN_TOPIC_ID => ErrorKind::UnknownTopic,
            Self::MESSAGE_TOO_LARGE
            | Self::RECORD_LIST_TOO_LARGE
            | Self::OFFSET_METADATA_TOO_LARGE => ErrorKind::TooLarge,
            Self::OFFSET_OUT_OF_RANGE => ErrorKind::OffsetOutOfRange,
            Self::PRODUCER_FENCED | Self::FENCED_INSTANCE_ID => ErrorKind::Fenced,
            Self::UNSUPPORTED_VERSION
            | Self::UNSUPPORTED_COMPRESSION_TYPE
            | Self::UNSUPPORTED_FOR_MESSAGE_FORMAT => ErrorKind::Unsupported,
            _ => ErrorKind::Broker,
        }
    }

    pub(crate) fn remedy(self) -> Option<&'static str> {
        Some(match self {
            Self::TOPIC_AUTHORIZATION_FAILED => {
                "authorisation failed: grant this user an ACL on the topic"
            }
            Self::GROUP_AUTHORIZATION_FAILED => {
                "authorisation failed: grant this user an ACL on the group"
            }
            Self::CLUSTER_AUTHORIZATION_FAILED => {
                "authorisation failed: grant this user an ACL on the cluster"
            }
            Self::TRANSACTIONAL_ID_AUTHORIZATION_FAILED => {
                "authorisation failed: grant this user an ACL on the transactional id"
            }
            Self::UNKNOWN_TOPIC_OR_PARTITION | Self::UNKNOWN_TOPIC_ID => {
                "it does not exist: check the name, or create the topic"
            }
            Self::INVALID_TOPIC_EXCEPTION => {
                "a topic name has at most 249 ASCII letters, digits, dots, dashes and underscores"
            }
            Self::MESSAGE_TOO_LARGE | Self::RECORD_LIST_TOO_LARGE => {
                "send smaller records, or raise the topic's max.message.bytes"
            }
            Self::OFFSET_METADATA_TOO_LARGE => {
                "commit shorter metadata, or raise the broker's offset.metadata.max.bytes"
            }
            Self::NOT_ENOUGH_REPLICAS | Self::NOT_ENOUGH_REPLICAS_AFTER_APPEND => {
                "fewer replicas are in sync than the topic's min.insync.replicas: restore the brokers"
            }
            Self::UNSTABLE_OFFSET_COMMIT => {
                "an open transaction holds it: if that outlasts its timeout, look for a hanging one in __consumer_offsets"
            }
            Self::INVALID_TIMESTAMP => {
                "the timestamp is outside the topic's message.timestamp.before.max.ms or after.max.ms"
            }
            Self::INVALID_SESSION_TIMEOUT => {
                "set session.timeout.ms within the broker's group.min and group.max.session.timeout.ms"
            }
            Self::INVALID_TRANSACTION_TIMEOUT => {
                "set transaction.timeout.ms at or below the broker's transaction.max.timeout.ms"
            }
            Self::INCONSISTENT_GROUP_PROTOCOL => {
                "give all members an assignor in common or, if it is a share group, read it as one"
            }
            Self::GROUP_ID_NOT_FOUND => "no group of that kind has this name",
            Self::PRODUCER_FENCED => "another producer now holds this transactional id",
            Self::INVALID_PRODUCER_EPOCH => {
                "the transaction has timed out or been aborted, or another producer holds its id"
            }
            Self::TRANSACTIONAL_ID_NOT_FOUND => "no producer has used this id, or it has expired",
            Self::FENCED_INSTANCE_ID | Self::UNRELEASED_INSTANCE_ID => {
                "another member holds this group.instance.id: give each its own"
            }
            Self::SHARE_SESSION_LIMIT_REACHED => {
                "run fewer share consumers, or raise the broker's group.share.max.share.sessions"
            }
            Self::NON_EMPTY_GROUP => "stop the group's members first",
            _ => return None,
        })
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => f.write_str(name),
            None => write!(f, "Kafka error code {}", self.0),
        }
    }
}

impl fmt::Debug for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
