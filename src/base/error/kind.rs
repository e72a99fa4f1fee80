//! The broad causes of errors.

/// What failed, coarsely. The message of the [`Error`](super::Error) has the detail and the remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting is wrong or contradicts another.
    Config,
    /// A call's arguments are wrong, or it is not allowed in the current state.
    Usage,
    /// A host name did not resolve.
    Dns,
    /// A TCP connection could not be made, or broke.
    Network,
    /// The TLS handshake failed.
    Tls,
    /// SASL authentication failed.
    Authentication,
    /// The broker knows who we are and refused.
    Authorization,
    /// A deadline passed.
    Timeout,
    /// The peer sent something that is not the Kafka protocol.
    Protocol,
    /// The broker lacks a feature or version that the operation needs.
    Unsupported,
    /// The topic or partition does not exist.
    UnknownTopic,
    /// A record, frame or batch is over a limit.
    TooLarge,
    /// The producer's buffer has no room now; the record was not taken.
    BufferFull,
    /// A record batch or stored state is damaged, foreign or from a newer release.
    Corrupt,
    /// The position is not in the log, and no reset is allowed.
    OffsetOutOfRange,
    /// A newer producer or member took over.
    Fenced,
    /// The partition is no longer assigned to this member.
    NotAssigned,
    /// The application abandoned the transaction, or another record's failure kept this one from
    /// being written.
    Aborted,
    /// Local storage failed.
    Storage,
    /// The application's own code failed inside one of this crate's loops.
    Application,
    /// The object was closed.
    Closed,
    /// Any other refusal by a broker; see [`Error::code`](super::Error::code).
    Broker,
    /// A bounded job has ended, and its input has records that it will not read.
    UnreadInput,
    /// A sink's transaction timed out or was aborted, so its records will never be visible.
    TransactionLost,
    /// The broker can no longer tell whether a prepared or hanging transaction was committed, because its
    /// transactional id has expired or has been used again.
    TransactionForgotten,
    /// A share group's broker did not confirm that records were accepted or rejected, so they may be
    /// delivered again.
    AcknowledgementLost,
}
