// Names that mean different things in different scopes, and arrays whose size is not fixed.
int count = 1, Size = 1;
enum { Limit = 100 };
namespace inner { int count = 4, only = 5; }

template <unsigned Size, typename Item> int sized(Item item) {
  return Size + item;  // IN_TEMPLATE
}

int enclosing() {
  static int count = 6;
  enum { Limit = 7 };
  return [] {
    return count + Limit;  // IN_LAMBDA
  }();
}

struct Base { static int count; enum { Limit = 3 }; };
int Base::count = 8;
struct Derived : Base {
  int total() { return count + Limit; }
};

int main(int argc, char **) {
  using inner::count;
  using namespace inner;
  int table[argc + 1][argc + 2];
  for (int at = 0; at < 6; at++) table[at / 3][at % 3] = at;
  int sum = sized<8>('a') + sized<16>(short(2));
  sum += enclosing();
  sum += Derived().total();
  return sum + count + only + Limit + table[0][0] < 0;  // IN_MAIN
}
