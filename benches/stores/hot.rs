//! One PostgreSQL counter that everybody wants, against another version of the library.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use futures::future::join_all;

use crate::common::prints;
use crate::duel;
use crate::report::Row;

const CALLERS: usize = 64;
const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SCRATCH: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/stores");

/// `load/main.rs`, built against this tree and against a revision.
pub struct Programs {
    ours: PathBuf,
    theirs: PathBuf,
    revision: String,
}

impl Programs {
    pub fn build(revision: &str) -> Result<Self> {
        let commit = format!("{revision}^{{commit}}");
        let commit = run("git", &["rev-parse", "--short", "--verify", "--end-of-options", &commit])
            .with_context(|| format!("--against {revision:?} is not in this clone's history"))?;
        let (tree, archive) = (format!("{SCRATCH}/{commit}"), format!("{SCRATCH}/{commit}.tar"));
        fs::create_dir_all(&tree)?;
        run("git", &["archive", "--output", &archive, &commit])?;
        run("tar", &["-xf", &archive, "-C", &tree])?;
        let (ours, theirs) = (build("load", ROOT)?, build(&format!("load-{commit}"), &tree)?);
        Ok(Self { ours, theirs, revision: commit })
    }

    pub async fn run(&self, url: &str, processes: usize, rounds: usize) -> Result<Row> {
        let rate = async |program: &Path| {
            let one = async |_| {
                let mut command = tokio::process::Command::new(program);
                prints(command.args([url, &CALLERS.to_string()])).await.trim().parse::<f64>()
            };
            Ok(join_all((0..processes).map(one)).await.into_iter().sum::<Result<f64, _>>()?)
        };
        let duel = duel::play(rounds, || rate(&self.ours), || rate(&self.theirs)).await?;
        let who = if processes == 1 { "one process" } else { &format!("{processes} processes") };
        let case = format!("One PostgreSQL counter, {who} of {CALLERS} callers");
        Ok(duel.row(case, 0.95, &self.revision))
    }
}

/// Both programs get this tree's versions of all other crates.
fn build(name: &str, library: &str) -> Result<PathBuf> {
    let (package, main) =
        (format!("{SCRATCH}/{name}"), format!("{ROOT}/benches/stores/load/main.rs"));
    let manifest = format!(
        r#"package = {{ name = {name:?}, edition = "2024" }}
        bin = [{{ name = {name:?}, path = {main:?} }}]
        workspace = {{}}
        [dependencies]
        tokio = {{ version = "1", features = ["macros", "rt-multi-thread", "time"] }}
        tower = "0.5"
        tower-coalesce = {{ path = {library:?}, features = ["postgres"] }}"#
    );
    fs::create_dir_all(&package)?;
    fs::write(format!("{package}/Cargo.toml"), manifest)?;
    fs::copy(format!("{ROOT}/Cargo.lock"), format!("{package}/Cargo.lock"))?;
    eprintln!("building {name}");
    let build = escargot::CargoBuild::new().manifest_path(format!("{package}/Cargo.toml"));
    Ok(build.bin(name).release().target_dir(format!("{SCRATCH}/target")).run()?.path().into())
}

fn run(program: &str, args: &[&str]) -> Result<String> {
    let output = Command::new(program).args(args).current_dir(ROOT).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}
