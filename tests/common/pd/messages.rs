//! Part of `pdpb.proto`, with a field or two that the store does not know.

use prost::Message;

#[derive(Clone, Message)]
pub struct Header {
    #[prost(uint64, tag = 1)]
    pub cluster_id: u64,
    #[prost(message, optional, tag = 2)]
    pub error: Option<Error>,
}

#[derive(Clone, Message)]
pub struct Error {
    #[prost(int32, tag = 1)]
    pub kind: i32,
    #[prost(string, tag = 2)]
    pub message: String,
}

#[derive(Clone, Message)]
pub struct Members {
    #[prost(message, optional, tag = 1)]
    pub header: Option<Header>,
    #[prost(message, repeated, tag = 2)]
    pub members: Vec<Member>,
    #[prost(message, optional, tag = 3)]
    pub leader: Option<Member>,
}

#[derive(Clone, Message)]
pub struct Member {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, repeated, tag = 4)]
    pub client_urls: Vec<String>,
}

/// A request or a reply. Only a reply has a timestamp.
#[derive(Clone, Message)]
pub struct Tso {
    #[prost(message, optional, tag = 1)]
    pub header: Option<Header>,
    #[prost(uint32, tag = 2)]
    pub count: u32,
    #[prost(message, optional, tag = 3)]
    pub timestamp: Option<Timestamp>,
}

#[derive(Clone, Message)]
pub struct Timestamp {
    #[prost(int64, tag = 1)]
    pub physical: i64,
    #[prost(int64, tag = 2)]
    pub logical: i64,
    #[prost(uint32, tag = 3)]
    pub suffix_bits: u32,
}
