use std::process::Command;

use nix::sys::signal::Signal;

use crate::script::{check, start};
use crate::session::{Session, programs};

pub fn service() -> Session {
    let mut service = Session::over_pipes(Command::new(programs().join("service")), "");
    service.wait_for("serving");
    service
}

/// It comes to the end only if no trap has been left in it.
pub fn goes_on(mut service: Session) {
    let status = format!("/proc/{}/status", service.child.id());
    crate::session::eventually("it is free", || {
        std::fs::read_to_string(&status).unwrap().contains("TracerPid:\t0\n")
    });
    service.close_input();
    service.wait_for("done");
}

tests! {
    fn a_running_process_can_be_debugged_and_let_go() {
        let service = service();
        let mut session = start("");
        for _ in 0..10 {
            session.play(&format!("
                > attach {}
                > info threads
                * 1 LWP [..]
                3 LWP [..]
                > break serve if worker == 2
                > continue
                Thread 3 \"service\" hit Breakpoint [..], serve (worker=2) at service.cpp:@SERVED
                > detach
                [Inferior 1 (process [..]) detached]
            ", service.child.id()));
        }
        goes_on(service);
    }

    fn it_outlives_a_debugger_that_is_told_to_end() {
        let service = service();
        let mut session = start(&format!("-p {}", service.child.id()));
        session.play("> break serve if worker == 0");
        session.type_in("continue\n");
        session.wait_for("Continuing.");
        session.signal(Signal::SIGTERM);
        goes_on(service);
    }

    fn refusals_name_their_cause() {
        let service = service();
        let first = start(&format!("-p {}", service.child.id()));
        check("flow", &format!("
            > attach 2147483647
            Cannot attach to process 2147483647: there is no such process.
            > attach {}
            Cannot attach to process [..]: process [..] is debugging it already.
            > start
            > detach
            Only a process that was attached to can be detached from; [..]
        ", service.child.id()));
        drop(first);
    }
}
