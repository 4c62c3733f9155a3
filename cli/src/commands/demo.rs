//! `tabella demo`: a small sample, and a tour of it.

use std::io::Write;

use anyhow::Result;
use futures::TryStreamExt;
use tabella_client::{Client, Mutation, Options, Scan};

use super::query::Gql;
use crate::node::Node;
use crate::output::{self, Format};
use tabella_datastore::{Datastore, Entity, Key};

const TABLE: &str = "moons";
const QUERY: &str = "SELECT * FROM Moon WHERE radius_km > 1500 ORDER BY radius_km DESC LIMIT 5";
const PREFIX: &str = "jupiter/";
/// Planet and moon, mean radius in kilometres, and the year of discovery.
const MOONS: &[(&str, &str, &str)] = &[
    ("jupiter/callisto", "2410", "1610"),
    ("jupiter/europa", "1561", "1610"),
    ("jupiter/ganymede", "2634", "1610"),
    ("jupiter/io", "1822", "1610"),
    ("mars/deimos", "6", "1877"),
    ("mars/phobos", "11", "1877"),
    ("neptune/triton", "1353", "1846"),
    ("saturn/enceladus", "252", "1789"),
    ("saturn/rhea", "764", "1672"),
    ("saturn/titan", "2575", "1655"),
    ("uranus/miranda", "236", "1948"),
    ("uranus/titania", "789", "1787"),
];

pub(super) async fn show(node: &Node) -> Result<()> {
    let (client, address) = (node.client(Options::default()), node.address());
    if client.router().directory().status().await?.tablets.is_empty() {
        load(&client, &node.datastore()).await?;
    }
    let mut tour = Vec::new();
    if client.list_tables().await?.iter().any(|table| table == TABLE) {
        writeln!(tour, "$ tabella scan {TABLE} --prefix {PREFIX}")?;
        let mut rows = client.table(TABLE).scan(Scan::prefix(PREFIX).limit(MOONS.len() as u64));
        while let Some(row) = rows.try_next().await? {
            Format::Table.write(&mut tour, &row)?;
        }
        writeln!(tour, "\n$ tabella query '{QUERY}'")?;
        Gql::new(QUERY).print(&node.datastore(), &mut tour).await?;
    } else {
        writeln!(tour, "This data folder is in use already, so the sample was not loaded.")?;
    }
    writeln!(
        tour,
        "\nTabella is serving on {address}. Ctrl-C stops it. In another terminal, try:\n\n  \
         export TABELLA_SERVER={address} BIGTABLE_EMULATOR_HOST={address} DATASTORE_EMULATOR_HOST={address}\n  \
         tabella put {TABLE} earth/moon facts:radius_km=1737\n  \
         tabella scan {TABLE} --reverse --limit 2\n  \
         tabella import mytable myfile.csv\n  \
         cbt -project local -instance local read {TABLE} prefix=saturn/\n\nThe console is at http://{address}/console"
    )?;
    let mut out = output::stdout();
    Ok(out.write_all(&tour).and_then(|()| out.flush())?)
}

async fn load(client: &Client, store: &Datastore) -> Result<()> {
    let mut writer = client.create_table(TABLE, ["facts"]).await?.writer();
    for &(key, radius, year) in MOONS {
        let (planet, moon) = key.split_once('/').unwrap_or_default();
        let entity = Entity::new(Key::new("Planet", planet).child("Moon", moon));
        store
            .put(
                entity
                    .with("radius_km", radius.parse::<i64>()?)
                    .with("discovered", year.parse::<i64>()?),
            )
            .await?;
        writer
            .write(Mutation::new(key).set("facts", "radius_km", radius).set(
                "facts",
                "discovered",
                year,
            ))
            .await?;
    }
    Ok(writer.flush().await?)
}
