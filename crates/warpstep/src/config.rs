//! `warpstep.toml`, which names targets and launches.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use toml::Spanned;

use crate::arguments::Gpu;

pub const NAME: &str = "warpstep.toml";
const VERSION: u32 = 1;
const MAX_BYTES: u64 = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(rename = "version")]
    _version: u32,
    pub targets: BTreeMap<String, Spanned<Target>>,
    pub launches: BTreeMap<String, Launch>,
    /// The folder that it lies in.
    #[serde(skip)]
    pub root: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Target {
    pub host: Option<String>,
    pub ssh: Option<String>,
    pub via: Option<String>,
    pub sudo: bool,
    pub folder: Option<PathBuf>,
    pub gpu: Option<Gpu>,
    pub connect_timeout: Option<NonZeroU32>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Launch {
    pub on: Option<String>,
    pub program: Option<String>,
    pub args: Vec<String>,
    pub env: BTreeMap<Spanned<String>, String>,
    pub cwd: Option<PathBuf>,
    pub upload: Vec<PathBuf>,
    pub download: Vec<PathBuf>,
    pub sync: bool,
    pub build: Option<String>,
    pub sudo: bool,
    pub gpu: Option<Gpu>,
}

/// That of the folder, or of the nearest above it.
pub fn find(folder: &Path) -> Result<Option<Config>> {
    let Some(root) = folder.ancestors().find(|it| it.join(NAME).is_file()) else { return Ok(None) };
    let path = root.join(NAME);
    let read = || {
        let (about, user) = (path.metadata()?, nix::unistd::geteuid().as_raw());
        // It names commands, and anybody could have left one in a folder such as /tmp.
        let is_trusted = root == folder || [0, user].contains(&about.uid());
        ensure!(is_trusted, "it is another user's; to use it all the same, start in its folder");
        ensure!(about.len() <= MAX_BYTES, "it is larger than 1 MiB");
        Ok(std::fs::read_to_string(&path)?)
    };
    let text = read().with_context(|| format!("Cannot read {}", path.display()))?;
    let config = parse(&text).map_err(|(line, why)| anyhow!("{}:{line}: {why}", path.display()))?;
    Ok(Some(Config { root: root.to_owned(), ..config }))
}

/// An error has its line.
fn parse(text: &str) -> Result<Config, (usize, String)> {
    let at = |offset: usize, why: String| {
        (1 + text.bytes().take(offset).filter(|&it| it == b'\n').count(), why)
    };
    let wrong = |error: toml::de::Error| {
        at(error.span().unwrap_or_default().start, error.message().to_owned())
    };
    // First, since a later version's keys are unknown to us.
    #[derive(Deserialize)]
    struct Head {
        version: Option<Spanned<u32>>,
    }
    if let Some(version) =
        toml::from_str::<Head>(text).map_err(wrong)?.version.filter(|it| *it.get_ref() != VERSION)
    {
        let why = format!("this warpstep reads version {VERSION}, and not {}", version.get_ref());
        return Err(at(version.span().start, why));
    }
    let config: Config = toml::from_str(text).map_err(wrong)?;
    for (name, target) in &config.targets {
        if target.get_ref().host.is_none() && target.get_ref().via.is_none() {
            return Err(at(
                target.span().start,
                format!("the target `{name}` needs `host` or `via`"),
            ));
        }
    }
    let mut names = config.launches.values().flat_map(|launch| launch.env.keys());
    match names.find(|name| name.get_ref().is_empty() || name.get_ref().contains(['=', '\0'])) {
        Some(name) => {
            Err(at(name.span().start, format!("{:?} can't be a variable's name", name.get_ref())))
        }
        None => Ok(config),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const MANUAL: &str = include_str!("../../../docs/remote.md");

    fn example() -> &'static str {
        MANUAL.split("```toml\n").nth(1).unwrap().split("```").next().unwrap()
    }

    #[test]
    fn the_manuals_example_may_be_saved_on_windows() {
        let config = parse(&format!("\u{feff}{}", example().replace('\n', "\r\n"))).ok().unwrap();
        assert_eq!(config.targets["board"].get_ref().host.as_deref(), Some("me@jetson.local"));
        assert!(config.launches["native"].sync);
    }

    #[test]
    fn errors_have_their_line() {
        for (text, line, why) in [
            (
                "[targets.a]\nhost = 'a'\nhots = 'a'",
                3,
                "unknown field `hots`, expected one of `host`",
            ),
            ("[launches.a]\n\ngpu = 'fast'", 3, "unknown variant `fast`"),
            ("[launches.a]\nargs = 'x'", 2, "invalid type: string"),
            ("\n[targets.a]\nsudo = true", 2, "the target `a` needs `host` or `via`"),
            ("[launches.a.env]\n'A=B' = 'c'", 2, "\"A=B\" can't be"),
            ("novelty = 1\nversion = 2", 2, "this warpstep reads version 1, and not 2"),
        ] {
            let error = parse(text).err().unwrap();
            assert!(error.0 == line && error.1.starts_with(why), "{error:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn damage_is_blamed_on_a_line_that_exists(at: prop::sample::Index, noise in "[\\[\\]{}=.,'\"\\n a-z0-9é]{0,6}") {
            let mut text = example().to_owned();
            text.insert_str(at.index(text.len()), &noise);
            let line = parse(&text).err().map_or(1, |(line, _)| line);
            prop_assert!((1..=text.split('\n').count()).contains(&line));
        }
    }
}
