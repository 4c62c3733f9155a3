//! The messages of `grpc.health.v1`.

use prost::Message;

/// Asks how a service is. Tabella's all stand or fall together.
#[derive(Clone, PartialEq, Message)]
pub struct Question {
    /// The service's full name, or empty for the whole server.
    #[prost(string, tag = "1")]
    pub service: String,
}

/// How it is.
#[derive(Clone, PartialEq, Message)]
pub struct Answer {
    /// 1 if it is serving, and 2 if not.
    #[prost(int32, tag = "1")]
    pub status: i32,
}
