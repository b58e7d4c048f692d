//! The table of commands. Dispatch, completion, `help` and the manual's reference all read it.

mod breakpoints;
mod data;
mod general;
mod running;
mod settings;
mod stack;

use anyhow::{Result, bail};
use protocol::{GpuView, Motion, Reply, Request, VariableKind};

use crate::session::Console;
use crate::syntax;

type Action = fn(&mut Console, &str) -> Result<()>;

struct Command {
    /// Each word may be shortened while it is unambiguous.
    name: &'static str,
    /// Short forms of the last word that win over ambiguity.
    aliases: &'static [&'static str],
    arguments: &'static str,
    summary: &'static str,
    action: Action,
}

const fn command(
    name: &'static str,
    aliases: &'static [&'static str],
    arguments: &'static str,
    summary: &'static str,
    action: Action,
) -> Command {
    Command { name, aliases, arguments, summary, action }
}

const IGNORED: &str = "Accepted for gdb's scripts, and ignored.";
/// An empty line repeats these.
const REPEATED: [&str; 8] = ["continue", "next", "step", "stepi", "finish", "up", "down", "print"];

#[rustfmt::skip]
const GROUPS: &[(&str, &[Command])] = &[
    ("Running", &[
        command("run", &["r"], "[ARGS]", "Start the program afresh. A shell expands ARGS, so `<` and `>` work.", running::run),
        command("start", &[], "[ARGS]", "Run, and stop at `main`.", running::start),
        command("continue", &["c", "cont"], "", "Let the host and the GPU go on.", running::proceed),
        command("next", &["n"], "[COUNT]", "Go to the next line, over calls.", |c, a| running::step(c, a, Motion::Next)),
        command("step", &["s"], "[COUNT]", "Go to the next line, into calls that have lines.", |c, a| running::step(c, a, Motion::Step)),
        command("stepi", &["si"], "[COUNT]", "Run one instruction.", |c, a| running::step(c, a, Motion::StepInstruction)),
        command("finish", &["fin"], "", "Run until the selected frame returns, and show its result.", running::finish),
        command("kill", &["k"], "", "End the program.", running::kill),
        command("attach", &[], "PID", "Stop a process that runs already, and debug its host code.", |c, a| c.attach(syntax::number(a)?)),
        command("detach", &[], "", "Let that process run on, free of breakpoints.", |c, _| c.ask(Request::Detach).map(drop)),
    ]),
    ("Breakpoints", &[
        command("break", &["b", "br"], "[PLACE] [if CONDITION]", "Stop at FILE:LINE, LINE, FUNCTION or *ADDRESS, on the host or in a kernel.", |c, a| breakpoints::add(c, a, false)),
        command("tbreak", &["tb"], "[PLACE] [if CONDITION]", "Stop there once.", |c, a| breakpoints::add(c, a, true)),
        command("watch", &[], "EXPRESSION [if CONDITION]", "On the virtual GPU, stop in the thread that changes this GPU memory.", breakpoints::watch),
        command("condition", &["cond"], "NUMBER [CONDITION]", "Change or remove a breakpoint's condition.", breakpoints::condition),
        command("delete", &["d"], "[NUMBERS]", "Remove these breakpoints, or all.", breakpoints::delete),
        command("disable", &["dis"], "[NUMBERS]", "Turn these breakpoints off, or all.", |c, a| breakpoints::enable(c, a, false)),
        command("enable", &["en"], "[NUMBERS]", "Turn them on again.", |c, a| breakpoints::enable(c, a, true)),
        command("info breakpoints", &["b"], "", "List the breakpoints.", breakpoints::list),
    ]),
    ("Threads and frames", &[
        command("backtrace", &["bt", "where"], "[full] [COUNT]", "Show the call stack; with `full`, its locals too.", stack::backtrace),
        command("frame", &["f"], "[LEVEL]", "Show or select a frame.", stack::frame),
        command("up", &[], "[COUNT]", "Select the caller.", |c, a| stack::shift(c, a, 1)),
        command("down", &[], "[COUNT]", "Select the callee.", |c, a| stack::shift(c, a, -1)),
        command("thread", &["t"], "[NUMBER]", "Show the focus, or move it to a host thread.", stack::thread),
        command("info threads", &[], "", "List the host threads.", stack::threads),
        command("list", &["l"], "[PLACE | FIRST,LAST]", "Show source lines.", stack::list),
    ]),
    ("Kernels", &[
        command("cuda", &[], "COORDINATE [VALUE]...", "Move the focus by kernel, grid, block, thread, device, sm, warp or lane. With no value, show it.", stack::cuda),
        command("info cuda devices", &[], "", "List the GPUs.", |c, a| stack::gpu_table(c, a, GpuView::Devices)),
        command("info cuda kernels", &[], "[COORDINATES]", "List the running kernels.", |c, a| stack::gpu_table(c, a, GpuView::Kernels)),
        command("info cuda blocks", &[], "[COORDINATES]", "List the resident blocks.", |c, a| stack::gpu_table(c, a, GpuView::Blocks)),
        command("info cuda threads", &[], "[COORDINATES]", "List the GPU threads, one row for all that are on a line.", |c, a| stack::gpu_table(c, a, GpuView::Threads)),
        command("info cuda sms", &[], "[COORDINATES]", "List the SMs in use.", |c, a| stack::gpu_table(c, a, GpuView::Sms)),
        command("info cuda warps", &[], "[COORDINATES]", "List the warps of the focused SM.", |c, a| stack::gpu_table(c, a, GpuView::Warps)),
        command("info cuda lanes", &[], "[COORDINATES]", "List the lanes of the focused warp.", |c, a| stack::gpu_table(c, a, GpuView::Lanes)),
        command("set cuda break_on_launch", &[], "none|application|system|all", "Stop at the start of each kernel.", settings::break_on_launch),
        command("set cuda check", &[], "bounds|auto|all", "Choose which bugs the virtual GPU stops at.", settings::checks),
    ]),
    ("Data", &[
        command("print", &["p", "inspect"], "[/FORMAT] [EXPRESSION]", "Show a value. FORMAT is one of x, z, o, t, d, u, c, f and a.", data::print),
        command("set variable", &["var"], "EXPRESSION", "Evaluate an assignment.", data::assign),
        command("info locals", &[], "", "Show the frame's local variables.", |c, _| data::variables(c, VariableKind::Locals)),
        command("info args", &[], "", "Show the frame's arguments.", |c, _| data::variables(c, VariableKind::Arguments)),
        command("info registers", &["r"], "[NAMES]", "Show the frame's registers.", data::registers),
        command("ptype", &[], "EXPRESSION | TYPE", "Show a type's definition.", |c, a| data::describe(c, a, true)),
        command("whatis", &[], "EXPRESSION | TYPE", "Show a type's name.", |c, a| data::describe(c, a, false)),
        command("x", &[], "[/COUNT FORMAT UNIT] ADDRESS", "Show memory. FORMAT may also be s or i; UNIT is b, h, w or g.", data::examine),
    ]),
    ("Files", &[
        command("file", &[], "PROGRAM", "Load a program.", |c, a| c.load_program(syntax::path(a)?)),
        command("target cudacore", &[], "FILE", "Open a GPU core dump, plain or gzipped.", |c, a| c.load_core(syntax::path(a)?)),
        command("directory", &["dir"], "FOLDER", "Look for source files there too.", general::directory),
        command("info sharedlibrary", &[], "", "List the loaded libraries.", general::libraries),
        command("source", &[], "FILE", "Run the commands in a file.", |c, a| c.execute_file(&syntax::path(a)?)),
    ]),
    ("Settings", &[
        command("set args", &[], "[ARGS]", "Set the arguments for `run`.", settings::arguments),
        command("set environment", &[], "NAME=VALUE", "Set a variable of the program's environment.", settings::set_environment),
        command("unset environment", &[], "NAME", "Remove one.", settings::unset_environment),
        command("set print elements", &[], "COUNT|unlimited", "How many elements or characters a value shows; 200 at first.", settings::elements),
        command("set print pretty", &[], "on|off", "Show each member of a struct on its own line.", settings::pretty),
        command("set breakpoint pending", &[], "on", "Accepted for gdb's scripts: a place that is not found is always kept pending.", settings::ignore),
        command("set confirm", &[], "off", IGNORED, settings::ignore),
        command("set pagination", &[], "off", IGNORED, settings::ignore),
        command("set height", &[], "0", IGNORED, settings::ignore),
        command("set width", &[], "0", IGNORED, settings::ignore),
        command("set print thread-events", &[], "off", IGNORED, settings::ignore),
    ]),
    ("General", &[
        command("help", &["h"], "[COMMAND]", "List the commands, or describe some.", help),
        command("echo", &[], "TEXT", "Print text; `\\n` ends a line.", general::echo),
        command("shell", &[], "COMMAND", "Run a shell command.", general::shell),
        command("quit", &["q", "exit"], "[STATUS]", "Kill the program and leave.", general::quit),
    ]),
];

fn all() -> impl Iterator<Item = &'static Command> {
    GROUPS.iter().flat_map(|(_, commands)| commands.iter())
}

impl Command {
    fn word(&self, depth: usize) -> Option<&'static str> {
        self.name.split(' ').nth(depth)
    }

    fn usage(&self) -> String {
        format!("{} {}", self.name, self.arguments).trim_end().to_owned()
    }
}

/// The commands that a line's first words leave in question.
struct Narrowed<'a> {
    commands: Vec<&'static Command>,
    /// How many words were understood.
    depth: usize,
    rest: &'a str,
}

impl Narrowed<'_> {
    fn complete(&self) -> Option<&'static Command> {
        self.commands.first().copied().filter(|command| command.word(self.depth).is_none())
    }

    fn next_words(&self, start: &str) -> Vec<&'static str> {
        let words = self.commands.iter().filter_map(|command| command.word(self.depth));
        let words =
            std::collections::BTreeSet::from_iter(words.filter(|word| word.starts_with(start)));
        words.into_iter().collect()
    }
}

fn narrow(line: &str) -> Narrowed<'_> {
    let mut narrowed = Narrowed { commands: all().collect(), depth: 0, rest: line.trim() };
    while narrowed.complete().is_none() {
        let ((typed, rest), depth) = (syntax::first_word(narrowed.rest), narrowed.depth);
        let typed = if (depth, typed) == (0, "i") { "info" } else { typed };
        let has_alias = |command: &&&Command| {
            command.word(depth + 1).is_none() && command.aliases.contains(&typed)
        };
        let aliased =
            narrowed.commands.iter().find(has_alias).and_then(|command| command.word(depth));
        let word = match (aliased, &narrowed.next_words(typed)[..]) {
            _ if typed.is_empty() => break,
            (Some(word), _) | (None, &[word]) => word,
            (None, words) if words.contains(&typed) => typed,
            _ => break,
        };
        narrowed.commands.retain(|command| command.word(depth) == Some(word));
        (narrowed.depth, narrowed.rest) = (depth + 1, rest);
    }
    narrowed
}

pub(crate) fn dispatch(console: &mut Console, line: &str) -> Result<()> {
    // `set x = 1`, even where `x` starts the name of a setting.
    if let ("set", rest) = syntax::first_word(line) {
        let (word, after) = syntax::first_word(rest);
        let is_setting =
            all().any(|command| command.name.starts_with("set ") && command.word(1) == Some(word));
        if rest.contains('=')
            && !is_setting
            && !after.starts_with(char::is_alphabetic)
            && word != "var"
        {
            return data::assign(console, rest);
        }
    }
    let narrowed = narrow(line);
    if let Some(command) = narrowed.complete() {
        if command.arguments.is_empty() && !narrowed.rest.is_empty() {
            bail!("\"{}\" takes no arguments.", command.name);
        }
        return (command.action)(console, narrowed.rest);
    }
    let known: String = (0..narrowed.depth)
        .filter_map(|depth| narrowed.commands[0].word(depth))
        .flat_map(|word| [word, " "])
        .collect();
    let typed = narrowed.rest.split_whitespace().next().unwrap_or("");
    match &narrowed.next_words(typed)[..] {
        [] => bail!(
            "Undefined {known}command: \"{typed}\".  Try \"{}\".",
            format!("help {known}").trim_end()
        ),
        words if typed.is_empty() => {
            bail!("\"{}\" must be followed by one of: {}.", known.trim_end(), words.join(", "))
        }
        words => bail!("Ambiguous {known}command \"{typed}\": {}.", words.join(", ")),
    }
}

/// What an empty line does after this one.
pub(crate) fn repetition(line: &str) -> String {
    match narrow(line).complete().map(|command| command.name) {
        Some("list") => "list".to_owned(),
        Some(name) if REPEATED.contains(&name) => line.to_owned(),
        _ => String::new(),
    }
}

/// The words that may stand for `start` after `before`.
pub(crate) fn complete(console: &mut Console, before: &str, start: &str) -> Vec<String> {
    let narrowed = narrow(before);
    let names = match narrowed.complete().map(|command| command.arguments) {
        None => narrowed.next_words(start).into_iter().map(|word| format!("{word} ")).collect(),
        Some(arguments) if arguments.contains("COORDINATE") => {
            syntax::COORDINATES.map(|name| format!("{name} ")).into()
        }
        Some(arguments) if arguments.contains("PLACE") && narrowed.rest.is_empty() => {
            match console.ask(Request::CompletePlace(start.to_owned())) {
                Ok(Reply::Names(names)) => names,
                _ => Vec::new(),
            }
        }
        Some(_) => {
            let of_kind = |kind| match console.ask(Request::Variables(kind)) {
                Ok(Reply::Variables(variables)) => variables,
                _ => Vec::new(),
            };
            [VariableKind::Locals, VariableKind::Arguments]
                .into_iter()
                .flat_map(of_kind)
                .map(|variable| variable.name)
                .collect()
        }
    };
    names.into_iter().filter(|name| name.starts_with(start)).collect()
}

fn help(_: &mut Console, topic: &str) -> Result<()> {
    let narrowed = narrow(topic);
    if narrowed.depth == 0 && !topic.is_empty() {
        bail!("Undefined command: \"{topic}\".  Try \"help\".");
    }
    for (group, commands) in GROUPS {
        if topic.is_empty() {
            say!("{group}:");
        }
        for command in commands
            .iter()
            .filter(|command| narrowed.commands.iter().any(|own| own.name == command.name))
        {
            say!("  {:<34}  {}", command.usage(), command.summary);
        }
    }
    Ok(())
}

/// The manual's tables of commands, in Markdown.
pub fn reference() -> String {
    let mut text = String::new();
    for (group, commands) in GROUPS {
        text += &format!("\n## {group}\n\n| Command | Short | What it does |\n|---|---|---|\n");
        for command in *commands {
            let prefix = command
                .name
                .rsplit_once(' ')
                .map_or(String::new(), |(prefix, _)| format!("{prefix} "));
            let aliases: Vec<_> =
                command.aliases.iter().map(|alias| format!("`{prefix}{alias}`")).collect();
            text += &format!(
                "| `{}` | {} | {} |\n",
                command.usage().replace('|', "\\|"),
                aliases.join(", "),
                command.summary
            );
        }
    }
    text
}
