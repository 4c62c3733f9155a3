//! `tabella wordcount` and `tabella fragments`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use bytes::Bytes;
use bytesize::ByteSize;
use futures::TryStreamExt;
use tabella_client::Client;
use tabella_mapreduce::{Files, Fragments, Job, Sum};

use crate::commands::{ClientCommand, bytes, size};
use crate::output::{self, printable};

#[derive(clap::Args)]
pub(crate) struct WordCount {
    /// Files and folders
    #[arg(required = true)]
    paths: Vec<PathBuf>,
    /// The table for the counts, which is created if need be
    #[arg(long, env = "TABELLA_OUT", value_name = "TABLE")]
    out: String,
    /// How many threads work at once [default: one for each core]
    #[arg(long, env = "TABELLA_THREADS", value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1_024))]
    threads: Option<u16>,
    /// Past this, sorted runs spill to the temporary folder
    #[arg(long, env = "TABELLA_MEMORY", value_name = "SIZE", default_value = "1GiB", value_parser = size::<1_000>)]
    memory: u64,
}

impl ClientCommand for WordCount {
    async fn run(self, client: Client) -> Result<()> {
        let spinner = output::progress(None, "{spinner} counting for {elapsed}");
        let job = self
            .threads
            .map(usize::from)
            .into_iter()
            .fold(Job::new(Sum::new()).memory(self.memory as usize), Job::threads);
        let counts = job.run(Files::words(self.paths)?, |word, out| out.emit(word, 1_u64)).await?;
        let (phases, began) = (counts.phases(), Instant::now());
        counts.store(&client, &self.out).await?;
        spinner.finish_and_clear();
        let times = [
            ("insert", phases.insert),
            ("merge", phases.merge),
            ("reorganize", phases.reorganize),
            ("store", began.elapsed()),
        ];
        let times =
            times.map(|(phase, time)| format!("{phase} {:.3} s", time.as_secs_f64())).join(", ");
        output::note(format_args!("{times}; spilled {}", ByteSize(phases.spilled)));
        Ok(writeln!(io::stdout(), "distinct={}", counts.keys())?)
    }
}

#[derive(clap::Args)]
pub(crate) struct Counts {
    /// The table that `wordcount` wrote
    table: String,
    /// Print only this word's line
    #[arg(long, env = "TABELLA_KEY", value_name = "WORD", value_parser = bytes(), allow_hyphen_values = true)]
    key: Option<Bytes>,
}

impl ClientCommand for Counts {
    async fn run(self, client: Client) -> Result<()> {
        let (counts, began) = (Fragments::<u64>::open(&client, &self.table).await?, Instant::now());
        let (mut out, is_terminal) = (output::stdout(), io::stdout().is_terminal());
        let mut print = |word: &[u8], count: u64| {
            if is_terminal {
                out.write_all(printable(word).as_bytes())
            } else {
                out.write_all(word)
            }?;
            writeln!(out, "\t{count}")
        };
        if let Some(word) = &self.key {
            print(
                word,
                counts
                    .get(word)
                    .await?
                    .with_context(|| format!("\"{}\" was not counted", printable(word)))?,
            )?;
        } else {
            let mut entries = std::pin::pin!(counts.entries());
            while let Some((word, count)) = entries.try_next().await? {
                print(&word, count)?;
            }
        }
        out.flush()?;
        if io::stderr().is_terminal() {
            output::note(format_args!("read {:.3} s", began.elapsed().as_secs_f64()));
        }
        Ok(())
    }
}
