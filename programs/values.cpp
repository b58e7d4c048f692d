// One variable of each kind that host code can have.
#include <complex>
#include <cstdint>
#include <cstdio>
#include <string>

namespace geo {
enum class Kind : uint8_t { Dot, Line = 200 };
struct Point { int x, y; };
struct Named { const char *name; };
struct Shape : Named, Point {
  static const int Corners = 4;
  Kind kind;
  int area() const {
    return x * y;  // IN_AREA
  }
};
template <typename T> struct Box { T item; };
int origin = 7;
}

enum Access { Read = 1, Write = 2, Run = 4 };
struct Packed { int low : 3; unsigned wide : 20; bool flag : 1; union { int whole; char bytes[4]; }; };
struct Root { int root = 1; };
struct Left : virtual Root { int side = 2; };
struct Right : virtual Root { int side = 3; };
struct Diamond : Left, Right {};
struct Node { int value; Node *next; };
struct Mixed { float ratio; int count; double mean; };
struct Big { long items[5]; };
struct Owner { int id; ~Owner() {} };

thread_local int perThread = 11;
static double weights[3] = {0.5, 1.5, 2.5};
int zeros[1000];

Mixed makeMixed() { return {0.25f, 3, 8.5}; }
Big makeBig() { return {{1, 2, 3, 4, 5}}; }
Owner makeOwner() { return {9}; }
float makeFloat() { return 2.75f; }
int twice(int number) { return 2 * number; }
double twice(double number) { return 2 * number; }

int main() {
  geo::Shape shape;
  shape.name = "tri\"angle\n";
  shape.x = 3, shape.y = 4, shape.kind = geo::Kind::Line;
  geo::Shape &alias = shape, *pointer = &shape;
  geo::Box<short> box = {-5};
  Access access = Access(Read | Run);
  Packed packed = {-2, 70000, true, {0x636261}};
  Diamond diamond;
  Node last = {2, nullptr}, first = {1, &last};
  char text[32] = "héllo";
  int grid[2][3] = {{1, 2, 3}, {4, 5, 6}};
  long double precise = 1.25L;
  __int128 huge = (__int128)1 << 100;
  int (*function)(int) = twice;
  int shadowed = 1;
  {
    int shadowed = 2;
    zeros[500] = shadowed;  // READY_ON_HOST
  }
  makeMixed(), makeBig(), makeOwner(), makeFloat(), twice(1.5);
  printf("area %d, packed %d %u, text %s\n", alias.area(), packed.low, packed.wide, text);
  return pointer->x + box.item + access + diamond.root + first.value + grid[0][0] + precise + (huge > 0) +
         function(shadowed) + weights[0] + perThread + geo::origin < 0;
}
