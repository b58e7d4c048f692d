//! The wire format does not describe itself, so both ends must be built from the same messages.

fn main() -> std::io::Result<()> {
    let mut files = vec!["src/delta.rs".into(), "src/messages.rs".into(), "src/wire.rs".into()];
    for entry in std::fs::read_dir("../protocol/src")? {
        files.push(entry?.path());
    }
    files.sort();
    let mut hasher = blake3::Hasher::new();
    println!("cargo::rerun-if-changed=../protocol/src");
    for file in files {
        println!("cargo::rerun-if-changed={}", file.display());
        hasher.update(&std::fs::read(file)?);
    }
    println!("cargo::rustc-env=WIRE_IDENTITY={}", &hasher.finalize().to_hex()[..16]);
    Ok(())
}
