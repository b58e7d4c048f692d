//! Registers, memory and call stacks through the debugger API.

use super::api::{Api, get};
use crate::{Error, LANES, LaneId, Register, Result, Space, WarpId, bits};

const PREDICATES: u32 = 8;

type Lanes = [u32; LANES as usize];

fn predicate(values: &mut [u32; PREDICATES as usize], index: u32) -> Result<&mut u32> {
    values
        .get_mut(index as usize)
        .ok_or_else(|| Error::Other("there is no such predicate".to_owned()))
}

impl Api {
    fn register(
        &self,
        LaneId { warp: WarpId { device, sm, warp }, lane }: LaneId,
        register: Register,
    ) -> Result<u32> {
        match register {
            Register::General(index) => {
                get(|value| self.read_register(device, sm, warp, lane, index, value))
            }
            Register::Uniform(index) => {
                get(|value| self.read_uniform_register_range(device, sm, warp, index, 1, value))
            }
            Register::Predicate(index) => {
                let mut all =
                    get(|all| self.read_predicates(device, sm, warp, lane, PREDICATES, all))?;
                predicate(&mut all, index).copied()
            }
            Register::UniformPredicate(index) => {
                let mut all =
                    get(|all| self.read_uniform_predicates(device, sm, warp, PREDICATES, all))?;
                predicate(&mut all, index).copied()
            }
        }
    }

    pub fn registers(&self, warps: &[(WarpId, u32)], register: Register) -> Result<Vec<Lanes>> {
        let of_warp = |&(warp, lanes): &(WarpId, u32)| {
            let mut values = Lanes::default();
            for lane in bits(lanes) {
                values[lane as usize] = self.register(LaneId { warp, lane }, register)?;
            }
            Ok(values)
        };
        warps.iter().map(of_warp).collect()
    }

    pub fn set_register(
        &self,
        LaneId { warp: WarpId { device, sm, warp }, lane }: LaneId,
        register: Register,
        value: u32,
    ) -> Result<()> {
        match register {
            Register::General(index) => self.write_register(device, sm, warp, lane, index, value),
            Register::Uniform(index) => self.write_uniform_register(device, sm, warp, index, value),
            Register::Predicate(index) => {
                let mut all =
                    get(|all| self.read_predicates(device, sm, warp, lane, PREDICATES, all))?;
                *predicate(&mut all, index)? = (value != 0).into();
                self.write_predicates(device, sm, warp, lane, PREDICATES, &mut all)
            }
            Register::UniformPredicate(index) => {
                let mut all =
                    get(|all| self.read_uniform_predicates(device, sm, warp, PREDICATES, all))?;
                *predicate(&mut all, index)? = (value != 0).into();
                self.write_uniform_predicates(device, sm, warp, PREDICATES, &mut all)
            }
        }
    }

    pub fn read(&self, space: Space, address: u64, bytes: &mut [u8]) -> Result<()> {
        match space {
            Space::Global => self.read_global_memory(address, bytes),
            Space::Generic(LaneId { warp: at, lane }) => {
                self.read_generic_memory(at.device, at.sm, at.warp, lane, address, bytes)
            }
            Space::Local(LaneId { warp: at, lane }) => {
                self.read_local_memory(at.device, at.sm, at.warp, lane, address, bytes)
            }
            Space::Shared(at) => self.read_shared_memory(at.device, at.sm, at.warp, address, bytes),
            Space::Parameter(at) => {
                self.read_param_memory(at.device, at.sm, at.warp, address, bytes)
            }
        }
    }

    pub fn write(&self, space: Space, address: u64, bytes: &[u8]) -> Result<()> {
        match space {
            Space::Global => self.write_global_memory(address, bytes),
            Space::Generic(LaneId { warp: at, lane }) => {
                self.write_generic_memory(at.device, at.sm, at.warp, lane, address, bytes)
            }
            Space::Local(LaneId { warp: at, lane }) => {
                self.write_local_memory(at.device, at.sm, at.warp, lane, address, bytes)
            }
            Space::Shared(at) => {
                self.write_shared_memory(at.device, at.sm, at.warp, address, bytes)
            }
            Space::Parameter(at) => {
                self.write_param_memory(at.device, at.sm, at.warp, address, bytes)
            }
        }
    }

    pub fn return_addresses(
        &self,
        LaneId { warp: WarpId { device, sm, warp }, lane }: LaneId,
    ) -> Result<Vec<u64>> {
        let depth: u32 = get(|depth| self.read_call_depth(device, sm, warp, lane, depth))?;
        let at = |level| {
            get(|address| self.read_virtual_return_address(device, sm, warp, lane, level, address))
        };
        (0..depth).map(at).collect()
    }
}
