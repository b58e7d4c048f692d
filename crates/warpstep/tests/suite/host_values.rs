use crate::script::{check, start};

const AT_READY: &str = "> break values.cpp:@READY_ON_HOST\n> run\n= @READY_ON_HOST";

fn check_at_ready(program: &str, script: &str) {
    let mut session = start(program);
    session.play(AT_READY);
    session.play(script);
}

tests! {
    fn locals_of_every_kind() {
        for program in ["values", "values-static"] {
            check_at_ready(program, r#"
                > info locals
                shadowed = 2
                shape = {<geo::Named> = {name = 0x[..] "tri\"angle\n"}, <geo::Point> = {x = 3, y = 4}, kind = geo::Kind::Line}
                alias = @0x[..]: {<geo::Named> = [..]
                box = {item = -5}
                access = (Read | Run)
                packed = {low = -2, wide = 70000, flag = true, {whole = 6513249, bytes = "abc"}}
                diamond = {<Left> = {<Root> = {root = 1}, [..]side = 2}, <Right> = {<Root> = {root = 1}, [..]side = 3}}
                last = {value = 2, next = 0x0}
                text = "héllo", '\000' <repeats 25 times>
                grid = {{1, 2, 3}, {4, 5, 6}}
                precise = 1.25
                huge = 1267650600228229401496703205376
                function = 0x[..] <twice>
                shadowed = 1
                > print perThread
                $1 = 11
            "#);
        }
    }

    fn expressions() {
        check_at_ready("values", r#"
            > print shadowed * 100 + first.next->value * 10 + grid[1][2]
            $1 = 226
            > print *(geo::Point *)pointer
            $2 = {x = 3, y = 4}
            > print $.y + $2.x + geo::origin + geo::Shape::Corners
            $3 = 18
            > print shape.kind == geo::Kind::Line && (access & Run)
            $4 = true
            > print diamond.root + diamond.Right::side
            $5 = 4
            > print diamond.side
            The name is ambiguous in Diamond: write it as BASE::NAME.
            > print sizeof(geo::Box<short>)
            $6 = 2
            > print weights[1]@2
            $7 = {1.5, 2.5}
            > print &grid[1]
            $8 = (int (*)[3]) 0x[..]
            > print/x packed.whole
            $9 = 0x636261
            > next
            > print zeros
            $10 = {0 <repeats 500 times>, 2, 0 <repeats 499 times>}
            > set print elements 2
            > print grid
            $11 = {{1, 2...}, {4, 5...}}
            > x/6dw grid
            0x[..]: 1 2 3 4
            0x[..]: 5 6
            > x/2i $pc
            => 0x[..] <main+[..]>: [..]
        "#);
    }

    fn types() {
        check_at_ready("values", "
            > ptype Packed
            type = struct Packed {
            int low : 3;
            union {
            char bytes[4];
            };
            }
            > ptype pointer
            type = struct geo::Shape : geo::Named, geo::Point {
            } *
            > ptype Access
            type = enum Access {Read = 1, Write, Run = 4}
            > whatis function
            type = int (*)(int)
            > whatis shape.name
            type = const char *
        ");
    }

    fn assignments_reach_the_program() {
        check_at_ready("values", "
            > set var pointer->x = 10
            > set packed.low = 5
            > print text[0] = 'H'
            $1 = 72 'H'
            > continue
            area 40, packed -3 70000, text Héllo
        ");
    }

    fn members_are_in_scope_in_a_method() {
        check("values", "
            > break Shape::area
            > run
            Breakpoint 1, geo::Shape::area (this=0x[..]) at values.cpp:@IN_AREA
            > print x * y + origin
            $1 = 19
        ");
    }

    fn names_mean_what_they_mean_to_the_compiler() {
        check("scopes", "
            > break scopes.cpp:@IN_TEMPLATE if Size == 16
            > break scopes.cpp:@IN_LAMBDA
            > break Derived::total
            > break scopes.cpp:@IN_MAIN
            > run
            > print Size + sizeof(Item)
            $1 = 18
            > continue
            > print count * 10 + Limit
            $2 = 67
            > continue
            > print count * 10 + Limit
            $3 = 83
            > print this->count
            $4 = 8
            > continue
            > print count * 1000 + Limit + Size
            $5 = 4101
            > print only
            $6 = 5
        ");
        check("scopes", "> break sized<16>\n> run\n= @IN_TEMPLATE");
    }

    fn variable_length_arrays() {
        check("scopes", "
            > break scopes.cpp:@IN_MAIN
            > break scopes.cpp:@IN_MAIN if table[1][2] == 5
            The size of int [] is not known here.
            > run
            > print table
            $1 = {{0, 1, 2}, {3, 4, 5}}
            > print table[1][2] + sizeof table
            $2 = 29
        ");
    }

    fn returned_values() {
        let unknown = "<[..]is returned is not known>";
        for (program, function, on_x86_64, on_aarch64) in [
            ("values", "makeMixed", "{ratio = 0.25, count = 3, mean = 8.5}", None),
            ("values", "makeBig", "{items = {1, 2, 3, 4, 5}}", Some(unknown)),
            ("values", "makeFloat", "2.75", None),
            ("values", "twice(double)", "3", None),
            ("values", "twice(int)", "2", None),
            ("values", "makeOwner", "{id = 9}", Some(unknown)),
            ("cpu", "makeTriple", "{x = 1.5, y = 2.5, z = 3.5}", None),
            ("cpu", "makePair", "{x = 0.5, y = 4}", None),
            ("cpu", "makeLong", "2.25", None),
            ("cpu", "makeVector", unknown, None),
        ] {
            check(program, &format!("
                > break {function}
                > run
                > finish
                x86_64: Value returned is $1 = {on_x86_64}
                aarch64: Value returned is $1 = {}
            ", on_aarch64.unwrap_or(on_x86_64)));
        }
    }

    fn a_librarys_variables() {
        check("--args flow calls", "
            > break library.cpp:@LIBRARY_RETURN
            > run
            > print sharedTotal
            $1 = 42
            > print libraryLocal
            $2 = 6
            > info sharedlibrary
            [..] Yes [..]/liblinked.so
        ");
    }

    fn optimised_variables_and_inlined_frames() {
        check("inlined", "
            > break leaf
            > run
            > backtrace
            #0 leaf (seed=11, scale=1.5) at inlined.cpp:@IN_LEAF
            #1 0x[..] in inner (depth=[..]) at inlined.cpp:@INNER_CALL
            #2 outer (start=[..]) at inlined.cpp:@OUTER_CALL
            #3 main (argc=<optimized out>) at inlined.cpp:@MAIN_CALL
            > set var seed = 20
            > frame 3
            > print argc
            $1 = <optimized out>
            > print argc + 1
            value has been optimized out
            > delete
            > continue
            got 31
        ");
    }
}
