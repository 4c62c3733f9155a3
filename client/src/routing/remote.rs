//! The directory and the tablet servers of other processes, over gRPC.

use std::collections::BTreeMap;
use std::error::Error as StdError;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tabella_proto::data::Row;
use tabella_proto::directory::{
    ClusterStatus, Directory, LocateRequest, Location, ResourceName, Server,
};
use tabella_proto::grpc::directory_client::DirectoryClient;
use tabella_proto::grpc::tablets_client::TabletsClient;
use tabella_proto::schema::{SchemaChange, Table};
use tabella_proto::tablets::{
    CheckRequest, Faults, ModifyRequest, MutateReply, MutateRequest, Page, RangeRequest,
    ReadRequest, TabletService, Transport,
};
use tabella_proto::transactions::{Grant, OracleRequest, StepRequest, VersionPage, VersionRequest};
use tabella_proto::{Error, ErrorKind, Result, limits};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Response, Status};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const PING_INTERVAL: Duration = Duration::from_secs(10);
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 32 << 20;
/// How long one node gets to answer a question, or to change a schema.
const QUESTION_TIMEOUT: Duration = Duration::from_secs(5);
const CHANGE_TIMEOUT: Duration = Duration::from_secs(70);

/// What a caller needs to be let in.
#[derive(Clone, Default)]
pub struct Credentials {
    /// The bearer token.
    pub token: Option<String>,
    /// The PEM certificates to trust. With them, connections use TLS.
    pub certificates: Option<Vec<u8>>,
}

#[derive(Clone)]
struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(token) = &self.0 {
            request.metadata_mut().insert("authorization", token.clone());
        }
        Ok(request)
    }
}

type Connection = InterceptedService<Channel, Bearer>;

/// One connection to each node, made when it is first needed.
pub struct Peers {
    bearer: Bearer,
    tls: Option<ClientTlsConfig>,
    channels: Mutex<BTreeMap<String, Channel>>,
}

impl Peers {
    /// No connection yet.
    pub fn new(credentials: Credentials) -> Result<Arc<Self>> {
        let header = credentials.token.map(|token| format!("Bearer {token}").parse()).transpose();
        let mut header: Option<AsciiMetadataValue> =
            header.map_err(|_| Error::invalid("A token must be printable ASCII"))?;
        header.iter_mut().for_each(|header| header.set_sensitive(true));
        let trust = |pem| ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem));
        let tls = credentials.certificates.map(trust);
        Ok(Arc::new(Self { bearer: Bearer(header), tls, channels: Mutex::default() }))
    }

    /// Makes the unary call with this gRPC path.
    pub async fn call<Q: prost::Message + 'static, A: prost::Message + Default + 'static>(
        &self,
        address: &str,
        path: &str,
        request: Q,
        patience: Duration,
    ) -> Result<A> {
        let mut client = tonic::client::Grpc::new(self.connection(address)?)
            .max_decoding_message_size(limits::MESSAGE_BYTES);
        let path = path.parse().map_err(Error::invalid)?;
        let call = async {
            client.ready().await.map_err(|error| Status::from_error(error.into()))?;
            client.unary(Request::new(request), path, tabella_proto::codec::Codec::default()).await
        };
        let reply = tokio::time::timeout(patience, call)
            .await
            .unwrap_or_else(|_| Err(Status::unknown("no answer came")));
        reply.map(Response::into_inner).map_err(|status| explain(address, &status))
    }

    /// The connection to `HOST:PORT`.
    fn connection(&self, address: &str) -> Result<Connection> {
        let mut channels = self.channels.lock();
        if !channels.contains_key(address) {
            let wrong =
                |error| Error::invalid(format!("Cannot connect to {address:?}: {}", cause(&error)));
            channels
                .insert(address.to_owned(), self.endpoint(address).map_err(wrong)?.connect_lazy());
        }
        Ok(InterceptedService::new(channels[address].clone(), self.bearer.clone()))
    }

    fn endpoint(&self, address: &str) -> Result<Endpoint, tonic::transport::Error> {
        let endpoint = match &self.tls {
            Some(tls) => {
                Endpoint::from_shared(format!("https://{address}"))?.tls_config(tls.clone())?
            }
            None => Endpoint::from_shared(format!("http://{address}"))?,
        };
        Ok((endpoint.connect_timeout(CONNECT_TIMEOUT).http2_keep_alive_interval(PING_INTERVAL))
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES))
    }
}

fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

fn cause(error: &(dyn StdError + 'static)) -> String {
    causes(error).last().map(ToString::to_string).unwrap_or_default()
}

/// Only a peer's own answer, or a failure to connect, proves that a call was not applied.
fn explain(address: &str, status: &Status) -> Error {
    if let Some(error) = Error::from_peer_status(status) {
        return error;
    }
    let problem = status.source().map_or_else(|| status.message().to_owned(), cause);
    if causes(status).any(|cause| cause.is::<tonic::ConnectError>()) {
        return ErrorKind::Unavailable.because(format!("Cannot reach {address}: {problem}"));
    }
    let kind = match status.code() {
        Code::Unimplemented => ErrorKind::Unimplemented,
        _ => ErrorKind::UnknownOutcome,
    };
    kind.because(format!("The call to {address} failed: {problem}"))
}

impl Transport for Peers {
    fn connect(&self, server: &Server) -> Arc<dyn TabletService> {
        let client = (self.connection(&server.address))
            .map(|it| TabletsClient::new(it).max_decoding_message_size(limits::MESSAGE_BYTES));
        Arc::new(RemoteTablets { address: server.address.clone(), client })
    }
}

struct RemoteTablets {
    address: String,
    client: Result<TabletsClient<Connection>>,
}

impl RemoteTablets {
    fn answer<T>(&self, reply: Result<Response<T>, Status>) -> Result<T> {
        reply.map(Response::into_inner).map_err(|status| explain(&self.address, &status))
    }
}

#[async_trait]
impl TabletService for RemoteTablets {
    async fn read(&self, request: &ReadRequest) -> Result<Page> {
        self.answer(self.client.clone()?.read(request.clone()).await)
    }

    async fn mutate(&self, request: &MutateRequest) -> Result<MutateReply> {
        self.answer(self.client.clone()?.mutate(request.clone()).await)
    }

    async fn check_and_mutate(&self, request: &CheckRequest) -> Result<bool> {
        Ok(self
            .answer(self.client.clone()?.check_and_mutate(request.clone()).await)?
            .predicate_matched)
    }

    async fn read_modify_write(&self, request: &ModifyRequest) -> Result<Row> {
        self.answer(self.client.clone()?.read_modify_write(request.clone()).await)
    }

    async fn drop_range(&self, request: &RangeRequest) -> Result<()> {
        self.answer(self.client.clone()?.drop_range(request.clone()).await)
    }

    async fn measure(&self, request: &RangeRequest) -> Result<u64> {
        Ok(self.answer(self.client.clone()?.measure(request.clone()).await)?.bytes)
    }

    async fn verify(&self, request: &RangeRequest) -> Result<Faults> {
        self.answer(self.client.clone()?.verify(request.clone()).await)
    }

    async fn read_versions(&self, request: &VersionRequest) -> Result<VersionPage> {
        self.answer(self.client.clone()?.read_versions(request.clone()).await)
    }

    async fn step(&self, request: &StepRequest) -> Result<()> {
        self.answer(self.client.clone()?.step(request.clone()).await)
    }

    async fn consult(&self, request: &OracleRequest) -> Result<Grant> {
        self.answer(self.client.clone()?.consult(request.clone()).await)
    }

    async fn compact(&self, request: &RangeRequest) -> Result<()> {
        self.answer(self.client.clone()?.compact(request.clone()).await)
    }
}

/// The directory of whichever of some nodes answers.
pub struct RemoteDirectory {
    nodes: Vec<(String, DirectoryClient<Connection>)>,
    current: AtomicUsize,
}

impl RemoteDirectory {
    /// `addresses` is one `HOST:PORT`, or several with commas between them.
    pub fn new(peers: &Peers, addresses: &str) -> Result<Arc<Self>> {
        let node = |address: &str| {
            let client = DirectoryClient::new(peers.connection(address)?);
            Ok((address.to_owned(), client.max_decoding_message_size(limits::MESSAGE_BYTES)))
        };
        let nodes = addresses.split(',').map(str::trim).map(node).collect::<Result<_>>()?;
        Ok(Arc::new(Self { nodes, current: AtomicUsize::new(0) }))
    }

    /// Asks one node after another, while that is safe. Returns the answer and who gave it.
    async fn ask<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        is_change: bool,
        call: impl Fn(DirectoryClient<Connection>) -> F,
    ) -> Result<(T, &str)> {
        let mut tried = 0;
        loop {
            let index = self.current.load(Relaxed);
            let (address, client) = &self.nodes[index];
            let patience = if is_change { CHANGE_TIMEOUT } else { QUESTION_TIMEOUT };
            let reply = tokio::time::timeout(patience, call(client.clone())).await;
            let mut error = match reply.unwrap_or_else(|_| Err(Status::unknown("no answer came"))) {
                Ok(reply) => return Ok((reply.into_inner(), address)),
                Err(status) => explain(address, &status),
            };
            if error.kind() == ErrorKind::UnknownOutcome && !is_change {
                error.set_kind(ErrorKind::Unavailable);
            }
            tried += 1;
            if error.is_passing() {
                self.current.store((index + 1) % self.nodes.len(), Relaxed);
            }
            if !error.is_passing() || tried == self.nodes.len() {
                return Err(error);
            }
        }
    }
}

#[async_trait]
impl Directory for RemoteDirectory {
    async fn locate(&self, request: &LocateRequest) -> Result<Location> {
        let asked = self.ask(false, |mut it| async move { it.locate(request.clone()).await });
        let (mut location, address) = asked.await?;
        if location.server.address.is_empty() {
            location.server.address = address.to_owned();
        }
        Ok(location)
    }

    async fn has_departed(&self, server: &Server) -> Result<bool> {
        Ok(self
            .ask(false, |mut it| async move { it.presence(server.clone()).await })
            .await?
            .0
            .departed)
    }

    async fn change_schema(&self, change: &SchemaChange) -> Result<Table> {
        Ok(self.ask(true, |mut it| async move { it.change_schema(change.clone()).await }).await?.0)
    }

    async fn get_table(&self, name: &str) -> Result<Table> {
        let name = &ResourceName { name: name.into() };
        Ok(self.ask(false, |mut it| async move { it.get_table(name.clone()).await }).await?.0)
    }

    async fn list_tables(&self, instance: &str) -> Result<Vec<String>> {
        let name = &ResourceName { name: instance.into() };
        Ok(self
            .ask(false, |mut it| async move { it.list_tables(name.clone()).await })
            .await?
            .0
            .names)
    }

    async fn indexes(&self) -> Result<Bytes> {
        Ok(self.ask(false, |mut it| async move { it.get_indexes(()).await }).await?.0)
    }

    async fn set_indexes(&self, definitions: Bytes) -> Result<()> {
        let definitions = &definitions;
        let set = self.ask(true, |mut it| async move { it.set_indexes(definitions.clone()).await });
        set.await.map(drop)
    }

    async fn status(&self) -> Result<ClusterStatus> {
        Ok(self.ask(false, |mut it| async move { it.status(()).await }).await?.0)
    }
}
