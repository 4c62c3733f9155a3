//! `tabella tree`.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::path::PathBuf;
use std::pin::pin;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::TryStreamExt;
use tabella_client::Client;
use tabella_mapreduce::tree::{
    self, Count, Form, Height, Printer, Reducer, Reduction, Shape, Size, StoredTree, Sum, Tree,
};

use crate::commands::{ClientCommand, Connected, bytes, switch};
use crate::output::{self, printable};

#[derive(clap::Args)]
pub(crate) struct Trees {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print a made-up tree in text form
    Generate {
        /// How many nodes it has
        #[arg(long, env = "TABELLA_NODES", value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
        nodes: u64,
        /// One seed gives one tree
        #[arg(long, env = "TABELLA_SEED", value_name = "S", default_value = "0")]
        seed: u64,
        /// How it branches
        #[arg(long, env = "TABELLA_SHAPE", value_parser = ["random", "chain", "star"], default_value = "random")]
        shape: String,
    },
    /// Cut a tree by m-bridge, and store its fragments
    Load {
        /// The table, which is created if need be
        name: String,
        /// XML if its name ends in .xml, or else text form; - for standard input
        file: PathBuf,
        /// The most nodes in a fragment
        #[arg(long, env = "TABELLA_M", value_parser = clap::value_parser!(u64).range(1..), allow_negative_numbers = true)]
        m: u64,
        /// Cut its binary form, which gives fewer fragments
        #[arg(long, env = "TABELLA_BINARY", value_parser = switch())]
        binary: bool,
    },
    /// Print the structure tree, then the fragments
    Show {
        /// The tree
        name: String,
    },
    /// Print the number of nodes on the longest path
    Height(Computation),
    /// Print the number of nodes
    Size(Computation),
    /// Print the sum of the values that are integers
    Sum(Computation),
    /// Print the number of nodes with a value
    Count {
        #[command(flatten)]
        computation: Computation,
        /// The value, or the name of XML elements
        #[arg(value_parser = bytes(), allow_negative_numbers = true)]
        value: Bytes,
    },
}

#[derive(clap::Args)]
struct Computation {
    /// The tree
    name: String,
    /// Take one step, for Spark: `plan`, `map GENERATION PART PARTS` or `reduce`
    #[arg(long, env = "TABELLA_STEP", hide = true)]
    step: Option<String>,
}

impl Connected<Trees> {
    pub(super) fn run_or_generate(self) -> Result<()> {
        let Action::Generate { nodes, seed, shape } = &self.command.action else {
            return self.run();
        };
        let shape = match &shape[..] {
            "chain" => Shape::Chain,
            "star" => Shape::Star,
            _ => Shape::Random,
        };
        let mut out = output::stdout();
        tree::generate(*nodes, *seed, shape, &mut out)?;
        Ok(out.flush()?)
    }
}

impl ClientCommand for Trees {
    async fn run(self, client: Client) -> Result<()> {
        match self.action {
            Action::Generate { .. } => Ok(()),
            Action::Load { name, file, m, binary } => {
                let _spinner = output::progress(None, "{spinner} loading for {elapsed}");
                let tree =
                    read(&file).with_context(|| format!("cannot read {}", file.display()))?;
                let cut = tree
                    .store(&client, &name, m, if binary { Form::Binary } else { Form::Rose })
                    .await?;
                Ok(writeln!(
                    io::stdout(),
                    "nodes={} fragments={} largest={}",
                    cut.nodes,
                    cut.fragments,
                    cut.largest
                )?)
            }
            Action::Show { name } => show(&StoredTree::open(&client, &name).await?).await,
            Action::Height(computation) => computation.run(&client, Height).await,
            Action::Size(computation) => computation.run(&client, Size).await,
            Action::Sum(computation) => computation.run(&client, Sum).await,
            Action::Count { computation, value } => {
                computation.run(&client, Count(value.into())).await
            }
        }
    }
}

fn read(file: &std::path::Path) -> Result<Tree> {
    let input: Box<dyn Read> =
        if file == "-" { Box::new(io::stdin()) } else { Box::new(File::open(file)?) };
    let mut input = BufReader::with_capacity(256 << 10, input);
    input.fill_buf()?;
    let is_xml = file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("xml"));
    Ok(if is_xml { Tree::from_xml(input) } else { Tree::from_text(input) }?)
}

async fn show(tree: &StoredTree) -> Result<()> {
    let (mut out, is_terminal) = (output::stdout(), io::stdout().is_terminal());
    for is_structure in [true, false] {
        let (mut printer, mut rows) = (Printer::default(), pin!(tree.rows()));
        while let Some(row) = rows.try_next().await? {
            let mut text = if is_structure {
                printer.structure(&row)
            } else {
                printer.fragments(&row, tree.form())
            }?;
            if is_terminal {
                text = Vec::from_iter(text.split(|byte| *byte == b'\n').map(printable))
                    .join("\n")
                    .into();
            }
            out.write_all(&text)?;
        }
    }
    Ok(out.flush()?)
}

impl Computation {
    async fn run<R: Reduction<Summary: Display>>(
        self,
        client: &Client,
        reduction: R,
    ) -> Result<()> {
        let (tree, mut out) = (StoredTree::open(client, &self.name).await?, output::stdout());
        match Vec::from_iter(self.step.iter().flat_map(|step| step.split(' ')))[..] {
            [] => writeln!(out, "{}", tree.reduce(reduction).await?)?,
            ["plan"] => writeln!(out, "{}", tree.generation())?,
            ["map", generation, part, parts] => out.write_all(
                &tree.map(reduction, generation.parse()?, part.parse()?, parts.parse()?).await?,
            )?,
            ["reduce"] => {
                let (mut reducer, mut mapped) = (Reducer::new(&reduction), Vec::new());
                io::stdin().read_to_end(&mut mapped)?;
                reducer.add_encoded(&mapped)?;
                writeln!(out, "{}", reducer.finish()?)?;
            }
            _ => crate::commands::wrong_usage("there is no such step"),
        }
        Ok(out.flush()?)
    }
}
