//! The debugger proper. It runs beside the program, on one thread that owns ptrace, and speaks
//! only [`protocol`].

mod breakpoints;
mod evaluation;
mod gpu_state;
mod images;
mod queries;
mod requests;
mod run;
mod stack;
mod stepping;
mod target;
#[cfg_attr(not(feature = "virtual-gpu"), path = "virtual_gpu/absent.rs")]
mod virtual_gpu;
mod watchpoints;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};

use anyhow::{Result, anyhow};
use host::{Waker, Wakeup};
use protocol::{BreakOnLaunch, Checks, Connection, Event, GpuMode, Message, Request, Requests};

use crate::breakpoints::Breakpoints;
use crate::run::State;
use crate::stack::Selection;
use crate::target::Target;

/// Enough for the deepest expression, type and scope that the limits allow.
const STACK_BYTES: usize = 64 << 20;
const DEFAULT_PRINT_ELEMENTS: usize = 200;

struct Engine {
    target: Target,
    breakpoints: Breakpoints,
    state: State,
    /// Set while the program is stopped.
    selection: Option<Selection>,
    history: Vec<expr::Value>,
    gpu_mode: GpuMode,
    break_on_launch: BreakOnLaunch,
    checks: Checks,
    outlives_faults: bool,
    runs_freely: bool,
    print_elements: usize,
    messages: Sender<Message>,
    wakeup: Rc<Wakeup>,
    interrupted: Arc<AtomicBool>,
}

struct Inbox {
    requests: Sender<Request>,
    interrupted: Arc<AtomicBool>,
    waker: Waker,
}

impl Requests for Inbox {
    fn send(&self, request: Request) {
        // An interrupt that came too late for the last run is not meant for this one.
        if matches!(request, Request::Launch(_) | Request::Resume(_)) {
            self.interrupted.store(false, Ordering::SeqCst);
        }
        let _ = self.requests.send(request);
        self.waker.wake();
    }

    fn interrupt(&self) {
        self.interrupted.store(true, Ordering::SeqCst);
        self.waker.wake();
    }
}

/// Starts an engine in this process.
pub fn start() -> std::io::Result<Connection> {
    let ((requests, queue), (outbox, messages)) = (channel(), channel());
    let (wakeup, interrupted) = (Wakeup::new()?, Arc::<AtomicBool>::default());
    let inbox = Inbox { requests, interrupted: interrupted.clone(), waker: wakeup.waker() };
    let serve = move || {
        let engine = Engine {
            target: Target::default(),
            breakpoints: Breakpoints::default(),
            state: State::Still,
            selection: None,
            history: Vec::new(),
            gpu_mode: GpuMode::default(),
            break_on_launch: BreakOnLaunch::default(),
            checks: Checks::default(),
            outlives_faults: false,
            runs_freely: false,
            print_elements: DEFAULT_PRINT_ELEMENTS,
            messages: outbox,
            wakeup: Rc::new(wakeup),
            interrupted,
        };
        engine.serve(&queue);
    };
    std::thread::Builder::new().name("engine".to_owned()).stack_size(STACK_BYTES).spawn(serve)?;
    Ok(Connection { requests: Arc::new(inbox), messages })
}

impl Engine {
    fn serve(mut self, queue: &Receiver<Request>) {
        loop {
            // Read first, so that an interrupt never overtakes the request that it is meant for.
            let was_interrupted = self.interrupted.load(Ordering::SeqCst);
            match queue.try_recv() {
                Ok(Request::Quit) | Err(TryRecvError::Disconnected) => return self.target.unload(),
                Ok(request) => {
                    let reply = self.guarded(|engine| engine.answer(request));
                    self.report_damage();
                    let _ = self
                        .messages
                        .send(Message::Reply(reply.map_err(|error| format!("{error:#}"))));
                }
                Err(TryRecvError::Empty) => {
                    if was_interrupted {
                        self.interrupted.store(false, Ordering::SeqCst);
                    }
                    match self.guarded(|engine| engine.poll(was_interrupted)) {
                        Ok(true) => {}
                        Ok(false) => self
                            .wakeup
                            .sleep(self.state.patience().or(self.target.virtual_gpu.patience())),
                        Err(error) => self.give_up_running(&error),
                    }
                }
            }
        }
    }

    /// A bug fails one action, and leaves the user their program.
    fn guarded<T>(&mut self, action: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        catch_unwind(AssertUnwindSafe(|| action(self)))
            .unwrap_or_else(|_| Err(anyhow!("internal error in warpstep; please report it")))
    }

    fn emit(&self, event: Event) {
        self.report_damage();
        let _ = self.messages.send(Message::Event(event));
    }

    fn notice(&self, text: impl Into<String>) {
        let _ = self.messages.send(Message::Event(Event::Notice(text.into())));
    }

    fn report_damage(&self) {
        for image in self.target.images.all_known() {
            if let Some(damage) = image.take_damage() {
                self.notice(format!(
                    "warning: {}: {damage}; using the parts that are intact.",
                    image.name()
                ));
            }
        }
    }
}
