use std::io::Write;

use anyhow::{Context, Result, ensure};
use protocol::{Reply, Request};

use crate::session::Console;
use crate::{render, syntax};

pub(super) fn directory(console: &mut Console, text: &str) -> Result<()> {
    let folder = syntax::path(text)?;
    ensure!(folder.is_dir(), "{} is not a folder.", folder.display());
    console.sources.look_first_in(folder);
    Ok(())
}

pub(super) fn libraries(console: &mut Console, _: &str) -> Result<()> {
    let libraries = ask!(console, Request::Libraries, Reply::Libraries(libraries) => libraries);
    let rows = libraries.iter().map(|library| {
        let debug_info = if library.has_debug_info { "Yes" } else { "No" };
        (
            false,
            vec![
                format!("{:#018x}", library.start),
                format!("{:#018x}", library.end),
                debug_info.to_owned(),
                library.path.display().to_string(),
            ],
        )
    });
    say!(
        "{}",
        render::columns(
            &["From", "To", "Debug Info", "Shared Object Library"],
            rows,
            "No shared libraries loaded at this time."
        )
    );
    Ok(())
}

pub(super) fn echo(_: &mut Console, text: &str) -> Result<()> {
    let unescaped: Vec<_> = text
        .split("\\\\")
        .map(|part| part.replace("\\n", "\n").replace("\\t", "\t").replace("\\\"", "\""))
        .collect();
    let mut output = std::io::stdout();
    Ok(output.write_all(unescaped.join("\\").as_bytes()).and_then(|()| output.flush())?)
}

pub(super) fn shell(_: &mut Console, command: &str) -> Result<()> {
    std::process::Command::new("/bin/sh")
        .args(["-c", command])
        .status()
        .map(drop)
        .context("Cannot run /bin/sh")
}

pub(super) fn quit(console: &mut Console, status: &str) -> Result<()> {
    console.exit_status = Some(if status.is_empty() { 0 } else { syntax::number(status)? });
    Ok(())
}
