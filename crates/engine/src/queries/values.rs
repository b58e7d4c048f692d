//! Expressions, variables and registers.

use anyhow::{Context, Result, bail, ensure};
use expr::{Name, Style, Target as _, Unavailable, Value};
use host::cpu::{Cpu, Native};
use protocol::{Format, Register, Reply, Value as Shown, VariableKind};

use crate::Engine;
use crate::evaluation::{Names, View};
use crate::stack::Frame;
use crate::target::Thread;

/// A thread may have up to this many; the first that can't be read ends the list.
const GPU_REGISTERS: u32 = 255;

impl Engine {
    pub(crate) fn style(&self, format: Format) -> Style {
        Style { format, elements: self.print_elements, brief: false }
    }

    /// Evaluates in the selected frame, and hands the value to `then` while that is at hand.
    pub(crate) fn with_value<T>(
        &self,
        text: &str,
        then: impl FnOnce(expr::Result<Value>, &View<'_>) -> Result<T>,
    ) -> Result<T> {
        let frame = self.selected_frame()?;
        let view = View::of_frame(&self.target, frame.as_ref());
        let names = Names::in_frame(&self.target, &self.history, frame.as_ref());
        let program =
            expr::compile(text, &names, &view).map_err(|error| match (&error, &frame) {
                (expr::Error::UnknownName(_), Some(frame)) if !has_debug_info(frame) => {
                    anyhow::anyhow!("{error} {}", no_debug_info(frame))
                }
                _ => error.into(),
            })?;
        then(program.run(&view), &view)
    }

    pub(super) fn address_of(&self, text: &str) -> Result<u64> {
        self.with_value(text, |value, view| Ok(value?.as_address(view)?.offset))
    }

    pub(crate) fn evaluate(&mut self, text: &str, format: Format, record: bool) -> Result<Reply> {
        let (value, copy) = self.with_value(text, |value, view| {
            let shown =
                value.clone().and_then(|value| expr::inspect(&value, view, self.style(format)));
            match shown {
                // Only a plain variable can be shown so; a sum or an assignment has failed.
                Err(expr::Error::Unavailable(Unavailable::OptimizedOut)) if is_plain(text) => {
                    Ok((Shown::OptimizedOut, None))
                }
                shown => {
                    Ok((shown?, value.ok().map(|value| value.snapshot(view).unwrap_or(value))))
                }
            }
        })?;
        let history = record.then(|| self.remember(copy));
        Ok(Reply::Value { value, history })
    }

    /// Returns its number in the history. `None` stands for a value that is not known.
    pub(super) fn remember(&mut self, value: Option<Value>) -> usize {
        self.history.push(value.unwrap_or_else(|| Value {
            ty: expr::builtin::int(),
            place: expr::Place::Bytes(vec![None; 4]),
        }));
        self.history.len()
    }

    pub(crate) fn describe_type(&self, text: &str, expand: bool) -> Result<String> {
        let frame = self.selected_frame()?;
        let names = Names::in_frame(&self.target, &self.history, frame.as_ref());
        let (ty, is_named) =
            expr::type_of(text, &names, &View::of_frame(&self.target, frame.as_ref()))?;
        Ok(match ty.declared() {
            _ if expand => expr::definition(&ty),
            debuginfo::types::Kind::Alias { target, .. } if is_named => target.to_string(),
            _ => ty.to_string(),
        })
    }

    pub(crate) fn variables(&self, kind: VariableKind) -> Result<Vec<protocol::Variable>> {
        let frame = self.selected_frame()?.context("No frame selected.")?;
        ensure!(
            has_debug_info(&frame),
            "No symbol table info available. {}",
            no_debug_info(&frame)
        );
        self.frame_variables(&frame, kind, false)
    }

    pub(super) fn frame_variables(
        &self,
        frame: &Frame,
        kind: VariableKind,
        brief: bool,
    ) -> Result<Vec<protocol::Variable>> {
        let names = Names::in_frame(&self.target, &self.history, Some(frame));
        let view = View::of_frame(&self.target, Some(frame));
        let show = |variable: &debuginfo::Variable| {
            let value = match names.bind_local(variable)? {
                Name::Known(value) => value,
                Name::Variable { variable, ty, .. } => {
                    Value { place: view.locate(&variable, ty.size())?, ty }
                }
            };
            expr::inspect(&value, &view, Style { brief, ..self.style(Format::Natural) })
        };
        let all =
            frame.source.as_ref().map(|source| source.variables()).transpose()?.unwrap_or_default();
        let wanted = all
            .iter()
            .filter(|variable| variable.is_parameter() == (kind == VariableKind::Arguments));
        Ok(wanted
            .map(|variable| protocol::Variable {
                name: variable.name.clone(),
                value: show(variable).unwrap_or_else(Shown::from),
            })
            .collect())
    }

    pub(crate) fn registers(&self, names: Vec<String>) -> Result<Vec<Register>> {
        let Some(frame) = self.selected_frame()? else {
            bail!("The program has no registers now.")
        };
        let read = |name: &String| {
            self.with_value(&format!("${name}"), |value, view| {
                let show = |format| match value
                    .clone()
                    .and_then(|value| expr::inspect(&value, view, self.style(format)))
                {
                    Err(expr::Error::Unavailable(Unavailable::OptimizedOut)) => {
                        Ok(Shown::Unavailable("not saved".to_owned()))
                    }
                    other => other,
                };
                Ok(Register {
                    name: name.clone(),
                    raw: show(Format::Hex)?,
                    natural: show(Format::Natural)?,
                })
            })
        };
        match frame.thread {
            _ if !names.is_empty() => names.iter().map(read).collect(),
            Thread::Host(_) => {
                Native::GENERAL.iter().map(|(name, _)| read(&name.to_string())).collect()
            }
            Thread::Gpu(..) => {
                let innermost = self.target.innermost(&frame.thread)?;
                let live = View::of(&self.target, &frame.thread, &innermost);
                let general = (0..GPU_REGISTERS)
                    .take_while(|&index| live.gpu_register(gpu::Register::General(index)).is_ok());
                ["pc".to_owned()]
                    .into_iter()
                    .chain(general.map(|index| format!("R{index}")))
                    .map(|name| read(&name))
                    .collect()
            }
        }
    }
}

fn is_plain(text: &str) -> bool {
    text.trim().chars().all(|character| character.is_alphanumeric() || "_$:.".contains(character))
}

fn has_debug_info(frame: &Frame) -> bool {
    frame.source.as_ref().is_some_and(|source| source.has_debug_info())
}

fn no_debug_info(frame: &Frame) -> &'static str {
    match frame.thread {
        Thread::Host(_) => "No debug information covers this function; build it with -g.",
        Thread::Gpu(..) => "No debug information covers this GPU function; build it with -G.",
    }
}
