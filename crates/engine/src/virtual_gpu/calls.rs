//! Passes the program's calls to the virtual GPU, and carries out what that orders.

use std::cell::RefCell;

use anyhow::{Context, Result, anyhow};
use host::Tid;
use vgpu::{Argument, Function, Order, Origin, Runtime};

use super::runtimes::Entry;
use crate::Engine;
use crate::images::Side;
use crate::stack::MAX_LIBRARY_FRAMES;
use crate::target::{Target, Thread};

struct Caller<'a> {
    target: &'a Target,
    tid: Tid,
    arguments: host::Arguments<'a>,
}

impl vgpu::Caller for Caller<'_> {
    fn word(&mut self) -> u64 {
        self.arguments.word()
    }

    fn record(&mut self, size: usize) -> Vec<u8> {
        self.arguments.take(size)
    }

    fn result_address(&mut self) -> u64 {
        self.arguments.result_address()
    }

    fn origin(&self) -> Origin {
        origin_of(self.target, self.tid)
    }
}

/// Only addresses, since lines are slow to read and few origins are ever shown.
pub(super) fn origin_of(target: &Target, tid: Tid) -> Origin {
    let thread = Thread::Host(tid);
    let calls = std::iter::successors(target.innermost(&thread).ok(), |callee| {
        target.host_caller(&thread, Some(callee).filter(|it| !it.is_main())?).ok()?
    });
    Origin::Host(calls.skip(1).take(MAX_LIBRARY_FRAMES).map(|call| call.pc).collect())
}

impl Engine {
    /// Says whether the thread's arrival has been dealt with.
    pub(crate) fn on_virtual_gpus_trap(&mut self, tid: Tid, pc: u64) -> Result<bool> {
        if let Some(Entry::Foreign(why)) = self.target.virtual_gpu.entries.get(&pc).cloned() {
            self.target.virtual_gpu.entries.retain(|_, it| !matches!(it, Entry::Foreign(_)));
            self.target.hooks.planted = None;
            return self.stop_at_foreign_call(tid, why).map(|()| true);
        }
        let is_end = self.target.hooks.errand_end == Some(pc);
        let Some(runtime) = self.target.virtual_gpu.runtime.as_ref().filter(|_| is_end) else {
            return Ok(false);
        };
        let mut process = self.target.process_mut()?;
        match process.end_call(tid)? {
            Some(result) => runtime
                .borrow_mut()
                .returned(tid, result)
                .map_err(|why| anyhow!("The program can't use the virtual GPU: {why}."))?,
            // The program itself is starting.
            None if tid == process.pid() => return Ok(false),
            None => {
                process.hold(tid);
                runtime.borrow_mut().adopt_worker(tid);
            }
        }
        Ok(true)
    }

    /// To be called before threads go on, so that none enters the real runtime.
    pub(crate) fn take_runtime_calls(&mut self) -> Result<()> {
        let (target, own) = (&self.target, &self.target.virtual_gpu);
        let Some(runtime) = &own.runtime else { return Ok(()) };
        let arrivals = target.process()?.arrivals();
        for (tid, pc) in arrivals {
            let Some(Entry::Runtime(symbol, abi)) = own.entries.get(&pc) else { continue };
            target.process_mut()?.hold(tid);
            let process = target.process()?;
            let mut caller = Caller { target, tid, arguments: process.arguments(tid)? };
            runtime.borrow_mut().call(tid, symbol, *abi, &mut caller);
        }
        Ok(())
    }

    /// Says whether there were any.
    pub(super) fn give_orders(&mut self, runtime: &RefCell<Runtime>) -> Result<bool> {
        let living =
            Vec::from_iter(self.target.process()?.threads().into_iter().map(|(_, tid)| tid));
        let orders = runtime.borrow_mut().orders(&living);
        let (has_any, back) = (!orders.is_empty(), self.target.hooks.errand_end.unwrap_or(0));
        for (tid, order) in orders {
            let outcome = match order {
                Order::Return(result) => self.target.process_mut()?.return_from_call(tid, result),
                Order::Call(function, arguments) => {
                    let arguments = arguments.into_iter().map(|argument| match argument {
                        Argument::Word(word) => host::Argument::Word(word),
                        Argument::Bytes(bytes) => host::Argument::Bytes(bytes),
                        Argument::WorkerStart => host::Argument::Word(back),
                    });
                    let function = self.address_of_function(function)?;
                    self.target.process_mut()?.start_call(tid, function, arguments.collect(), back)
                }
            };
            // It fails only for a thread that is being killed, whose status will come.
            outcome.unwrap_or_else(|error| tracing::debug!(tid, %error, "order not carried out"));
        }
        Ok(has_any)
    }

    fn address_of_function(&self, function: Function) -> Result<u64> {
        let name = match function {
            Function::At(address) => return Ok(address),
            Function::Named(name) => name,
        };
        let images = self.target.images.on(Side::Host);
        let all = images.filter_map(|image| Some((image, image.module.symbol_named(name)?)));
        let (image, symbol) = all.min_by_key(|(_, symbol)| !symbol.is_exported).with_context(|| {
            format!("The virtual GPU needs the C library's `{name}`, which the program lacks; link it dynamically.")
        })?;
        Ok(image.loaded(symbol.range.start))
    }
}
