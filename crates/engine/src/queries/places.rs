//! Places in the program's code, as the user names them.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use protocol::{BreakpointPlace, Library};

use crate::Engine;
use crate::breakpoints::Wanted;
use crate::images::Origin;

const MAX_COMPLETIONS: usize = 200;

impl Engine {
    /// Fills in what a place leaves to the context.
    pub(crate) fn wanted(&self, place: BreakpointPlace) -> Result<Wanted> {
        Ok(match place {
            BreakpointPlace::Here => Wanted::Address(
                self.selected_frame()?
                    .context("No default breakpoint location now selected.")?
                    .activation
                    .pc,
            ),
            BreakpointPlace::Address(text) => {
                let address = self.address_of(&text)?;
                if self.selection.is_some() {
                    Wanted::Address(address)
                } else {
                    Wanted::InExecutable(address)
                }
            }
            BreakpointPlace::Function { file, name } => {
                Wanted::Function { file: file.map(PathBuf::from), name }
            }
            BreakpointPlace::Line { file: Some(file), line } => {
                Wanted::Line { file: file.into(), line }
            }
            BreakpointPlace::Line { file: None, line } => {
                let here = self.selected_frame()?.and_then(|frame| frame.source?.position);
                let main = || {
                    self.position_of(Wanted::Function { file: None, name: "::main".to_owned() })
                        .ok()
                };
                let position = here.or_else(main).context(
                    "There is no default source file; write FILE:LINE, and build with -g.",
                )?;
                Wanted::Line { file: position.file.to_path_buf(), line }
            }
        })
    }

    pub(crate) fn libraries(&self) -> Vec<Library> {
        let describe = |image: &std::rc::Rc<crate::images::Image>| {
            let Origin::Library(path) = &image.origin else { return None };
            let (start, end) = (
                image.loaded(image.module.extent().start),
                image.loaded(image.module.extent().end),
            );
            Some(Library {
                path: path.clone(),
                start,
                end,
                has_debug_info: image.module.has_debug_info(),
            })
        };
        self.target.images.loaded.iter().filter_map(describe).collect()
    }

    pub(crate) fn complete_place(&self, start: &str) -> Vec<String> {
        let (images, mut names) = (&self.target.images, BTreeSet::new());
        let hint = start.rsplit("::").next().unwrap_or(start);
        for image in
            images.loaded.iter().chain(images.embedded()).filter(|image| image.module.has_lines())
        {
            let functions = image
                .module
                .symbols()
                .iter()
                .filter(|symbol| symbol.is_function && symbol.name.contains(hint));
            let files = image.module.source_files();
            let files = files
                .iter()
                .filter_map(|file| Some(format!("{}:", file.file_name()?.to_string_lossy())));
            names.extend(
                functions
                    .map(|symbol| symbol.display_name())
                    .chain(files)
                    .filter(|name| name.starts_with(start)),
            );
        }
        names.into_iter().take(MAX_COMPLETIONS).collect()
    }
}
