//! Builds the programs that the tests debug.

use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use anyhow::Result;

use crate::{root, run, toolkit};

pub const ARCHITECTURE: &str = "sm_90";
const RUNTIME: &str = "libcudart.so.13";

/// Each output with its command. Libraries are in the first round, since programs link them.
#[rustfmt::skip]
const ROUNDS: [&[(&str, &str)]; 2] = [
    &[
        ("libblind.so", "gcc -O2 -shared -fPIC -s -fno-asynchronous-unwind-tables -fno-unwind-tables -fomit-frame-pointer blind_library.c -ldl"),
        ("liblinked.so", "g++ -g -shared -fPIC library.cpp"),
        ("libplugin.so", "g++ -g -gdwarf-4 -gz -shared -fPIC library.cpp"),
        ("libcublas.so", "gcc -shared -fPIC fake_blas.c"),
        ("libreciprocal.so", "nvcc -g -G -shared -Xcompiler -fPIC reciprocal.cu"),
        ("libcuda.so.1", "gcc -shared -fPIC -Wl,-soname,libcuda.so.1 failing_driver.c"),
    ],
    &[
        ("algorithms", "nvcc -g -G algorithms.cu"),
        ("algorithms-opt", "nvcc -O2 -lineinfo algorithms.cu"),
        ("blind", "gcc -g blind_caller.c -L. -lblind -Wl,-rpath,$ORIGIN"),
        ("flow", "g++ -g -pthread flow.cpp -L. -llinked -ldl -Wl,-rpath,$ORIGIN"),
        ("driver_user", "gcc -g driver_user.c -L. -l:libcuda.so.1 -Wl,--disable-new-dtags,-rpath,$ORIGIN"),
        ("values", "g++ -g values.cpp"),
        ("values-static", "g++ -g -gdwarf-4 -static values.cpp"),
        ("values-bare", "g++ values.cpp"),
        ("cpu", "g++ -g cpu.cpp"),
        ("service", "g++ -g -pthread service.cpp"),
        ("scopes", "g++ -g scopes.cpp"),
        ("inlined", "g++ -g -O2 inlined.cpp"),
        ("host_bench", "g++ -g host_bench.cpp -ldl"),
        ("reciprocal", "nvcc -g -G reciprocal.cu"),
        ("reciprocal-edited", "nvcc -g -G edited/reciprocal.cu -I."),
        ("reciprocal-ptx", "nvcc -g -G -arch=compute_75 reciprocal.cu"),
        ("reciprocal-shared", "nvcc -g -G -cudart none reciprocal.cu -l:libcudart.so.13 -Xlinker -rpath,$ORIGIN"),
        ("reciprocal-stripped", "nvcc -Xlinker -s reciprocal.cu"),
        ("reciprocal-sass", "nvcc -g -arch=compute_90 -code=sm_90 reciprocal.cu"),
        ("plugin_host", "gcc -g plugin_host.c -ldl"),
        ("blas_user", "nvcc -g blas_user.cu -L. -lcublas -Xlinker --disable-new-dtags,-rpath,$ORIGIN"),
        ("crowd", "nvcc -g -G crowd.cu"),
        ("matmul_native", "gcc -O2 -fno-tree-vectorize matmul_native.c"),
        ("matmul", "nvcc -g -G matmul.cu"),
        ("frames", "nvcc -g -G frames.cu"),
        ("frames-ptx", "nvcc -g -G -arch=compute_75 frames.cu"),
        ("frames-rdc", "nvcc -g -G -rdc=true frames.cu"),
        ("frames-opt", "nvcc -g -O2 -lineinfo frames.cu"),
        ("faults", "nvcc -g -G faults.cu"),
        ("faults-opt", "nvcc -O2 -lineinfo faults.cu"),
        ("launches", "nvcc -g -G launches.cu"),
        ("spaces", "nvcc -g -G -maxrregcount=24 spaces.cu"),
        ("warps", "nvcc -g -G warps.cu"),
        ("instructions", "nvcc instructions.cu"),
        ("textures", "nvcc textures.cu"),
        ("runtime", "nvcc -g -G runtime.cu"),
        ("runtime-opt", "nvcc -O2 --default-stream per-thread runtime.cu"),
        ("bugs", "nvcc -g -G bugs.cu"),
        ("devices", "nvcc -g -G devices.cu"),
    ],
];

/// The emulator is slow, so it gets few of the CUDA programs.
const CUDA_FOR_ARM: [&str; 4] = ["reciprocal", "reciprocal-shared", "runtime-opt", "textures"];

/// Puts the programs, their sources and what a real GPU recorded into a folder.
pub fn build(folder: &Path, architecture: &str) -> Result<()> {
    build_for(folder, architecture, false)
}

pub fn build_for_arm(folder: &Path) -> Result<()> {
    build_for(folder, ARCHITECTURE, true)
}

fn build_for(folder: &Path, architecture: &str, is_arm: bool) -> Result<()> {
    let toolkit = toolkit::install()?;
    let libraries = if is_arm { toolkit::arm_libraries()? } else { toolkit.join("lib") };
    std::fs::create_dir_all(folder)?;
    let mut inputs =
        format!("{ROUNDS:?} {CUDA_FOR_ARM:?} {architecture} {}", toolkit.display()).into_bytes();
    for source in ["programs", "programs/cores", "programs/recorded"] {
        let mut files: Vec<_> = std::fs::read_dir(root().join(source))?
            .map(|entry| Ok(entry?.path()))
            .collect::<Result<_>>()?;
        files.sort();
        for file in files.iter().filter(|file| file.is_file()) {
            std::fs::copy(file, folder.join(file.file_name().unwrap_or_default()))?;
            inputs.extend(std::fs::read(file)?);
        }
    }
    let stamp = folder.join(".inputs");
    if std::fs::read(&stamp).is_ok_and(|built_from| built_from == inputs) {
        return Ok(());
    }
    println!("Building the test programs...");
    // For the benchmark of uploads. The new call moves all the code that follows it.
    let edited = std::fs::read_to_string(folder.join("reciprocal.cu"))?.replacen(
        "CHECK(cudaMalloc",
        "printf(\"%d\\n\", size); CHECK(cudaMalloc",
        1,
    );
    std::fs::create_dir_all(folder.join("edited"))?;
    std::fs::write(folder.join("edited/reciprocal.cu"), edited)?;
    std::fs::copy(libraries.join(RUNTIME), folder.join(RUNTIME))?;
    let compile = |(output, line): &(&str, &str)| {
        let (compiler, arguments) = line.split_once(' ').unwrap_or_default();
        let mut command = match (compiler, is_arm) {
            ("nvcc", true) if !CUDA_FOR_ARM.contains(output) => return Ok(()),
            ("nvcc", _) => Command::new(toolkit.join("bin/nvcc")),
            (_, true) => Command::new(format!("aarch64-linux-gnu-{compiler}")),
            _ => Command::new(compiler),
        };
        if compiler == "nvcc" {
            command.args(["-w", "-Xnvlink", "--suppress-stack-size-warning", "-L"]).arg(&libraries);
            command.args((!arguments.contains("-arch")).then(|| format!("-arch={architecture}")));
            command.args(is_arm.then_some("-ccbin=aarch64-linux-gnu-g++"));
        } else if is_arm {
            command.arg("-mbranch-protection=pac-ret");
        }
        run(command.args(arguments.split(' ')).args(["-o", output]).current_dir(folder))
    };
    for round in ROUNDS {
        let queue = Mutex::new(round.iter());
        let next = || queue.lock().ok()?.next();
        std::thread::scope(|scope| {
            let count = std::thread::available_parallelism().map_or(1, usize::from);
            let workers: Vec<_> = (0..count)
                .map(|_| scope.spawn(|| std::iter::from_fn(next).try_for_each(compile)))
                .collect();
            workers.into_iter().try_for_each(|worker| {
                worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })?;
    }
    Ok(std::fs::write(stamp, inputs)?)
}
