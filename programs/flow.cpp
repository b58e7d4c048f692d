// Ways for control to move in host code: `flow MODE`.
#include <atomic>
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <pthread.h>
#include <stdexcept>
#include <string>
#include <sys/time.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

int sharedCounter();
extern int sharedTotal;
volatile long sink;

int factorial(int n) {
  if (n <= 1)  // FACTORIAL_TEST
    return 1;  // FACTORIAL_BASE
  int rest = factorial(n - 1);  // FACTORIAL_CALL
  return n * rest;  // FACTORIAL_RETURN
}  // FACTORIAL_END

void calls() {
  int result = factorial(5);  // CALLS_FIRST
  for (long i = 0; i < 50000000; i++) sink = i;  // CALLS_LOOP
  result += sharedCounter();  // CALLS_LIBRARY
  printf("result %d, total %d\n", result, sharedTotal);  // CALLS_PRINT
}  // CALLS_END

struct Guard { ~Guard() { sink = 0; } };

void thrower() {
  Guard guard;
  throw std::runtime_error("thrown");  // THROW
}

void catcher() {
  try { thrower(); } catch (const std::exception &) {}
}

void exceptions() {
  catcher();  // CATCHES_INSIDE
  try {
    thrower();  // THROWS_OUT
    sink = 1;
  } catch (const std::exception &error) {  // CATCH
    sink = 2;  // HANDLER
  }
}

jmp_buf landing;

void jumper() { longjmp(landing, 1); }

void jumpInside() {
  if (!setjmp(landing)) jumper();
}

void jumps() {
  jumpInside();  // JUMPS_INSIDE
  if (!setjmp(landing))  // SETJMP
    jumper();  // JUMPS_OUT
  sink = 3;  // LANDED
}

std::atomic<long> total;

void add(int worker, int round) {
  int amount = worker + round;  // ADD_FIRST
  total += amount;  // ADD_SECOND
}  // ADD_END

void threads() {
  std::vector<std::thread> workers;
  for (int worker = 0; worker < 4; worker++)
    workers.emplace_back([worker] {
      for (int round = 0; round < 200; round++) add(worker, round);
    });
  for (auto &worker : workers) worker.join();  // JOIN
  printf("total %ld\n", total.load());  // JOINED
}

void orphan() {
  std::thread([first = pthread_self()] {
    pthread_join(first, nullptr);
    add(1, 2);
  }).detach();
  pthread_exit(nullptr);
}

void onSignal(int number) {
  sink = number;  // IN_HANDLER
}

void signals() {
  signal(SIGUSR1, onSignal);
  signal(SIGRTMIN + 1, onSignal);
  raise(SIGUSR1);
  raise(SIGRTMIN + 1);
  printf("handled %ld\n", sink - SIGRTMIN);
}

void timer() {
  signal(SIGALRM, onSignal);
  itimerval often = {{0, 500}, {0, 500}};
  setitimer(ITIMER_REAL, &often, nullptr);
  for (int round = 0; round < 500; round++) add(0, round);
  printf("total %ld\n", total.load());
}

void children() {
  int status;
  if (!fork()) _exit(factorial(3));
  wait(&status);
  printf("child %d, shell %d\n", WEXITSTATUS(status), system("exit 3") >> 8);
  factorial(1);
}

void plugin(const std::string &folder) {
  for (int round = 0; round < 2; round++) {
    void *library = dlopen((folder + "libplugin.so").c_str(), RTLD_NOW);
    ((int (*)(int))dlsym(library, "pluginEntry"))(round);
    dlclose(library);
  }
}

void spin() {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, nullptr);
  puts("spinning");
  fflush(stdout);
  while (sink >= 0) {}  // SPIN
}

void input() {
  char line[80];
  puts("waiting");
  fflush(stdout);
  printf("read %s", fgets(line, sizeof line, stdin));
  fflush(stdout);
  pause();
}

int main(int argc, char **argv) {
  std::string mode = argc > 1 ? argv[1] : "", self = argv[0];
  if (mode == "calls") calls();
  if (mode == "exceptions") exceptions();
  if (mode == "jumps") jumps();
  if (mode == "threads") threads();
  if (mode == "orphan") orphan();
  if (mode == "signals") signals();
  if (mode == "timer") timer();
  if (mode == "children") children();
  if (mode == "plugin") plugin(self.substr(0, self.rfind('/') + 1));
  if (mode == "spin") spin();
  if (mode == "input") input();
  if (mode == "exec") std::thread([&] { execl(argv[0], argv[0], "calls", nullptr); }).join();
  if (mode == "crash") ((void (*)())sink)();  // CRASH
  if (mode == "echo")
    for (int i = 2; i < argc; i++) printf("[%s]\n", getenv(argv[i]) ? getenv(argv[i]) : argv[i]);
  return mode == "fail" ? 10 : 0;
}
