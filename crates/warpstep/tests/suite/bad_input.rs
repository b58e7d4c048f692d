use std::io::Read;
use std::path::Path;

use object::{Object, ObjectSection};

use crate::script::{check, start};
use crate::session::programs;

const STILL_WORKS: &str = "> print 6 * 7\n$[..] = 42";

fn core(name: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(std::fs::File::open(programs().join(name)).unwrap())
        .read_to_end(&mut bytes)
        .unwrap();
    bytes
}

fn section(file: &[u8], name: &str) -> std::ops::Range<usize> {
    let elf = object::read::elf::ElfFile64::<object::LittleEndian>::parse(file).unwrap();
    let (start, size) = elf.section_by_name(name).unwrap().file_range().unwrap();
    start as usize..(start + size) as usize
}

/// Changes some bytes of a range, the same ones for the same seed.
fn damage(bytes: &mut [u8], seed: u64, count: usize) {
    let mut state = seed;
    for _ in 0..count {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        bytes[(state >> 33) as usize % bytes.len()] = (state >> 24) as u8;
    }
}

/// Through `cp`, since a file that this process has open for writing can't be run.
fn write_program(path: &Path, bytes: &[u8]) {
    let data = path.with_extension("data");
    std::fs::write(&data, bytes).unwrap();
    assert!(std::process::Command::new("install").arg(data).arg(path).status().unwrap().success());
}

tests! {
    fn programs_that_are_none() {
        let folder = tempfile::tempdir().unwrap();
        let (cut, locked) = (folder.path().join("cut"), folder.path().join("locked"));
        let program = std::fs::read(programs().join("values")).unwrap();
        std::fs::write(&cut, &program[..5000]).unwrap();
        std::fs::write(&locked, &program).unwrap();
        check("", &format!("
            > run
            No program is loaded; name one with `file PROGRAM`.
            > file missing
            Cannot load [..]missing: No such file or directory[..]
            > file flow.cpp
            Cannot load [..]flow.cpp: it is not an ELF file
            > file /dev/null
            Cannot load /dev/null: it is not a regular file
            > file {}
            Cannot load [..]: the ELF file is cut short or damaged[..]
            > file {}
            > run
            Cannot run [..]locked: Permission denied[..]
            {STILL_WORKS}
        ", cut.display(), locked.display()));
    }

    fn no_debug_information() {
        check("", "
            > file values-bare
            (No debugging symbols found in [..]; build it with -g, and -G for kernels.)
            > break values.cpp:50
            No source file named values.cpp. The program has no debug information; build it with -g.
            > start
            Temporary breakpoint 2, 0x[..] in main ()
            > info locals
            No symbol table info available. No debug information covers this function; build it with -g.
            > print *(int *)&geo::origin
            $1 = 7
        ");
    }

    fn bad_places_and_expressions() {
        check("flow", &format!("
            > break flow.cpp:9999
            No code is at or after line 9999 in file \"flow.cpp\".
            > break factorial if m > 1
            No symbol \"m\" in current context.
            > break factorial if n = 1
            A condition may not assign; did you mean `==`?
            > break later if n >
            A syntax error in expression, near `'.
            > break *12
            No known code is at address 0xc.
            > start
            > print (argc
            A syntax error in expression, near `'.
            > print {}1
            The expression is nested more than 256 levels deep.
            > print {}
            The expression is longer than 65536 bytes.
            > print *argv@1000000000000
            $1 = {{0x[..]
            > x/999999999x argv
            At most 100000 items can be examined at once.
            > frame 7
            No frame at level 7.
            > cuda thread 1
            No CUDA kernel is active.
            {STILL_WORKS}
        ", "(".repeat(5000), "1".repeat(70000)));
    }

    fn a_command_file_that_sources_itself() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let line = format!("source {}", file.path().display());
        std::fs::write(&file, format!("{line}\n{line}\n")).unwrap();
        check("", &format!("> {line}\nCommand files are nested more than 32 deep.\n{STILL_WORKS}"));
    }

    fn coordinates_that_do_not_exist() {
        check("frames frames-trap.nvcudmp.gz", "
            > cuda block 2
            No GPU thread is at block (2,0,0): the grid has only (2,1,1) blocks.
            > cuda thread (0,1)
            No GPU thread is at block (0,0,0), thread (0,1,0): a block has only (64,1,1) threads.
            > cuda block 1
            No GPU thread is at block (1,0,0): it has exited, or its block has not started[..]
            > cuda lane 32
            No GPU thread is at sm 124, warp 1, lane 32: [..]
            > cuda kernel 3
            No GPU thread is at kernel 3: [..]
            > cuda thread -1
            Invalid number \"-1\".
            > cuda cluster 0
            Unknown coordinate at \"cluster 0\"; [..]
            > cuda thread
            thread (37,0,0)
        ");
    }

    fn cut_off_cores() {
        let (file, whole) = (tempfile::NamedTempFile::new().unwrap(), core("frames-trap.nvcudmp.gz"));
        let packed = std::fs::read(programs().join("frames-trap.nvcudmp.gz")).unwrap();
        let mut session = start("frames");
        for bytes in [&whole[..100], &whole[..whole.len() / 2], &whole[..whole.len() - 1], &packed[..5000]] {
            std::fs::write(&file, bytes).unwrap();
            session.play(&format!("> target cudacore {}\nCannot open [..]: the file is cut off or damaged[..]", file.path().display()));
        }
        session.play("
            > target cudacore frames.cu
            Cannot open frames.cu: it is not a GPU core dump
            > target cudacore frames
            Cannot open frames: it is not a core dump
            > target cudacore frames-trap.nvcudmp.gz
            = 22
        ");
    }

    fn damaged_cores_never_panic() {
        let (file, whole) = (tempfile::NamedTempFile::new().unwrap(), core("frames-trap.nvcudmp.gz"));
        let (tables, mut session) = (section(&whole, ".cudbg.devtbl").start, start("frames"));
        for seed in 0..40 {
            let mut bytes = whole.clone();
            let end = if seed % 4 == 0 { bytes.len() } else { section(&whole, ".cudbg.smtbl.dev0").start };
            damage(&mut bytes[tables..end], seed, 60);
            std::fs::write(&file, bytes).unwrap();
            session.play(&format!("
                > target cudacore {}
                > backtrace full
                > info cuda threads
                > info cuda kernels
                > break frames.cu:45 if id == 3
                > ptype Particle
                {STILL_WORKS}
            ", file.path().display()));
        }
    }

    fn corrupt_dwarf_spoils_only_its_module() {
        let folder = tempfile::tempdir().unwrap();
        let mut library = std::fs::read(programs().join("liblinked.so")).unwrap();
        let range = section(&library, ".debug_info");
        library[range][12..].fill(0xff);
        write_program(&folder.path().join("liblinked.so"), &library);
        write_program(&folder.path().join("flow"), &std::fs::read(programs().join("flow")).unwrap());
        check(&format!("--args {}/flow calls", folder.path().display()), "
            > break sharedCounter
            > run
            warning: [..]liblinked.so: the debug information is damaged ([..]); using the parts that are intact.
            Breakpoint 1, [..]sharedCounter () [..]
            > up
            > print result
            $1 = 120
        ");
    }

    fn damaged_dwarf_never_panics() {
        let (folder, whole) = (tempfile::tempdir().unwrap(), std::fs::read(programs().join("values")).unwrap());
        let names = [".debug_info", ".debug_abbrev", ".debug_line", ".debug_str", ".debug_rnglists", ".symtab"];
        let mut session = start("");
        for (seed, name) in (0..48).zip(names.iter().cycle()) {
            let (mut bytes, path) = (whole.clone(), folder.path().join(format!("values{seed}")));
            damage(&mut bytes[section(&whole, name)], seed, 12);
            write_program(&path, &bytes);
            session.play(&format!("
                > file {}
                > tbreak area
                > run
                > backtrace full
                > up
                > print diamond
                > ptype shape
                > kill
                > delete
                {STILL_WORKS}
            ", path.display()));
        }
    }
}
