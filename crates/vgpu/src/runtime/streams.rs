//! Streams, events and callbacks, and the capture of their work into a graph.

use std::collections::HashMap;

use super::call::Call;
use super::{Abi, Table};
use crate::device::{Stream, Ticket, Work};
use crate::error::{Error, Result, require};

const LEGACY: u64 = 1;
const PER_THREAD: u64 = 2;
const NON_BLOCKING: u64 = 1;
const WITHOUT_TIMING: u32 = 2;
/// For an event's record or wait: it is to be a node of the graph that is being captured.
const EXTERNAL: u64 = 1;
/// With more work queued, a thread that gives yet more waits for the oldest.
const MAX_QUEUED: usize = 1024;

/// A graph, and the nodes of it that the next will follow.
type Frontier = (u64, Vec<u64>);

#[derive(Default)]
struct Event {
    flags: u32,
    recorded: Option<Ticket>,
    captured: Option<Frontier>,
}

#[derive(Default)]
pub struct Streams {
    /// Each one's flags and priority.
    all: HashMap<u64, [u32; 2]>,
    events: HashMap<u64, Event>,
    capturing: HashMap<Stream, Frontier>,
    /// By graph: the stream that began it, and whether it is still valid.
    captures: HashMap<u64, (Stream, bool)>,
}

pub const CALLS: Table = &[
    ("StreamCreate StreamCreateWithFlags StreamCreateWithPriority", |call| {
        let [result, flags, priority] = call.words();
        let given =
            |word: u64, part: &str| if call.symbol.contains(part) { word as u32 } else { 0 };
        let (facts, handle) =
            ([given(flags, "With"), given(priority, "Priority")], call.put_handle(result)?);
        call.runtime.streams.all.insert(handle, facts);
        Ok(())
    }),
    ("StreamDestroy", |call| {
        let [stream] = call.words();
        call.runtime.streams.all.remove(&stream).map(drop).ok_or(Error::INVALID_HANDLE)
    }),
    ("StreamGetFlags StreamGetPriority StreamGetDevice", |call| {
        let [stream] = call.words();
        call.stream(stream)?;
        let [flags, priority] = call.runtime.streams.all.get(&stream).copied().unwrap_or_default();
        let all = [("Flags", flags), ("Priority", (priority as i32).clamp(-5, 0) as u32)];
        call.answer_int(
            all.into_iter()
                .find(|(name, _)| call.symbol.contains(name))
                .map_or(0, |(_, value)| value),
        )
    }),
    ("StreamGetId", |call| {
        let [stream, result] = call.words();
        call.stream(stream).and_then(|_| call.put(result, stream))
    }),
    ("StreamSetAttribute StreamCopyAttributes ThreadExchangeStreamCaptureMode", |_| Ok(())),
    ("StreamSynchronize", |call| {
        let stream = call.uncaptured_stream()?;
        call.wait_for(Work::Nothing, stream);
        Ok(())
    }),
    ("StreamQuery", |call| {
        let stream = call.uncaptured_stream()?;
        call.tell_whether_done(call.runtime.device.queue.is_idle(stream))
    }),
    ("StreamAddCallback LaunchHostFunc", |call| {
        let ([stream, function, data], wants_status) =
            (call.words(), call.symbol.contains("Callback"));
        require(function != 0, Error::INVALID_VALUE)?;
        call.submit(Work::Callback { function, data, stream, wants_status }, call.stream(stream)?)
    }),
    ("EventCreate EventCreateWithFlags", |call| {
        let [result, flags] = call.words();
        let (flags, handle) = (
            if call.symbol.contains("Flags") { flags as u32 } else { 0 },
            call.put_handle(result)?,
        );
        call.runtime.streams.events.insert(handle, Event { flags, ..Event::default() });
        Ok(())
    }),
    ("EventDestroy", |call| {
        let [event] = call.words();
        call.runtime.device.times.remove(&event);
        call.runtime.streams.events.remove(&event).map(drop).ok_or(Error::INVALID_HANDLE)
    }),
    ("EventRecord EventRecordWithFlags", |call| {
        let [event, stream, flags] = call.words();
        let (stream, is_external) =
            (call.stream(stream)?, call.symbol.contains("Flags") && flags & EXTERNAL != 0);
        let frontier =
            call.runtime.streams.capturing.get(&stream).cloned().filter(|_| !is_external);
        call.event(event)?.captured = frontier.clone();
        if frontier.is_some() { Ok(()) } else { call.submit(Work::Record(event), stream) }
    }),
    ("StreamWaitEvent", |call| {
        let [stream, event, flags] = call.words();
        let (stream, captured) = (call.stream(stream)?, call.event(event)?.captured.clone());
        match captured.filter(|(graph, _)| call.runtime.streams.captures.contains_key(graph)) {
            Some((graph, nodes)) => {
                let (own_graph, own) =
                    call.runtime.streams.capturing.entry(stream).or_insert((graph, Vec::new()));
                require(*own_graph == graph, Error::CAPTURE_ISOLATION)?;
                own.retain(|node| !nodes.contains(node));
                own.extend(nodes);
                Ok(())
            }
            None if call.is_capturing(stream) && flags & EXTERNAL == 0 => {
                require(call.event(event)?.recorded.is_none(), Error::CAPTURE_ISOLATION)
            }
            None => call.submit(Work::Await(event), stream),
        }
    }),
    ("EventSynchronize", |call| {
        let [event] = call.words();
        call.awaited = call.uncaptured_event(event)?;
        Ok(())
    }),
    ("EventQuery", |call| {
        let [event] = call.words();
        let ticket = call.uncaptured_event(event)?;
        call.tell_whether_done(
            ticket.is_none_or(|ticket| call.runtime.device.queue.position(ticket).is_none()),
        )
    }),
    ("EventElapsedTime", |call| {
        let [result, start, end] = call.words();
        let mut time = |event: u64| {
            let ticket = call
                .uncaptured_event(event)?
                .filter(|_| call.event(event).is_ok_and(|it| it.flags & WITHOUT_TIMING == 0));
            let device = &call.runtime.device;
            require(
                device.queue.position(ticket.ok_or(Error::INVALID_HANDLE)?).is_none(),
                Error::NOT_READY,
            )?;
            Ok(device.times.get(&event).copied().unwrap_or(0) as f64)
        };
        let (start, end) = (time(start)?, time(end)?);
        call.write(result, &(((end - start) / 1e6) as f32).to_le_bytes())
    }),
    ("StreamBeginCapture", |call| {
        let [stream] = call.words();
        let (stream, graph) = (call.stream(stream)?, call.runtime.new_handle());
        require(stream != Stream::Legacy, Error::CAPTURE_UNSUPPORTED)?;
        require(!call.is_capturing(stream), Error::ILLEGAL_STATE)?;
        call.runtime.graphs.create(graph);
        call.runtime.streams.captures.insert(graph, (stream, true));
        call.runtime.streams.capturing.insert(stream, (graph, Vec::new()));
        Ok(())
    }),
    ("StreamEndCapture", |call| {
        let [stream, result] = call.words();
        let (stream, streams) = (call.stream(stream)?, &mut call.runtime.streams);
        let (graph, last) = streams.capturing.get(&stream).cloned().ok_or(Error::ILLEGAL_STATE)?;
        require(streams.captures[&graph].0 == stream, Error::CAPTURE_UNMATCHED)?;
        streams.capturing.retain(|_, (own, _)| *own != graph);
        let is_valid = streams.captures.remove(&graph).is_some_and(|(_, is_valid)| is_valid);
        let outcome = require(is_valid, Error::CAPTURE_INVALIDATED)
            .and(require(call.runtime.graphs.all_lead_to(graph, &last), Error::CAPTURE_UNJOINED));
        call.put(result, if outcome.is_ok() { graph } else { 0 }).and(outcome)
    }),
    ("StreamIsCapturing StreamGetCaptureInfo", |call| {
        let [stream, status_result, id_result, graph_result, nodes_result, sixth, seventh] =
            call.words();
        let (stream, streams) = (call.stream(stream)?, &call.runtime.streams);
        let Some((graph, nodes)) = streams.capturing.get(&stream).cloned() else {
            return call.put_int(status_result, 0);
        };
        call.put_int(status_result, if streams.captures[&graph].1 { 1 } else { 2 })?;
        if call.symbol.contains("Info") {
            call.offer(id_result, &graph.to_le_bytes())?;
        }
        if call.symbol.contains("Info") && (call.abi == Abi::Cuda13 || call.symbol.contains("_v")) {
            let has_edges = call.abi == Abi::Cuda13 || call.symbol.contains("_v3");
            let list = if nodes_result == 0 {
                0
            } else {
                call.runtime.lend(&Vec::from_iter(nodes.iter().flat_map(|it| it.to_le_bytes())))?
            };
            let (edges_result, count_result) =
                if has_edges { (sixth, seventh) } else { (0, sixth) };
            for (result, value) in [
                (graph_result, graph),
                (nodes_result, list),
                (edges_result, 0),
                (count_result, nodes.len() as u64),
            ] {
                call.offer(result, &value.to_le_bytes())?;
            }
        }
        Ok(())
    }),
    ("StreamUpdateCaptureDependencies", |call| {
        let ([stream, nodes], [count, replaces]) = (call.words(), call.words_after_edge_data());
        let (stream, nodes) = (call.stream(stream)?, call.list(nodes, count)?);
        let (_, own) =
            call.runtime.streams.capturing.get_mut(&stream).ok_or(Error::ILLEGAL_STATE)?;
        own.retain(|node| replaces & 1 == 0 && !nodes.contains(node));
        own.extend(nodes);
        Ok(())
    }),
];

impl Call<'_> {
    pub fn stream(&self, handle: u64) -> Result<Stream> {
        let is_per_thread = self.symbol.ends_with("_ptsz") || self.symbol.ends_with("_ptds");
        match if handle == 0 && is_per_thread { PER_THREAD } else { handle } {
            0 | LEGACY => Ok(Stream::Legacy),
            PER_THREAD => Ok(Stream::Own { id: self.thread as u64, follows_legacy: true }),
            id => {
                let [flags, _] = self.runtime.streams.all.get(&id).ok_or(Error::INVALID_HANDLE)?;
                Ok(Stream::Own { id, follows_legacy: u64::from(*flags) & NON_BLOCKING == 0 })
            }
        }
    }

    fn uncaptured_stream(&mut self) -> Result<Stream> {
        let [handle] = self.words();
        let stream = self.stream(handle)?;
        self.forbid_capture(stream).map(|()| stream)
    }

    fn event(&mut self, handle: u64) -> Result<&mut Event> {
        self.runtime.streams.events.get_mut(&handle).ok_or(Error::INVALID_HANDLE)
    }

    /// Its last record.
    fn uncaptured_event(&mut self, handle: u64) -> Result<Option<Ticket>> {
        let event = self.event(handle)?;
        require(event.captured.is_none(), Error::CAPTURED_EVENT).map(|()| event.recorded)
    }

    /// Finding work done is as good as having waited for it.
    fn tell_whether_done(&mut self, is_done: bool) -> Result {
        self.awaited = is_done.then_some(Ticket::DONE);
        require(is_done, Error::NOT_READY)
    }

    pub fn is_capturing(&self, stream: Stream) -> bool {
        self.runtime.streams.capturing.contains_key(&stream)
    }

    /// Fails, and spoils each capture, that would have to wait for this stream or be waited for.
    pub fn forbid_capture(&mut self, stream: Stream) -> Result {
        let Streams { capturing, captures, .. } = &mut self.runtime.streams;
        let mut outcome = Ok(());
        for (_, (graph, _)) in capturing.iter().filter(|(own, _)| own.is_ordered_with(stream)) {
            captures.entry(*graph).and_modify(|(_, is_valid)| *is_valid = false);
            outcome = Err(if stream == Stream::Legacy {
                Error::CAPTURE_IMPLICIT
            } else {
                Error::CAPTURE_UNSUPPORTED
            });
        }
        outcome
    }

    pub fn wait_for(&mut self, work: Work, stream: Stream) {
        self.awaited = Some(self.runtime.device.queue.push(work, stream, None, self.thread));
    }

    /// Queues work, or adds it to the graph that the stream is capturing.
    pub fn submit(&mut self, work: Work, stream: Stream) -> Result {
        if let Some((graph, last)) = self.runtime.streams.capturing.get(&stream).cloned() {
            require(self.runtime.streams.captures[&graph].1, Error::CAPTURE_INVALIDATED)?;
            let node = self.runtime.new_handle();
            self.runtime.streams.capturing.insert(stream, (graph, vec![node]));
            return self.runtime.graphs.add(graph, node, last, work);
        }
        self.forbid_capture(stream)?;
        self.queue(work, stream);
        let items = &self.runtime.device.queue.items;
        self.room = items.len().checked_sub(MAX_QUEUED).map(|index| items[index].ticket);
        Ok(())
    }

    fn queue(&mut self, work: Work, stream: Stream) {
        let (after, recorded) = match work {
            Work::Sequence(all) => {
                return all.iter().for_each(|work| self.queue(work.clone(), stream));
            }
            Work::Await(event) => (self.event(event).ok().and_then(|event| event.recorded), None),
            Work::Record(event) => (None, Some(event)),
            _ => (None, None),
        };
        let ticket = self.runtime.device.queue.push(work, stream, after, self.thread);
        if let Some(Ok(event)) = recorded.map(|event| self.event(event)) {
            (event.recorded, event.captured) = (Some(ticket), None);
        }
    }
}
