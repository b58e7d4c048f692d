//! Graphs. One runs as its nodes would on a single stream, in an order that suits its edges.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::call::Call;
use super::launches::Shape;
use super::transfers::COPY_3D_BYTES;
use super::{Abi, Table};
use crate::device::{Fill, Side, Work};
use crate::error::{Error, Result, require};
use crate::memory::Kind;

/// Of graphs within graphs.
const MAX_NESTING: usize = 64;

#[derive(Clone)]
struct Node {
    work: Work,
    after: Vec<u64>,
}

/// By handle, which is also the order in which they were added.
type Graph = BTreeMap<u64, Node>;

#[derive(Default)]
pub struct Graphs {
    all: HashMap<u64, Graph>,
    /// Each one's nodes, in the order in which they run.
    executables: HashMap<u64, Vec<(u64, Work)>>,
    /// The graph of each node.
    owners: HashMap<u64, u64>,
}

impl Graphs {
    pub fn create(&mut self, graph: u64) {
        self.all.insert(graph, Graph::new());
    }

    fn graph(&mut self, handle: u64) -> Result<&mut Graph> {
        self.all.get_mut(&handle).ok_or(Error::INVALID_VALUE)
    }

    fn graph_of(&mut self, node: u64) -> Result<&mut Graph> {
        self.graph(*self.owners.get(&node).ok_or(Error::INVALID_VALUE)?)
    }

    fn node(&mut self, handle: u64) -> Result<&mut Node> {
        self.graph_of(handle)?.get_mut(&handle).ok_or(Error::INVALID_VALUE)
    }

    pub fn add(&mut self, graph: u64, handle: u64, after: Vec<u64>, work: Work) -> Result {
        let nodes = self.graph(graph)?;
        require(
            after.iter().all(|node| nodes.contains_key(node)) && nesting(&work) <= MAX_NESTING,
            Error::INVALID_VALUE,
        )?;
        nodes.insert(handle, Node { work, after });
        self.owners.insert(handle, graph);
        Ok(())
    }

    /// Whether each node of a captured graph is one of these, or comes before one.
    pub fn all_lead_to(&mut self, graph: u64, last: &[u64]) -> bool {
        self.graph(graph).is_ok_and(|nodes| {
            let followed: HashSet<_> =
                nodes.values().flat_map(|node| &node.after).chain(last).collect();
            nodes.keys().all(|node| followed.contains(node))
        })
    }

    /// From a node to one that follows it.
    fn edges(&mut self, graph: u64) -> Result<Vec<(u64, u64)>> {
        Ok(self
            .graph(graph)?
            .iter()
            .flat_map(|(&to, node)| node.after.iter().map(move |&from| (from, to)))
            .collect())
    }

    fn ordered(&mut self, graph: u64) -> Result<Vec<(u64, Work)>> {
        let (edges, nodes) = (BTreeSet::from_iter(self.edges(graph)?), self.graph(graph)?);
        let mut awaited: HashMap<_, _> = nodes.keys().map(|&node| (node, 0)).collect();
        edges.iter().for_each(|(_, to)| *awaited.entry(*to).or_default() += 1);
        let (mut ready, mut order) =
            (BTreeSet::from_iter(nodes.keys().copied().filter(|it| awaited[it] == 0)), Vec::new());
        while let Some(node) = ready.pop_first() {
            order.push((node, nodes[&node].work.clone()));
            for &(_, to) in edges.range((node, 0)..=(node, u64::MAX)) {
                awaited.entry(to).and_modify(|count| *count -= 1);
                ready.extend((awaited[&to] == 0).then_some(to));
            }
        }
        require(order.len() == nodes.len(), Error::INVALID_VALUE).map(|()| order)
    }
}

fn nesting(work: &Work) -> usize {
    if let Work::Sequence(all) = work { 1 + all.iter().map(nesting).max().unwrap_or(0) } else { 0 }
}

fn sequence(nodes: &[(u64, Work)]) -> Work {
    Work::Sequence(nodes.iter().map(|(_, work)| work.clone()).collect())
}

/// `cudaGraphNodeType`
fn node_type(work: &Work) -> u32 {
    match work {
        Work::Kernel(_) => 0,
        Work::Copy(..) => 1,
        Work::Fill(..) => 2,
        Work::Callback { .. } => 3,
        Work::Sequence(_) => 4,
        Work::Await(_) => 6,
        Work::Record(_) => 7,
        _ => 5,
    }
}

pub const CALLS: Table = &[
    ("GraphCreate", |call| {
        let [result] = call.words();
        call.put_handle(result).map(|graph| call.runtime.graphs.create(graph))
    }),
    ("GraphDestroy", |call| {
        let ([graph], graphs) = (call.words(), &mut call.runtime.graphs);
        graphs
            .all
            .remove(&graph)
            .ok_or(Error::INVALID_VALUE)?
            .keys()
            .for_each(|node| _ = graphs.owners.remove(node));
        Ok(())
    }),
    ("GraphClone", |call| {
        let [result, original] = call.words();
        let (nodes, graph) =
            (call.runtime.graphs.graph(original)?.clone(), call.put_handle(result)?);
        let twins: HashMap<_, _> =
            nodes.keys().map(|&node| (node, call.runtime.new_handle())).collect();
        let twin = |(handle, node): (u64, Node)| {
            (
                twins[&handle],
                Node { after: node.after.iter().map(|it| twins[it]).collect(), ..node },
            )
        };
        call.runtime.graphs.all.insert(graph, nodes.into_iter().map(twin).collect());
        call.runtime.graphs.owners.extend(twins.into_values().map(|node| (node, graph)));
        Ok(())
    }),
    (
        "GraphAddKernelNode GraphAddMemcpyNode GraphAddMemcpyNode1D GraphAddMemcpyNodeToSymbol GraphAddMemcpyNodeFromSymbol \
         GraphAddMemsetNode GraphAddHostNode GraphAddChildGraphNode GraphAddEmptyNode GraphAddEventRecordNode \
         GraphAddEventWaitNode GraphAddMemAllocNode GraphAddMemFreeNode",
        |call| {
            let [result, graph, after, count] = call.words();
            let (after, work, node) =
                (call.list(after, count)?, call.node_work()?, call.put_handle(result)?);
            call.runtime.graphs.add(graph, node, after, work)
        },
    ),
    (
        "GraphKernelNodeSetParams GraphMemcpyNodeSetParams GraphMemcpyNodeSetParams1D GraphMemcpyNodeSetParamsToSymbol \
         GraphMemcpyNodeSetParamsFromSymbol GraphMemsetNodeSetParams GraphHostNodeSetParams GraphEventRecordNodeSetEvent \
         GraphEventWaitNodeSetEvent",
        |call| {
            let ([node], work) = (call.words(), call.node_work()?);
            call.runtime.graphs.node(node).map(|node| node.work = work)
        },
    ),
    (
        "GraphExecKernelNodeSetParams GraphExecMemcpyNodeSetParams GraphExecMemcpyNodeSetParams1D \
         GraphExecMemcpyNodeSetParamsToSymbol GraphExecMemcpyNodeSetParamsFromSymbol GraphExecMemsetNodeSetParams \
         GraphExecHostNodeSetParams GraphExecEventRecordNodeSetEvent GraphExecEventWaitNodeSetEvent",
        |call| {
            let ([executable, node], work) = (call.words(), call.node_work()?);
            call.executable(executable)?
                .iter_mut()
                .find(|it| it.0 == node)
                .map(|it| it.1 = work)
                .ok_or(Error::INVALID_VALUE)
        },
    ),
    ("GraphDestroyNode", |call| {
        let [node] = call.words();
        let nodes = call.runtime.graphs.graph_of(node)?;
        nodes.values_mut().for_each(|other| other.after.retain(|&it| it != node));
        nodes.remove(&node).map(drop).ok_or(Error::INVALID_VALUE)
    }),
    ("GraphAddDependencies GraphRemoveDependencies", |call| {
        let ([graph, from, to], [count]) = (call.words(), call.words_after_edge_data());
        let (edges, adds) = (
            call.list(from, count)?.into_iter().zip(call.list(to, count)?),
            call.symbol.contains("Add"),
        );
        let nodes = call.runtime.graphs.graph(graph)?;
        for (from, to) in edges {
            require(nodes.contains_key(&from), Error::INVALID_VALUE)?;
            let after = &mut nodes
                .get_mut(&to)
                .filter(|it| it.after.contains(&from) != adds)
                .ok_or(Error::INVALID_VALUE)?
                .after;
            if adds { after.push(from) } else { after.retain(|&it| it != from) }
        }
        Ok(())
    }),
    ("GraphGetNodes GraphGetRootNodes", |call| {
        let ([graph, list, count], wants_all) = (call.words(), !call.symbol.contains("Root"));
        let nodes = call
            .runtime
            .graphs
            .graph(graph)?
            .iter()
            .filter(|(_, node)| wants_all || node.after.is_empty());
        let nodes = nodes.map(|(handle, _)| *handle).collect();
        call.put_lists(&[(list, nodes)], count)
    }),
    ("GraphGetEdges", |call| {
        let ([graph, from_list, to_list], [count]) = (call.words(), call.words_after_edge_data());
        let (from, to) = call.runtime.graphs.edges(graph)?.into_iter().unzip();
        call.put_lists(&[(from_list, from), (to_list, to)], count)
    }),
    ("GraphNodeGetDependencies GraphNodeGetDependentNodes", |call| {
        let ([node, list], [count]) = (call.words(), call.words_after_edge_data());
        let nodes = match call.symbol.contains("Dependencies") {
            true => call.runtime.graphs.node(node)?.after.clone(),
            false => call
                .runtime
                .graphs
                .graph_of(node)?
                .iter()
                .filter(|it| it.1.after.contains(&node))
                .map(|it| *it.0)
                .collect(),
        };
        call.put_lists(&[(list, nodes)], count)
    }),
    ("GraphNodeGetType", |call| {
        let [node] = call.words();
        let ty = node_type(&call.runtime.graphs.node(node)?.work);
        call.answer_int(ty)
    }),
    ("GraphInstantiate GraphInstantiateWithFlags", |call| {
        let [result, graph] = call.words();
        let (nodes, executable) = (call.runtime.graphs.ordered(graph)?, call.put_handle(result)?);
        call.runtime.graphs.executables.insert(executable, nodes);
        Ok(())
    }),
    ("GraphExecUpdate", |call| {
        let [executable, graph, third, fourth] = call.words();
        let (new, old) = (call.runtime.graphs.ordered(graph)?, call.executable(executable)?);
        let is_alike =
            old.iter().map(|it| node_type(&it.1)).eq(new.iter().map(|it| node_type(&it.1)));
        if is_alike {
            old.iter_mut().zip(new).for_each(|(old, new)| old.1 = new.1);
        }
        // `cudaGraphExecUpdateErrorTopologyChanged`
        let verdict = if is_alike { 0u32 } else { 2 };
        call.offer(if call.abi == Abi::Cuda11 { fourth } else { third }, &verdict.to_le_bytes())?;
        require(is_alike, Error::UPDATE_FAILURE)
    }),
    ("GraphLaunch", |call| {
        let [executable, stream] = call.words();
        let (stream, work) = (call.stream(stream)?, sequence(call.executable(executable)?));
        call.submit(work, stream)
    }),
    ("GraphExecDestroy", |call| {
        let [executable] = call.words();
        call.runtime.graphs.executables.remove(&executable).map(drop).ok_or(Error::INVALID_VALUE)
    }),
    ("GraphUpload", |_| Ok(())),
];

impl Call<'_> {
    /// Newer forms of some calls have one more argument here. All edges are plain ones.
    pub fn words_after_edge_data<const N: usize>(&mut self) -> [u64; N] {
        if self.abi == Abi::Cuda13 || self.symbol.contains("_v2") {
            self.caller.word();
        }
        self.words()
    }

    fn executable(&mut self, handle: u64) -> Result<&mut Vec<(u64, Work)>> {
        self.runtime.graphs.executables.get_mut(&handle).ok_or(Error::INVALID_VALUE)
    }

    /// `count` points to the room in each list, and gets how much was used, or else needed.
    fn put_lists(&mut self, lists: &[(u64, Vec<u64>)], count: u64) -> Result {
        let mut length = lists[0].1.len() as u64;
        for (address, items) in lists.iter().filter(|(address, _)| *address != 0) {
            length = length.min(self.read(count, 8)?.long(0));
            self.write(
                *address,
                &Vec::from_iter(items[..length as usize].iter().flat_map(|it| it.to_le_bytes())),
            )?;
        }
        self.put(count, length)
    }

    /// From the remaining arguments, as the call's name says.
    fn node_work(&mut self) -> Result<Work> {
        let (name, arguments) = (self.symbol, self.words::<5>());
        let [first, second, third, fourth, _] = arguments;
        let kinds = [
            "Kernel",
            "ToSymbol",
            "FromSymbol",
            "1D",
            "Memcpy",
            "Memset",
            "Host",
            "Child",
            "Record",
            "Wait",
            "MemAlloc",
        ];
        match kinds.into_iter().find(|kind| name.contains(kind)).unwrap_or_default() {
            "Kernel" => {
                let it = self.read(first, 56)?;
                if it.long(48) != 0 {
                    return self.unsupported("kernel nodes whose arguments are in `extra`");
                }
                let (grid, block, dynamic_shared) = (it.dim3(8), it.dim3(20), it.int(32).into());
                self.launching(Shape {
                    function: it.long(0),
                    grid,
                    block,
                    dynamic_shared,
                    arguments: it.long(40),
                    is_cooperative: false,
                })
            }
            "ToSymbol" => self.copying_to_symbol(arguments),
            "FromSymbol" => self.copying_from_symbol(arguments),
            "1D" => self.copying_line(first, second, third, fourth),
            "Memcpy" => {
                self.read(first, COPY_3D_BYTES).and_then(|parameters| self.copying_3d(&parameters))
            }
            "Memset" => {
                let it = self.read(first, 40)?;
                let (value, size, [width, height]) =
                    (it.int(16).to_le_bytes(), it.int(20) as usize, it.longs(24));
                require([1, 2, 4].contains(&size), Error::INVALID_VALUE)?;
                let (to, pattern) = (
                    Side { address: it.long(0), pitches: [it.long(8), 0] },
                    [0, 1, 2, 3].map(|at| value[at % size]),
                );
                self.filling(Fill {
                    to,
                    extent: [width.saturating_mul(size as u64), height, 1],
                    pattern,
                })
            }
            "Host" => self.read(first, 16).map(|it| Work::Callback {
                function: it.long(0),
                data: it.long(8),
                stream: 0,
                wants_status: false,
            }),
            "Child" => Ok(sequence(&self.runtime.graphs.ordered(first)?)),
            "Record" => Ok(Work::Record(first)),
            "Wait" => Ok(Work::Await(first)),
            "MemAlloc" => {
                let size = self.read(first, 120)?.long(104);
                let start = self.allocate(size.max(1), Kind::Graph)?;
                self.put(first + 112, start).map(|()| Work::Nothing)
            }
            _ => Ok(Work::Nothing),
        }
    }
}
