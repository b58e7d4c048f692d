//! Disassembly. GPU code needs NVIDIA's `nvdisasm`.

use std::io::{Read, Seek, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use host::cpu::{Cpu, Native};
use protocol::Instruction;

use super::memory::check_count;
use crate::Engine;
use crate::images::{Image, Side};
use crate::stepping::on_gpu::INSTRUCTION_BYTES;

const NVDISASM: [&str; 2] = ["nvdisasm", "/usr/local/cuda/bin/nvdisasm"];
const NVDISASM_PATIENCE: Duration = Duration::from_secs(20);

impl Engine {
    pub(crate) fn disassemble(&self, address: &str, count: usize) -> Result<Vec<Instruction>> {
        check_count(count)?;
        let start = self.address_of(address)?;
        let images = &self.target.images;
        let on_gpu = images
            .on_gpus()
            .filter_map(|image| image.side())
            .find_map(|side| Some((side, images.at(side, start)?)));
        let texts = match on_gpu {
            Some((Side::Gpu(device), image)) => {
                self.gpu_instructions(device, image, start, count)?
            }
            _ => self.host_instructions(start, count)?,
        };
        let pc = self
            .selected_frame()?
            .map(|frame| frame.activation.ran_to.unwrap_or(frame.activation.pc));
        let describe = |(address, text)| Instruction {
            address,
            symbol: images.label(address),
            is_current: pc == Some(address),
            text,
        };
        Ok(texts.into_iter().take(count).map(describe).collect())
    }

    fn host_instructions(&self, mut address: u64, count: usize) -> Result<Vec<(u64, String)>> {
        let (process, mut texts) = (self.target.process()?, Vec::new());
        while texts.len() < count {
            let mut bytes = [0; Native::MAX_INSTRUCTION];
            let size = process.read_some(address, &mut bytes);
            if size == 0 {
                ensure!(!texts.is_empty(), host::Error::Memory(address));
                break;
            }
            texts.push((address, Native::disassemble(&bytes[..size], address)));
            address +=
                Native::decode(&bytes[..size], address).map_or(1, |instruction| instruction.length);
        }
        Ok(texts)
    }

    fn gpu_instructions(
        &self,
        device: u32,
        image: &Image,
        start: u64,
        count: usize,
    ) -> Result<Vec<(u64, String)>> {
        ensure!(
            start.is_multiple_of(INSTRUCTION_BYTES),
            "No GPU instruction starts at {start:#x}."
        );
        let gpu = &self.target.gpu()?.backend;
        if let Some(texts) = gpu.instructions(start, count) {
            return Ok(texts);
        }
        let devices = gpu.devices()?;
        let device =
            devices.iter().find(|own| own.index == device).context("The GPU is not known.")?;
        let mut code = image.module.code_from(image.in_file(start))?;
        code.truncate(count * INSTRUCTION_BYTES as usize);
        let listing = self.nvdisasm(&code, &device.architecture.replace("sm_", "SM"), start)?;
        // Its lines read `/*0010*/  MOV R1, R2 ;`.
        let instruction = |line: &str| {
            let (address, text) = line.trim().strip_prefix("/*")?.split_once("*/")?;
            Some((
                u64::from_str_radix(address, 16).ok()?,
                text.trim_end_matches(';').trim().to_owned(),
            ))
        };
        Ok(listing.lines().filter_map(instruction).collect())
    }

    fn nvdisasm(&self, code: &[u8], architecture: &str, base: u64) -> Result<String> {
        let (mut input, mut output) = (tempfile::NamedTempFile::new()?, tempfile::tempfile()?);
        input.write_all(code)?;
        let spawn = |program| {
            let mut command = Command::new(program);
            command
                .args(["--binary", architecture, "--base-address", &format!("{base:#x}")])
                .arg(input.path());
            command
                .stdin(Stdio::null())
                .stdout(output.try_clone().ok()?)
                .stderr(output.try_clone().ok()?)
                .spawn()
                .ok()
        };
        let child = NVDISASM.into_iter().find_map(spawn);
        let mut child = child
            .context("Showing GPU instructions needs nvdisasm, from the CUDA toolkit, on PATH.")?;
        let deadline = Instant::now() + NVDISASM_PATIENCE;
        let status = loop {
            match child.try_wait()? {
                Some(status) => break status,
                None if Instant::now() > deadline => child.kill()?,
                None => {}
            }
            self.wakeup.sleep(Some(Duration::from_millis(100)));
        };
        let mut text = String::new();
        output.rewind().and_then(|()| output.read_to_string(&mut text))?;
        if !status.success() {
            bail!("nvdisasm failed ({status}): {}", text.trim());
        }
        Ok(text)
    }
}
