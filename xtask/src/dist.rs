//! Packs a release: an archive for each CPU, with the agents for both.

use std::process::Command;

use anyhow::Result;

use crate::agents::{self, CPUS};
use crate::{root, run};

const TEXTS: [&str; 4] = ["README.md", "LICENSE-APACHE", "LICENSE-MIT", "docs"];

pub fn pack() -> Result<()> {
    let built: Vec<_> = CPUS.into_iter().map(agents::build).collect::<Result<_>>()?;
    let dist = root().join("target/dist");
    for cpu in CPUS {
        let name = format!("warpstep-{}-{cpu}-linux", env!("CARGO_PKG_VERSION"));
        let (folder, archive) = (dist.join(&name), dist.join(format!("{name}.tar.gz")));
        let _ = std::fs::remove_dir_all(&folder);
        std::fs::create_dir_all(&folder)?;
        run(Command::new("cp")
            .current_dir(root())
            .arg("-r")
            .args(TEXTS)
            .args(&built)
            .arg(&folder))?;
        // An agent is the whole program.
        std::fs::hard_link(folder.join(format!("warpstep-agent-{cpu}")), folder.join("warpstep"))?;
        run(Command::new("tar")
            .current_dir(&dist)
            .args(["--owner=0", "--group=0", "-czf"])
            .arg(&archive)
            .arg(name))?;
        println!("{}", archive.display());
    }
    Ok(())
}
