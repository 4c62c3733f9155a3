//! A single node on a simulated disk, with tablets so small that a few rows split them.

use std::sync::Arc;

use tabella::node::{Member, Opened, Profile, Roles};
use tabella_client::routing::{Credentials, Peers};
use tabella_client::{Client, Options};
use tabella_datastore::Datastore;
use tabella_proto::Result;
use tokio::time::Instant;

use super::{Disk, SimulatedHost};

pub struct Single {
    pub client: Client,
    pub store: Datastore,
    pub member: Member,
    host: Arc<SimulatedHost>,
    storage: Opened,
}

/// Crashes a host unless its node has started.
struct Starting(Option<Arc<SimulatedHost>>);

impl Drop for Starting {
    fn drop(&mut self) {
        self.0.iter().for_each(|host| host.crash());
    }
}

impl Single {
    /// `epoch` stays the same over restarts, so that time goes on.
    pub async fn start(disk: &Disk, epoch: Instant) -> Result<Self> {
        let host = SimulatedHost::new(0, epoch);
        let mut starting = Starting(Some(host.clone()));
        let storage = Opened::in_files(&host.shared(), Arc::new(disk.clone())).await?;
        let profile = Profile::new("single:1".into(), Roles::ALL, 256 << 10, 24 << 10, false);
        let (locks, chunks) = (storage.locks.clone(), storage.chunks.clone());
        let peers = Peers::new(Credentials::default())?;
        let member = Member::start(host.shared(), locks, chunks, peers.clone(), profile).await?;
        starting.0 = None;
        Ok(Self {
            store: Datastore::over(member.datastore(peers, false), "local"),
            client: Client::over(member.router().clone(), Options::default()),
            member,
            host,
            storage,
        })
    }

    pub async fn stop(mut self) {
        self.member.leave().await.unwrap();
        self.storage.close().await.unwrap();
    }

    pub fn tablets(&self) -> usize {
        self.member.catalog().view().tablets.len()
    }
}

/// As `kill -9`.
impl Drop for Single {
    fn drop(&mut self) {
        self.host.crash();
    }
}
