use anyhow::{Context, Result, bail};
use protocol::{
    BreakpointPlace, Coordinates, Focus, FrameChoice, GpuView, Reply, Request, SourceLine,
    VariableKind,
};

use crate::session::Console;
use crate::{render, syntax};

const LISTED_LINES: u32 = 10;

pub(super) fn backtrace(console: &mut Console, text: &str) -> Result<()> {
    let count = text.replace("-full", "").replace("full", "");
    let is_full = count.len() < text.len();
    let count: isize = if count.trim().is_empty() { isize::MAX } else { syntax::number(&count)? };
    // One more, to know whether more follow. A negative count asks for the outermost.
    let limit = if count < 0 { usize::MAX } else { count as usize + 1 };
    let (frames, cut_short) = ask!(console, Request::Backtrace { limit }, Reply::Backtrace { frames, cut_short } => (frames, cut_short));
    let skipped = if count < 0 { frames.len().saturating_sub(count.unsigned_abs()) } else { 0 };
    let selected = if is_full {
        ask!(console, Request::Focus, Reply::Focus(_, frame) => frame.level)
    } else {
        0
    };
    for frame in frames.iter().skip(skipped).take(count.unsigned_abs()) {
        say!("{}", console.numbered_frame(frame));
        if is_full {
            console.ask(Request::SelectFrame(FrameChoice::Level(frame.level)))?;
            if let Ok(Reply::Variables(locals)) =
                console.ask(Request::Variables(VariableKind::Locals))
            {
                locals.iter().for_each(|local| say!("        {}", console.variable(local)));
            }
            console.ask(Request::SelectFrame(FrameChoice::Level(selected)))?;
        }
    }
    match cut_short {
        _ if frames.len() == limit => say!("(More stack frames follow...)"),
        Some(why) => say!("Backtrace stopped: {why}."),
        None => {}
    }
    Ok(())
}

pub(super) fn frame(console: &mut Console, level: &str) -> Result<()> {
    select(
        console,
        if level.is_empty() {
            FrameChoice::Relative(0)
        } else {
            FrameChoice::Level(syntax::number(level)?)
        },
    )
}

pub(super) fn shift(console: &mut Console, count: &str, direction: isize) -> Result<()> {
    select(console, FrameChoice::Relative(isize::try_from(syntax::count(count)?)? * direction))
}

fn select(console: &mut Console, choice: FrameChoice) -> Result<()> {
    let frame = ask!(console, Request::SelectFrame(choice), Reply::Frame(frame) => frame);
    say!("{}", console.numbered_frame(&frame));
    console.show_line(&frame, false);
    Ok(())
}

pub(super) fn thread(console: &mut Console, number: &str) -> Result<()> {
    if number.is_empty() {
        say!(
            "[Current thread is {}]",
            ask!(console, Request::Focus, Reply::Focus(focus, _) => render::focus(&focus))
        );
        return Ok(());
    }
    switch(console, Request::FocusThread(syntax::number(number)?))
}

fn switch(console: &mut Console, request: Request) -> Result<()> {
    let (focus, frame) = ask!(console, request, Reply::Focus(focus, frame) => (focus, frame));
    say!("{}", render::switch(&focus));
    if matches!(focus, Focus::Host(_)) || frame.source.is_none() {
        say!("{}", console.numbered_frame(&frame));
    }
    console.show_line(&frame, false);
    console.focus = Some(focus);
    Ok(())
}

pub(super) fn threads(console: &mut Console, _: &str) -> Result<()> {
    let threads = ask!(console, Request::Threads, Reply::Threads(threads) => threads);
    say!("{}", console.thread_table(&threads));
    Ok(())
}

pub(super) fn cuda(console: &mut Console, text: &str) -> Result<()> {
    let (wanted, asked) = syntax::coordinates(text)?;
    if wanted != Coordinates::default() {
        return switch(console, Request::FocusGpu(wanted));
    }
    let Ok(Reply::Focus(Focus::Gpu(thread), _)) = console.ask(Request::Focus) else {
        bail!("Focus is not set on any active CUDA kernel.")
    };
    let all = Coordinates::from(thread).to_string();
    let is_asked =
        |part: &&str| asked.is_empty() || asked.iter().any(|name| part.starts_with(name));
    say!("{}", all.split(", ").filter(is_asked).collect::<Vec<_>>().join(", "));
    Ok(())
}

pub(super) fn gpu_table(console: &mut Console, text: &str, view: GpuView) -> Result<()> {
    let (filter, bare) = syntax::coordinates(text)?;
    if let Some(name) = bare.first() {
        bail!("\"{name}\" needs a value here.");
    }
    let table = ask!(console, Request::Gpu { view, filter }, Reply::Gpu(table) => table);
    say!("{}", render::gpu::table(&table));
    Ok(())
}

pub(super) fn list(console: &mut Console, text: &str) -> Result<()> {
    let (place, last) = match text
        .rsplit_once(',')
        .and_then(|(place, last)| Some((place, last.trim().parse::<u32>().ok()?)))
    {
        Some((place, last)) => (place, Some(last)),
        None => (text, None),
    };
    let around = |at: SourceLine| SourceLine {
        line: if last.is_some() {
            at.line
        } else {
            at.line.saturating_sub(LISTED_LINES / 2).max(1)
        },
        ..at
    };
    let locate = |console: &mut Console, place| {
        Ok(ask!(console, Request::Locate(place), Reply::Source(at) => at))
    };
    let first = match (syntax::place(place)?, console.sources.next_listed.clone()) {
        (BreakpointPlace::Here, Some(next)) => next,
        (BreakpointPlace::Here, None) => around(locate(console, syntax::place("::main")?)?),
        (BreakpointPlace::Line { file: None, line }, Some(next)) => {
            around(SourceLine { line, ..next })
        }
        // The line need have no code.
        (BreakpointPlace::Line { file, line }, _) => {
            around(SourceLine { line, ..locate(console, BreakpointPlace::Line { file, line: 1 })? })
        }
        (place, _) => around(locate(console, place)?),
    };
    let lines =
        console.source_lines(&first.path).with_context(|| first.path.display().to_string())?;
    if first.line as usize > lines.len() {
        bail!(
            "Line number {} out of range; \"{}\" has {} lines.",
            first.line,
            render::file_name(&first),
            lines.len()
        );
    }
    let last = last.unwrap_or(first.line + LISTED_LINES - 1).min(lines.len() as u32);
    (first.line..=last).for_each(|line| say!("{line}\t{}", lines[line as usize - 1]));
    console.sources.next_listed = Some(SourceLine { line: last + 1, ..first });
    Ok(())
}
