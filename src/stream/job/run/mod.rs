//! How records move through a job, with no I/O. Kafka's engines and the test driver are its hosts.

mod blueprint;
mod envelope;
mod inlet;
mod outlet;
mod parked;
mod queue;
mod rules;
mod scope;
mod stateful;

pub(super) use blueprint::{Blueprint, Global, Opening, Pipe, with_cures};
pub(super) use envelope::{Envelope, TIME_LIMIT, id_of};
pub(super) use inlet::{Inlet, Intake};
pub(super) use outlet::Outlet;
pub(super) use parked::Parked;
pub use rules::BadRecords;
pub(super) use rules::{Fault, Flow, Keying, Reason, Rules, Sink};
pub(super) use scope::{DATA, Finish, HELD, Host, Local, Scope, WINDOWS, data_key};
pub(super) use stateful::{Contents, Form, Manner, Operator, Site, Stateful, Upstream};

/// Reads the input as a packed envelope, a trail, a bundle and an original. What is read survives a
/// round trip.
#[cfg(feature = "unstable")]
pub(crate) fn fuzz_envelopes(data: &[u8]) {
    let alone = [
        Envelope::unpack(data),
        Envelope::new(0, b"", b"").with_trail(data),
    ];
    for envelope in alone
        .into_iter()
        .chain(scope::unbundle(data).take(1000))
        .flatten()
    {
        assert_eq!(Envelope::unpack(&envelope.pack()), Some(envelope));
        let original = envelope.original.and_then(envelope::Original::unpack);
        assert!(original.is_none_or(|it| it.headers().count() == it.headers.len()));
    }
}
