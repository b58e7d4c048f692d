//! What is sent to a target, what is built there, and what comes back.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;

use tempfile::TempDir;

use crate::script::prompt_of;
use crate::server::Server;
use crate::session::{batch, programs, warpstep};

fn project(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::Builder::new().prefix("é project").tempdir().unwrap();
    files.iter().for_each(|(name, text)| write(folder.path(), name, text));
    folder
}

fn write(folder: &Path, name: &str, text: &str) {
    fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
    fs::write(folder.join(name), text).unwrap();
}

fn shell(folder: &Path, script: &str) -> String {
    let (status, output, errors) =
        batch(Command::new("sh").args(["-c", script]).current_dir(folder));
    assert_eq!(status, Some(0), "{errors}");
    output
}

/// How many bytes went up for a command that succeeds.
fn sent_for(server: &Server, command: &mut Command) -> u64 {
    let before = server.link.up.load(SeqCst);
    let (status, output, errors) = batch(command);
    assert_eq!(status, Some(0), "{output}{errors}");
    server.link.up.load(SeqCst) - before
}

tests! {
    fn after_an_edit_little_is_sent() {
        let (server, source) = (Server::start(""), fs::read_to_string(programs().join("host_bench.cpp")).unwrap());
        let folder = project(&[("app.cpp", &source)]);
        let run = || {
            let mut command = server.warpstep("run");
            command.current_dir(&folder).args(["./app", "1", "1"]);
            command
        };
        shell(folder.path(), "g++ -g -static-libstdc++ app.cpp -o app");
        sent_for(&server, &mut run());
        let login = sent_for(&server, &mut run());
        assert!(login < 12_000, "{login}");
        write(folder.path(), "app.cpp", &source.replace("a *= 2;", "a *= 2; printf(\"edited %d\\n\", a);"));
        shell(folder.path(), "g++ -g -static-libstdc++ app.cpp -o app");
        let (sent, size) = (sent_for(&server, &mut run()) - login, fs::metadata(folder.path().join("app")).unwrap().len());
        assert!(sent < size / 10, "{sent} of {size}");
        assert_eq!(batch(&mut run()).1, "edited 8\n");
        let mode = fs::metadata(server.path("home/.cache/warpstep")).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o700);
    }

    fn a_cut_upload_goes_on_where_it_was() {
        let (server, folder) = (Server::start(""), project(&[]));
        let sum = shell(folder.path(), "head -c 20000000 /dev/urandom >data; cksum data");
        sent_for(&server, server.warpstep("run").arg("target:true"));
        let mut command = server.warpstep("run");
        command.current_dir(&folder).args(["--upload", "data", "target:cksum", "data"]);
        server.link.cut_after.store(server.link.up.load(SeqCst) + 15_000_000, SeqCst);
        let (status, _, errors) = batch(&mut command);
        assert!(status == Some(1) && errors.contains("Lost lab"), "{errors}");
        server.link.cut_after.store(0, SeqCst);
        let rest = sent_for(&server, &mut command);
        assert!(rest < 7_000_000, "{rest}");
        assert_eq!(batch(&mut command).1, sum);
        assert_eq!(shell(&server.path("home"), "ls -A .cache/warpstep/work/project*"), "data\n");
    }

    fn sync_deletes_only_its_own_files() {
        let server = Server::start("");
        let config = format!("[targets.board]\nhost = 'lab'\nssh = '{}'\nfolder = '~/my app'\n", server.ssh());
        let folder = project(&[
            ("warpstep.toml", &config), (".gitignore", "\u{feff}*.o\r\n"), (".git/config", ""), ("a.o", ""),
            ("old/gone", "1"), ("edited", "1"), ("equal", "1"), ("clash", "ours"), ("stays", "1"),
        ]);
        let there = server.path("home/my app");
        [("theirs", "1"), ("equal", "1"), ("clash", "theirs")].iter().for_each(|(name, text)| write(&there, name, text));
        shell(folder.path(), "ln -s stays link");
        let sync = || {
            let mut command = warpstep();
            command.current_dir(&folder).env("XDG_CACHE_HOME", server.path("client-cache"));
            batch(command.args(["run", "--on", "board", "--sync", "target:cat", "link", "clash"]))
        };
        let (_, output, errors) = sync();
        assert!(output == "1ours" && errors.contains("The target had its own clash"), "{output}{errors}");
        let time = || fs::metadata(there.join("stays")).unwrap().modified().unwrap();
        let before = time();
        write(&there, "edited", "there");
        shell(folder.path(), "rm -r old edited equal; touch stays");
        assert_eq!(sync(), (Some(0), "1ours".to_owned(), String::new()));
        assert_eq!(time(), before);
        assert_eq!(
            shell(&there, "LC_ALL=C ls -A | xargs; cat clash.~1~"),
            ".gitignore clash clash.~1~ edited equal link stays theirs warpstep.toml\ntheirs"
        );
    }

    fn a_build_there_has_this_machines_paths() {
        let server = Server::start("");
        let folder = project(&[("src/a.c", "int main() {\n  return oops;\n}\n"), ("src/b.c", "?")]);
        let (root, build) = (folder.path().canonicalize().unwrap(), |command: &str| {
            let mut own = server.warpstep("");
            own.current_dir(&folder).args(["--sync", "--build", command, "./app"]);
            own
        });
        let (status, _, errors) = batch(&mut build("gcc src/a.c \"$PWD/src/b.c\""));
        assert!(status == Some(1) && errors.contains("the build has failed"), "{errors}");
        for place in ["src/a.c:2:", "src/b.c:1:"] {
            assert!(errors.lines().any(|line| line.starts_with(&format!("{}/{place}", root.display()))), "{errors}");
        }
        write(&root, "src/a.c", "int main() {\n  return 3;\n}\n");
        let mut session = prompt_of(build("gcc -g src/a.c -o app"));
        session.play(&format!("> break '{}/src/a.c':2\n> run\n2 return 3;", root.display()));
        write(&root, "src/a.c", "int main() {\n  return 4;\n}\n");
        session.play("> run\n2 return 4;\n> continue\n[..] exited with code 04]");
    }

    fn no_stale_program_runs() {
        let (server, folder) = (Server::start(""), project(&[("a.c", "int main() { return 3; }")]));
        let status = |options: &[&str]| batch(server.warpstep("run").current_dir(&folder).args(options).arg("./app")).0;
        shell(folder.path(), "gcc -g a.c -o app");
        let mut command = server.warpstep("");
        command.current_dir(&folder).arg("app");
        let mut session = prompt_of(command);
        let other = project(&[]);
        shell(other.path(), "cp /bin/true app");
        sent_for(&server, server.warpstep("run").current_dir(&folder).arg(other.path().join("app")));
        session.play("> run\n[..] exited with code 03]");

        shell(folder.path(), "gcc -c a.c; touch -d yesterday a.o");
        write(folder.path(), "a.c", "int main() { return 4; }");
        let build = ["--sync", "--build", "if [ a.c -nt a.o ]; then gcc -c a.c; fi; gcc a.o -o app"];
        assert_eq!([status(&build), status(&build)], [Some(4); 2]);
        shell(folder.path(), "rm app");
        assert_eq!(status(&["--sync"]), Some(1));
    }

    fn an_uploaded_folder_is_mirrored() {
        let (server, elsewhere) = (Server::start(""), project(&[("a", "theirs")]));
        let folder = project(&[("lib/libx.so.1", "")]);
        let run = |options: &str, script: &str| {
            let mut command = server.warpstep("run");
            batch(command.current_dir(&folder).args(options.split(' ')).args(["target:sh", "-c", script])).1
        };
        std::os::unix::fs::symlink(elsewhere.path(), folder.path().join("data")).unwrap();
        assert!(run("--sync --upload lib --env LD_LIBRARY_PATH=/x", "echo $LD_LIBRARY_PATH").ends_with("/lib:/x\n"));
        shell(folder.path(), "rm data; mkdir -p data/empty; touch data/a data/b");
        assert_eq!(run("--upload data", "echo data/*"), "data/a data/b data/empty\n");
        shell(folder.path(), "rm data/b");
        assert_eq!(run("--upload data", "echo data/*"), "data/a data/empty\n");
        assert_eq!(shell(elsewhere.path(), "cat *"), "theirs");
    }

    fn sources_come_from_the_target_if_need_be() {
        let (server, folder) = (Server::start(""), project(&[]));
        write(&server.path("home"), "only-there.c", "int main() {\n  return 0; // far away\n}\n");
        shell(&server.path("home"), "gcc -g -fdebug-prefix-map=$PWD=/moved only-there.c -o app");
        let mut command = server.warpstep("");
        command.current_dir(&folder).arg("target:~/app");
        prompt_of(command).play("> start\n2 return 0; // far away");
    }

    fn named_files_come_back_whole_or_not_at_all() {
        let (server, folder) = (Server::start(""), project(&[("missing", "kept"), ("in/é b", "data")]));
        let mut command = server.warpstep("run");
        command.current_dir(&folder).args(["--upload", "in", "--download", "out/result", "--download", "missing"]);
        let (_, _, errors) = batch(command.args(["target:sh", "-c", "mkdir out; (cat in/*; seq 200000) >out/result"]));
        assert!(errors.contains("Cannot download") && errors.contains("No such file"), "{errors}");
        assert_eq!(shell(folder.path(), "cat missing; (printf data; seq 200000) | cmp - out/result"), "kept");
        let mut command = server.warpstep("run");
        command.current_dir(&folder).args(["--upload", "in", "--cwd", "out", "--download", "result", "target:true"]);
        let (status, _, errors) = batch(&mut command);
        assert!(status == Some(1) && errors.contains("this run has not written it"), "{errors}");
        let (status, _, errors) = batch(server.warpstep("run").args(["--upload", "nothing", "target:true"]));
        assert!(status == Some(1) && errors.contains("Cannot send nothing: No such file"), "{errors}");
    }
}
