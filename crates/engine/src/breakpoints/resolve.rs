//! Finds the code that a breakpoint's place stands for.

use std::cell::OnceCell;
use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::rc::{Rc, Weak};

use anyhow::{Result, bail};
use debuginfo::{FileAddr, Position, names};

use super::Location;
use crate::images::{Image, Images, Origin};

#[derive(Clone)]
pub(crate) enum Wanted {
    Line {
        file: PathBuf,
        line: u32,
    },
    Function {
        file: Option<PathBuf>,
        name: String,
    },
    Address(u64),
    /// An address that was given before the executable was loaded, and moves with it.
    InExecutable(u64),
}

impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line { file, line } => write!(f, "{}:{line}", file.display()),
            Self::Function { file: Some(file), name } => write!(f, "{}:{name}", file.display()),
            Self::Function { file: None, name } => f.write_str(name),
            Self::Address(address) | Self::InExecutable(address) => write!(f, "*{address:#x}"),
        }
    }
}

#[derive(Clone)]
struct Candidate {
    address: FileAddr,
    position: Option<Position>,
    /// The line that matched, which a prologue may have moved `position` away from.
    line: u32,
    hidden: usize,
    is_stand_in: bool,
}

pub(super) struct Resolver {
    pub wanted: Wanted,
    /// Images don't change, so each is searched once.
    searched: Vec<(Weak<Image>, Vec<Candidate>)>,
}

impl Resolver {
    pub fn new(wanted: Wanted) -> Self {
        Self { wanted, searched: Vec::new() }
    }

    pub fn resolve(&mut self, images: &Images) -> Vec<Location> {
        let mut known = std::mem::take(&mut self.searched);
        for image in searchable(images) {
            let at = known.iter().position(|(own, _)| std::ptr::eq(own.as_ptr(), &**image));
            let found = at.map_or_else(|| self.wanted.search(image), |at| known.swap_remove(at).1);
            self.searched.push((Rc::downgrade(image), found));
        }
        // A kernel's line must not slide down to the next host code, so all images compete.
        let best = self.candidates().map(|(_, candidate)| candidate.line).min();
        let winners = self.candidates().filter(|(_, it)| Some(it.line) == best && !it.is_stand_in);
        let locate = |(image, found): (&Weak<Image>, &Candidate)| {
            let Candidate { address, position, hidden, .. } = found.clone();
            Some(Location {
                image: image.upgrade()?,
                address,
                position,
                hidden,
                condition: OnceCell::new(),
            })
        };
        winners.filter_map(locate).collect()
    }

    fn candidates(&self) -> impl Iterator<Item = (&Weak<Image>, &Candidate)> {
        self.searched
            .iter()
            .flat_map(|(image, found)| found.iter().map(move |candidate| (image, candidate)))
    }

    /// Refuses a place that no library could supply later.
    pub fn check(&self, images: &Images) -> Result<()> {
        match &self.wanted {
            _ if self.candidates().next().is_some() => Ok(()),
            Wanted::Address(address) | Wanted::InExecutable(address) => {
                bail!("No known code is at address {address:#x}.")
            }
            Wanted::Line { file, line } if !is_header(file) && has_file(images, file) => {
                bail!("No code is at or after line {line} in file \"{}\".", file.display())
            }
            _ => Ok(()),
        }
    }

    pub fn why_pending(&self, images: &Images) -> String {
        if self.candidates().next().is_some() {
            return "It is in GPU code for which the program holds no line information yet; if it stays pending, build with nvcc -g -G.".to_owned();
        }
        let hint = match images.loaded.first() {
            Some(program) if !program.module.has_lines() => {
                " The program has no debug information; build it with -g."
            }
            _ => "",
        };
        match &self.wanted {
            Wanted::Line { file, line } if has_file(images, file) => {
                format!("No code is at or after line {line} in file \"{}\".", file.display())
            }
            Wanted::Line { file, .. } => format!("No source file named {}.{hint}", file.display()),
            Wanted::Function { name, .. } => format!("Function \"{name}\" not defined.{hint}"),
            Wanted::Address(address) | Wanted::InExecutable(address) => {
                format!("No known code is at address {address:#x}.")
            }
        }
    }
}

fn searchable(images: &Images) -> impl Iterator<Item = &Rc<Image>> {
    images.loaded.iter().filter(|image| !image.is_drivers_own()).chain(images.embedded())
}

fn is_header(file: &Path) -> bool {
    !file.extension().is_some_and(|extension| {
        ["c", "cc", "cpp", "cxx", "cu"].iter().any(|own| extension == *own)
    })
}

fn has_file(images: &Images, typed: &Path) -> bool {
    searchable(images)
        .any(|image| image.module.source_files().iter().any(|file| names_file(typed, file)))
}

/// Whether `typed` is the end of `file`, or another path to it.
fn names_file(typed: &Path, file: &Path) -> bool {
    let is_dots = |part: &Component<'_>| matches!(part, Component::CurDir | Component::ParentDir);
    typed.file_name() == file.file_name()
        && (file.ends_with(typed.components().skip_while(is_dots).collect::<PathBuf>())
            || typed.is_absolute()
                && typed
                    .canonicalize()
                    .is_ok_and(|real| file.canonicalize().is_ok_and(|own| own == real)))
}

impl Wanted {
    fn search(&self, image: &Image) -> Vec<Candidate> {
        let module = &image.module;
        let candidate =
            |address,
             position: Option<Position>,
             line,
             is_meant: &dyn Fn(&debuginfo::SourceFrame) -> bool| {
                let frames = module.frames_at(address);
                let hidden = frames.iter().rev().position(is_meant).unwrap_or(0);
                let position =
                    position.or_else(|| frames[frames.len() - 1 - hidden].position.clone());
                Candidate {
                    address,
                    position,
                    line,
                    hidden,
                    is_stand_in: image.is_stand_in(address),
                }
            };
        let at_address = |address: Option<FileAddr>| {
            let code = address.filter(|&address| module.code_section_at(address).is_some());
            Vec::from_iter(code.map(|address| Candidate {
                is_stand_in: false,
                ..candidate(address, None, 0, &|_| true)
            }))
        };
        match self {
            Self::Line { file, line } => {
                let sites = module.line_sites(&|own| names_file(file, own), *line).into_iter();
                sites
                    .map(|site| {
                        let position = Some(site.position);
                        candidate(site.address, position.clone(), site.matched_line, &|frame| {
                            frame.position == position
                        })
                    })
                    .collect()
            }
            Self::Function { file, name } => {
                let (name, parameters) = split_parameters(name);
                let is_it = |frame: &debuginfo::SourceFrame| {
                    frame.function.as_ref().is_some_and(|own| names::matches(own, name))
                };
                let entries =
                    module.function_entries(name).into_iter().filter(|&(entry, is_inlined)| {
                        let signature = || {
                            names::signature(&module.symbol_at(entry).filter(|_| !is_inlined)?.name)
                        };
                        parameters.is_none_or(|typed| {
                            signature().is_some_and(|own| has_parameters(&own, typed))
                        })
                    });
                let starts =
                    entries.map(
                        |(entry, is_inlined)| {
                            if is_inlined { entry } else { module.after_prologue(entry) }
                        },
                    );
                let is_in_file = |found: &Candidate| {
                    file.as_ref().is_none_or(|typed| {
                        found.position.as_ref().is_some_and(|at| names_file(typed, &at.file))
                    })
                };
                starts.map(|start| candidate(start, None, 0, &is_it)).filter(is_in_file).collect()
            }
            Self::Address(address) => at_address(image.side().map(|_| image.in_file(*address))),
            Self::InExecutable(address) => at_address(
                matches!(image.origin, Origin::Executable(_)).then_some(FileAddr(*address)),
            ),
        }
    }
}

/// `area(int)` picks one overload.
fn split_parameters(name: &str) -> (&str, Option<&str>) {
    let from = name.find("operator()").map_or(0, |at| at + "operator()".len());
    match name[from..].find('(') {
        Some(at) => (name[..from + at].trim_end(), Some(&name[from + at..])),
        None => (name, None),
    }
}

/// The demangler writes `const` after what it qualifies, and people before.
fn has_parameters(signature: &str, typed: &str) -> bool {
    let plain = |text: &str| text.replace("const", "").replace("(void)", "()").replace(' ', "");
    plain(signature).ends_with(&plain(typed))
}
