//! The eight RPCs, so that gRPC, HTTP, forwarding and the client can treat them all alike.

use futures::future::BoxFuture;
use prost::Message;
use tabella_proto::Result;
use tabella_proto::datastore::commit_request::TransactionSelector;
use tabella_proto::datastore::read_options::ConsistencyType;
use tabella_proto::datastore::*;

use crate::engine::Call;

/// The gRPC service under which nodes and Rust programs call. Its errors tell whether a write
/// may have been applied.
pub const PEER_SERVICE: &str = "tabella.v1.Datastore";

/// A request of `google.datastore.v1`.
pub trait Rpc: Message + Default + Clone + 'static {
    /// The RPC's name.
    const NAME: &str;
    /// Whether it must not be repeated after an unknown outcome.
    const WRITES: bool = matches!(Self::NAME.as_bytes(), b"Commit");
    /// What it returns.
    type Reply: Message + Default + 'static;

    /// Its project and its database.
    fn scope(&mut self) -> [&mut String; 2];

    /// The id of its transaction, or nothing.
    fn transaction(&self) -> &[u8];

    /// Carries it out.
    fn run(self, call: Call) -> BoxFuture<'static, Result<Self::Reply>>;

    /// Its gRPC path under [`PEER_SERVICE`].
    fn path() -> String {
        format!("/{PEER_SERVICE}/{}", Self::NAME)
    }
}

fn of_read(options: &Option<ReadOptions>) -> &[u8] {
    match options.as_ref().and_then(|options| options.consistency_type.as_ref()) {
        Some(ConsistencyType::Transaction(id)) => id,
        _ => &[],
    }
}

fn of_commit(request: &CommitRequest) -> &[u8] {
    match &request.transaction_selector {
        Some(TransactionSelector::Transaction(id)) => id,
        _ => &[],
    }
}

macro_rules! rpcs {
    ($($name:literal: $method:ident($request:ty) -> $reply:ty, |$it:pat_param| $transaction:expr;)*) => {$(
        impl Rpc for $request {
            const NAME: &str = $name;
            type Reply = $reply;

            fn scope(&mut self) -> [&mut String; 2] {
                [&mut self.project_id, &mut self.database_id]
            }

            fn transaction(&self) -> &[u8] {
                let $it = self;
                $transaction
            }

            fn run(self, call: Call) -> BoxFuture<'static, Result<$reply>> {
                Box::pin(call.$method(self))
            }
        }
    )*};
}

rpcs! {
    "Lookup": lookup(LookupRequest) -> LookupResponse, |it| of_read(&it.read_options);
    "RunQuery": run_query(RunQueryRequest) -> RunQueryResponse, |it| of_read(&it.read_options);
    "RunAggregationQuery": run_aggregation_query(RunAggregationQueryRequest) -> RunAggregationQueryResponse, |it| of_read(&it.read_options);
    "BeginTransaction": begin_transaction(BeginTransactionRequest) -> BeginTransactionResponse, |_| &[];
    "Commit": commit(CommitRequest) -> CommitResponse, |it| of_commit(it);
    "Rollback": rollback(RollbackRequest) -> RollbackResponse, |it| &it.transaction;
    "AllocateIds": allocate_ids(AllocateIdsRequest) -> AllocateIdsResponse, |_| &[];
    "ReserveIds": reserve_ids(ReserveIdsRequest) -> ReserveIdsResponse, |_| &[];
}
