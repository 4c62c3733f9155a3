//! Nodes on one lock service and one store, and the faults that can befall them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use object_store::memory::InMemory;
use parking_lot::Mutex;
use tabella::node::{Member, Profile, Roles};
use tabella_chunkstore::BucketStore;
use tabella_client::routing::Peers;
use tabella_client::{Client, Options};
use tabella_datastore::Datastore;
use tabella_host::Host;
use tabella_lockservice::catalog::{Catalog, Edit, MoveRecord, View};
use tabella_lockservice::{EmbeddedLockService, Leases, LockService};
use tabella_proto::tablets::TabletService;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep};

use super::SimulatedHost;
use super::network::{Link, Network, Place};
use super::services::Remote;

type Listener = (Arc<dyn Host>, Arc<dyn TabletService>);

/// What never fails, though it may be out of reach.
pub struct Outside {
    pub host: Arc<dyn Host>,
    pub locks: Arc<dyn LockService>,
    pub objects: Arc<InMemory>,
    /// Follows the catalog with no delay.
    pub catalog: Arc<Catalog>,
    pub listening: Mutex<BTreeMap<Place, Listener>>,
    /// Sabotages fencing, to show that the checks would notice.
    pub drops_seals: AtomicBool,
    /// The files that have been written, or sent to a watcher.
    pub catalog_traffic: AtomicUsize,
}

impl Outside {
    pub fn check_is_garbage(&self, path: &str) {
        let view = self.catalog.view();
        let mut live = view.tablets.values().flat_map(|tablet| tablet.chunks());
        assert!(!live.any(|chunk| path == format!("chunks/{chunk}")), "live {path} was deleted");
    }
}

#[derive(Clone)]
struct Node {
    host: Arc<SimulatedHost>,
    client: Option<(Client, Datastore)>,
    leave: Arc<Notify>,
}

#[derive(Clone)]
pub struct Cluster {
    pub outside: Arc<Outside>,
    pub network: Arc<Mutex<Network>>,
    nodes: Arc<Mutex<BTreeMap<usize, Node>>>,
}

impl Cluster {
    pub async fn start(seed: u64, nodes: usize) -> Self {
        let (mut random, epoch) = (fastrand::Rng::with_seed(seed), Instant::now());
        let host = SimulatedHost::new(random.u64(..), epoch).shared();
        let locks = EmbeddedLockService::in_memory(host.clone(), Leases::Expire);
        let catalog = Catalog::follow(locks.clone(), &host).await.unwrap();
        let (objects, listening, drops_seals, catalog_traffic) = Default::default();
        let outside =
            Outside { host, locks, objects, catalog, listening, drops_seals, catalog_traffic };
        let (cuts, trace) = Default::default();
        let network = Arc::new(Mutex::new(Network { random, loss: 0.0, cuts, trace, epoch }));
        let cluster = Self { outside: Arc::new(outside), network, nodes: Arc::default() };
        (0..nodes).for_each(|node| cluster.restart(node));
        while cluster.clients().len() < nodes {
            sleep(Duration::from_millis(50)).await;
        }
        cluster
    }

    pub fn random(&self) -> fastrand::Rng {
        self.network.lock().random.fork()
    }

    pub fn fingerprint(&self) -> u64 {
        Link::fingerprint(&self.network)
    }

    pub fn crash(&self, node: usize) {
        self.outside.listening.lock().remove(&Place::Node(node));
        let crashed = self.nodes.lock().remove(&node);
        crashed.inspect(|node| node.host.crash());
    }

    pub fn restart(&self, node: usize) {
        self.crash(node);
        let seed = self.random().u64(..);
        let (host, leave) =
            (SimulatedHost::new(seed, self.network.lock().epoch), Arc::new(Notify::new()));
        self.nodes
            .lock()
            .insert(node, Node { host: host.clone(), client: None, leave: leave.clone() });
        host.shared().spawn(self.clone().run_node(node, host.shared(), leave)).forget();
    }

    async fn run_node(self, node: usize, host: Arc<dyn Host>, leave: Arc<Notify>) {
        let remote = |to| {
            let link = Link { network: self.network.clone(), from: node, to };
            Arc::new(Remote { outside: self.outside.clone(), link })
        };
        let mut profile = Profile::new(node.to_string(), Roles::ALL, 256 << 10, 32 << 10, true);
        (profile.collection_period, profile.config.log_frames) = (Duration::from_secs(1), 100);
        let mut member = loop {
            let store = Arc::new(BucketStore::new(remote(Place::Store)));
            match Member::start(
                host.clone(),
                remote(Place::Locks),
                store,
                remote(Place::Store),
                profile.clone(),
            )
            .await
            {
                Ok(member) => break member,
                Err(error) => assert!(error.is_passing(), "{error}"),
            }
            sleep(Duration::from_millis(200)).await;
        };
        self.outside.listening.lock().insert(Place::Node(node), (host, member.tablets()));
        let client = Client::over(
            member.router().clone(),
            Options::default().timeout(Duration::from_secs(15)),
        );
        let store = Datastore::over(
            member.datastore(Peers::new(Default::default()).unwrap(), false),
            "local",
        );
        self.nodes.lock().entry(node).and_modify(|node| node.client = Some((client, store)));
        tokio::select! {
            biased;
            error = member.failure() => panic!("node {node} cannot go on: {error}"),
            () = leave.notified() => {}
        }
        let _ = member.leave().await;
        self.crash(node);
    }

    fn clients(&self) -> Vec<(Arc<SimulatedHost>, (Client, Datastore))> {
        self.nodes
            .lock()
            .values()
            .filter_map(|it| Some((it.host.clone(), it.client.clone()?)))
            .collect()
    }

    /// Runs `call` on some node, as its gateway would. `None` if that crashes first.
    pub async fn on_any_node<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        call: impl FnOnce(Client) -> F,
    ) -> Option<T> {
        self.on_any_gateway(|client, _| call(client)).await
    }

    pub async fn on_any_gateway<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        call: impl FnOnce(Client, Datastore) -> F,
    ) -> Option<T> {
        while self.clients().is_empty() {
            sleep(Duration::from_millis(100)).await;
        }
        let (host, (client, store)) = self.random().choice(self.clients())?;
        let ((reply, answer), call) = (oneshot::channel(), call(client, store));
        host.shared().spawn(async move { drop(reply.send(call.await)) }).forget();
        answer.await.ok()
    }

    /// Causes one fault after another, then mends everything.
    pub async fn wreak_havoc(&self, nodes: usize, duration: Duration) {
        let (mut random, end) = (self.random(), Instant::now() + duration);
        self.network.lock().loss = random.choice([0.0, 0.01, 0.05]).unwrap();
        while Instant::now() < end {
            sleep(Duration::from_millis(random.u64(..2_000))).await;
            let number = random.usize(..nodes);
            let Some(node) = self.nodes.lock().get(&number).cloned() else {
                self.restart(number);
                continue;
            };
            let cut = |places: &[Place]| {
                self.network.lock().cuts.extend(places.iter().map(|to| (number, *to)))
            };
            match random.u8(..13) {
                0 => self.crash(number),
                1 => self.restart(number),
                2 => node.leave.notify_one(),
                3 => node.host.pause(),
                4 => cut(&[Place::Locks]),
                5 => cut(&[Place::Store]),
                6 | 7 => cut(&[Place::Locks, Place::Store]),
                8 => cut(&[Place::Node(random.usize(..nodes))]),
                9 => self.move_a_tablet().await,
                10 => self.outside.locks.compact_history(u64::MAX).await.unwrap(),
                _ => self.mend(),
            }
        }
        self.network.lock().loss = 0.0;
        self.mend();
        // A node that is leaving must be gone before it can be started again.
        sleep(Duration::from_secs(10)).await;
        (0..nodes)
            .filter(|node| !self.nodes.lock().contains_key(node))
            .for_each(|node| self.restart(node));
    }

    fn mend(&self) {
        self.network.lock().cuts.clear();
        self.nodes.lock().values().for_each(|node| node.host.resume());
    }

    pub async fn move_a_tablet(&self) {
        let mut random = self.random();
        let mut pick = |view: &View| {
            let tablet = random.choice(view.tablets.values())?;
            let others = Vec::from_iter(view.servers.keys().filter(|it| **it != tablet.owner));
            Some(MoveRecord { tablet: tablet.id, to: *random.choice(others)? })
        };
        let wish = pick(&self.outside.catalog.view());
        if let Some(wish) = wish {
            self.outside.locks.write(&Edit::default().put(&wish).into()).await.unwrap();
        }
    }

    /// Checks for ever, at each revision of the catalog, that every table's tablets tile its keys.
    pub async fn watch_tablets(&self) {
        self.outside
            .catalog
            .wait_for(|view| {
                for table in view.tables.values() {
                    let mut end = None;
                    for tablet in view.tablets_of(table.id) {
                        assert!(
                            end.is_none_or(|end: &[u8]| !end.is_empty()),
                            "a tablet after the last"
                        );
                        assert_eq!(
                            tablet.range.start,
                            end.unwrap_or_default(),
                            "a gap or an overlap"
                        );
                        end = Some(&tablet.range.end);
                    }
                    assert_eq!(end, Some(&b""[..]), "the last keys have no tablet");
                }
                None::<()>
            })
            .await;
    }
}
