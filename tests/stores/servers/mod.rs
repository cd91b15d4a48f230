#[cfg(feature = "tls")]
pub mod certificates;
pub mod etcd;
pub mod link;
pub mod mock;
pub mod postgres;
pub mod proxy;
pub mod redis;
