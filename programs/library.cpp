// Built twice: as a library that `flow` links, and as one that it opens.
int sharedTotal = 40;
thread_local int libraryLocal = 5;

int sharedCounter() {
  sharedTotal += 2;  // LIBRARY_FIRST
  libraryLocal += 1;
  return sharedTotal;  // LIBRARY_RETURN
}

extern "C" int pluginEntry(int round) {
  return round + 1;  // PLUGIN
}
