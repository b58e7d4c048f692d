//! The tables of `info cuda`.

use protocol::{GpuTable, Row};

use super::{Palette, columns, file_and_line, frames};

macro_rules! cells {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}

fn rows<T>(titles: &[&str], rows: &[Row<T>], cells: impl Fn(&T) -> Vec<String>) -> String {
    columns(
        titles,
        rows.iter().map(|row| (row.has_focus, cells(&row.item))),
        "No CUDA kernels are active.",
    )
}

/// `0-3,8`
fn ranges(numbers: &[u32]) -> String {
    let range = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let ranges: Vec<_> = numbers.chunk_by(|a, b| a + 1 == *b).map(range).collect();
    if ranges.is_empty() { "none".to_owned() } else { ranges.join(",") }
}

fn address(pc: u64) -> String {
    format!("{pc:#018x}")
}

pub(crate) fn table(table: &GpuTable) -> String {
    match table {
        GpuTable::Devices(all) => {
            let titles = [
                "Dev",
                "PCI Bus/Dev ID",
                "Name",
                "Description",
                "SM Type",
                "SMs",
                "Warps/SM",
                "Lanes/Warp",
                "Max Regs/Lane",
                "Active SMs",
            ];
            rows(&titles, all, |it| {
                let (gpu, pci) = (
                    &it.device,
                    format!("{:02x}:{:02x}.0", it.device.pci_bus, it.device.pci_device),
                );
                cells![
                    gpu.index,
                    pci,
                    gpu.name,
                    gpu.chip,
                    gpu.architecture,
                    gpu.sms,
                    gpu.warps_per_sm,
                    32,
                    gpu.registers_per_lane,
                    ranges(&it.active_sms)
                ]
            })
        }
        GpuTable::Kernels(all) => rows(
            &["Kernel", "Dev", "Grid", "Status", "SMs", "GridDim", "BlockDim", "Invocation"],
            all,
            |it| {
                let call = format!(
                    "{}({})",
                    it.function.as_deref().unwrap_or("??"),
                    frames::arguments(&it.arguments, Palette { is_on: false })
                );
                cells![
                    it.number,
                    it.device,
                    it.grid,
                    "Active",
                    ranges(&it.active_sms),
                    it.grid_dim,
                    it.block_dim,
                    call
                ]
            },
        ),
        GpuTable::Blocks(all) => rows(&["Kernel", "BlockIdx", "To BlockIdx", "Count"], all, |it| {
            cells![it.kernel, it.first, it.last, it.count]
        }),
        GpuTable::Threads(all) => {
            let titles = [
                "Kernel",
                "BlockIdx",
                "ThreadIdx",
                "To BlockIdx",
                "ThreadIdx",
                "Count",
                "PC",
                "Function",
                "Line",
            ];
            rows(&titles, all, |it| {
                let (first, last, pc) =
                    (it.first, it.last, it.pc.map_or("several".to_owned(), address));
                let (function, line) =
                    (it.function.as_deref().unwrap_or("??"), it.source.as_ref().map(file_and_line));
                cells![
                    first.kernel,
                    first.block,
                    first.thread,
                    last.block,
                    last.thread,
                    it.count,
                    pc,
                    function,
                    line.unwrap_or_default()
                ]
            })
        }
        GpuTable::Sms(all) => rows(&["Dev", "SM", "Active Warps Mask"], all, |it| {
            cells![it.device, it.sm, format!("{:#018x}", it.warps)]
        }),
        GpuTable::Warps(all) => {
            let titles = [
                "Dev",
                "SM",
                "Wp",
                "Active Lanes Mask",
                "Divergent Lanes Mask",
                "Active PC",
                "Kernel",
                "BlockIdx",
                "First Active ThreadIdx",
            ];
            rows(&titles, all, |it| {
                let (at, [active, divergent]) = (
                    it.first_active,
                    [it.active_lanes, it.divergent_lanes].map(|mask| format!("{mask:#010x}")),
                );
                cells![
                    at.device,
                    at.sm,
                    at.warp,
                    active,
                    divergent,
                    address(it.pc),
                    at.kernel,
                    at.block,
                    at.thread
                ]
            })
        }
        GpuTable::Lanes(all) => {
            rows(&["Dev", "SM", "Wp", "Ln", "State", "PC", "ThreadIdx", "Exception"], all, |it| {
                let (at, state) = (it.thread, if it.is_active { "active" } else { "divergent" });
                cells![
                    at.device,
                    at.sm,
                    at.warp,
                    at.lane,
                    state,
                    address(it.pc),
                    at.thread,
                    it.fault.as_deref().unwrap_or("None")
                ]
            })
        }
    }
}
