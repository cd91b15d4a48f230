//! The fields of `pdpb.proto` that the store uses, and the validation of replies.

use prost::Message;

use crate::Count;
use crate::store::error::ErrorKind;
use crate::store::failure::{Failure, Fault};
use crate::store::values::Block;

const LOGICAL_BITS: u32 = 18;

#[derive(Message)]
pub(super) struct GetMembersRequest {
    #[prost(message, required, tag = 1)]
    header: RequestHeader,
}

#[derive(Message)]
pub(super) struct GetMembersResponse {
    #[prost(message, required, tag = 1)]
    pub(super) header: ResponseHeader,
    #[prost(message, repeated, tag = 2)]
    pub(super) members: Vec<Member>,
    #[prost(message, optional, tag = 3)]
    pub(super) leader: Option<Member>,
}

#[derive(Message)]
pub(super) struct Member {
    #[prost(string, repeated, tag = 4)]
    pub(super) client_urls: Vec<String>,
}

#[derive(Message)]
pub(super) struct TsoRequest {
    #[prost(message, required, tag = 1)]
    header: RequestHeader,
    #[prost(uint32, tag = 2)]
    count: u32,
}

impl TsoRequest {
    pub(super) fn new(cluster_id: u64, count: Count) -> Self {
        Self { header: RequestHeader { cluster_id }, count: count.get() }
    }
}

#[derive(Message)]
pub(super) struct TsoResponse {
    #[prost(message, required, tag = 1)]
    header: ResponseHeader,
    #[prost(uint32, tag = 2)]
    count: u32,
    /// The highest value that was granted.
    #[prost(message, required, tag = 3)]
    timestamp: Timestamp,
}

impl TsoResponse {
    /// Returns the granted values. Fails unless this is a valid reply from the cluster `cluster_id`
    /// to a request for `count` values.
    pub(super) fn into_block(self, cluster_id: u64, count: Count) -> Result<Block, Failure> {
        if let Some(error) = self.header.error() {
            return Err(Failure::bad_reply(error));
        }
        self.header.expect_cluster(cluster_id)?;
        // PD never grants part of a count, so a mismatch suggests a reply to another request.
        if self.count != count.get() {
            let what = format!("answered with a count of {}, not {count}", self.count);
            return Err(Failure::bad_reply(what));
        }
        let Timestamp { physical, logical, suffix_bits } = self.timestamp;
        if suffix_bits != 0 {
            let what = "sent a timestamp with suffix bits, so its values are not consecutive; \
                turn off `enable-local-tso`, and do not use PD's active-active build";
            return Err(Failure::new(Fault::Permanent(ErrorKind::Unsupported), what));
        }
        // The values of one reply share their physical part.
        let logicals = i64::from(count.get() - 1)..1 << LOGICAL_BITS;
        if !(1..=i64::MAX >> LOGICAL_BITS).contains(&physical) || !logicals.contains(&logical) {
            return Err(Failure::bad_reply(format!(
                "sent no usable timestamp: physical {physical}, logical {logical}, count {count}"
            )));
        }
        Ok(Block::ending_at((physical << LOGICAL_BITS) | logical, count))
    }
}

#[derive(Message)]
struct Timestamp {
    /// Milliseconds since 1970.
    #[prost(int64, tag = 1)]
    physical: i64,
    #[prost(int64, tag = 2)]
    logical: i64,
    #[prost(uint32, tag = 3)]
    suffix_bits: u32,
}

#[derive(Message)]
struct RequestHeader {
    #[prost(uint64, tag = 1)]
    cluster_id: u64,
}

#[derive(Message)]
pub(super) struct ResponseHeader {
    #[prost(uint64, tag = 1)]
    pub(super) cluster_id: u64,
    #[prost(message, required, tag = 2)]
    error: Error,
}

impl ResponseHeader {
    /// Returns the error in the header. PD reports some errors here, with the gRPC status OK.
    pub(super) fn error(&self) -> Option<String> {
        let Error { kind, message } = &self.error;
        (*kind != 0).then(|| format!("reported an error: {} (type {kind})", quoted(message)))
    }

    pub(super) fn expect_cluster(&self, first: u64) -> Result<(), Failure> {
        match self.cluster_id {
            id if id == first => Ok(()),
            id => Err(other_cluster(&format!("its cluster id is {id}, not {first}"))),
        }
    }
}

#[derive(Message)]
struct Error {
    /// An enum, where 0 is no error.
    #[prost(int32, tag = 1)]
    kind: i32,
    #[prost(string, tag = 2)]
    message: String,
}

pub(super) fn other_cluster(evidence: &str) -> Failure {
    let what =
        format!("belongs to another cluster: {evidence}; list the servers of one cluster only");
    Failure::new(Fault::Permanent(ErrorKind::Unsafe), what)
}

/// Shortens and escapes a server's text, so that it fits on one line of a log.
pub(super) fn quoted(text: &str) -> String {
    format!("{:?}", format!("{text:.200}"))
}
