//! C++ names: demangling them, and matching what a user types against them.

use cpp_demangle::DemangleOptions;

/// The qualified name, without parameters or return type. Other text comes back as it is.
pub fn demangle(symbol: &str) -> String {
    // An optimised cubin calls a kernel's private copy of a function `$kernel$function`.
    let symbol = symbol.strip_prefix('$').and_then(|s| s.rsplit('$').next()).unwrap_or(symbol);
    if !symbol.starts_with("_Z") {
        return symbol.to_owned();
    }
    let options = DemangleOptions::new().no_params().no_return_type();
    let parsed = cpp_demangle::Symbol::new(symbol).ok();
    let Some(name) = parsed.and_then(|parsed| parsed.demangle_with_options(&options).ok()) else {
        return symbol.to_owned();
    };
    // nvcc wraps what has internal linkage in a namespace of its own making.
    let name = match name.split_once("::") {
        Some((namespace, rest)) if namespace.starts_with("_INTERNAL_") => rest,
        _ => &name,
    };
    name.replace("(anonymous namespace)::", "")
}

/// With the parameter types, which tell overloads apart.
pub fn signature(symbol: &str) -> Option<String> {
    cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok()
}

/// Splits at each `::` that is not inside brackets.
pub fn components(name: &str) -> Vec<&str> {
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0i32);
    for (at, byte) in name.bytes().enumerate() {
        if at == start && is_operator(&name[start..]) {
            let after_call = name[start..].split_once("()").map(|(_, rest)| rest);
            if !after_call.is_some_and(|rest| rest.starts_with("::")) {
                break;
            }
        }
        match byte {
            b'<' | b'(' | b'{' => depth += 1,
            b'>' | b')' | b'}' => depth -= 1,
            b':' if depth == 0 && at >= start && name[at..].starts_with("::") => {
                parts.push(&name[start..at]);
                start = at + 2;
            }
            _ => {}
        }
    }
    parts.push(&name[start..]);
    parts
}

/// `push_back` for `std::vector<int>::push_back<int>`.
pub fn base(name: &str) -> &str {
    without_arguments(components(name).pop().unwrap_or(name))
}

/// Whether `typed` names `qualified`. It may leave out leading scopes, and the last template
/// arguments or all of them.
pub fn matches(qualified: &str, typed: &str) -> bool {
    let (has, wants) = (components(qualified), components(typed.trim_start_matches("::")));
    let is_anchored = typed.starts_with("::");
    (has.len() == wants.len() || has.len() > wants.len() && !is_anchored)
        && has
            .iter()
            .rev()
            .zip(wants.iter().rev())
            .all(|(has, wants)| without_arguments(has) == *wants || starts_like(has, wants))
}

/// Whether two names are the same but for spacing, and for the spelling of integer types in
/// template arguments: GCC writes `long unsigned int`.
pub fn equivalent(a: &str, b: &str) -> bool {
    fn parts(name: &str) -> impl Iterator<Item = (Vec<&str>, &str)> {
        name.split_inclusive(['<', '>', ',', '*', '&']).map(|part| {
            let (words, mark) =
                part.split_at(part.trim_end_matches(['<', '>', ',', '*', '&']).len());
            let mut words: Vec<_> =
                bare_number(words).unwrap_or(words).split_whitespace().collect();
            if words.iter().any(|word| matches!(*word, "short" | "long" | "unsigned")) {
                words.retain(|word| *word != "int");
            }
            words.sort_unstable();
            (words, mark)
        })
    }
    parts(a.trim()).eq(parts(b.trim()))
}

fn starts_like(component: &str, typed: &str) -> bool {
    let mut shortened =
        component.match_indices(',').map(|(at, _)| format!("{}>", &component[..at]));
    equivalent(component, typed) || shortened.any(|short| equivalent(&short, typed))
}

/// `32` for `32u` and `(unsigned int)32`.
fn bare_number(argument: &str) -> Option<&str> {
    let number = argument.rsplit(')').next()?.trim().trim_end_matches(['u', 'l', 'U', 'L']);
    number.parse::<i128>().is_ok().then_some(number)
}

fn is_operator(name: &str) -> bool {
    let rest = name.strip_prefix("operator").and_then(|rest| rest.chars().next());
    rest.is_some_and(|next| !next.is_alphanumeric() && next != '_')
}

fn without_arguments(component: &str) -> &str {
    match component.find(['<', '[']) {
        Some(at) if at > 0 && !is_operator(component) => &component[..at],
        _ => component,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn demangles_what_nvcc_writes() {
        for (symbol, name) in [
            ("_Z6matmulILi32EEvPfPKfS2_ii", "matmul<32>"),
            ("_ZN5Phase6LiquidE", "Phase::Liquid"),
            ("$_Z6framesPi8Particleb$_Z7descendiib", "descend"),
            ("_ZN38_INTERNAL_57e424eb_9_frames_cu_weights12__float2halfEf", "__float2half"),
            ("i", "i"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }

    #[test]
    fn typed_names_may_be_short() {
        for (qualified, typed, expected) in [
            ("geo::Box<int, a::b>::area", "area", true),
            ("geo::Box<int, a::b>::area", "Box::area", true),
            ("geo::Box<int, a::b>::area", "geo::Box<int,a::b>::area", true),
            ("geo::Box<int>::area", "Box<float>::area", false),
            ("Box<long unsigned int, Box<int> >", "Box<unsigned long,Box<int>>", true),
            ("Box<long int>", "Box<long long>", false),
            ("kernel<(unsigned int)32>", "kernel<32>", true),
            ("kernel<32u, float>", "kernel<32>", true),
            ("kernel<320>", "kernel<32>", false),
            ("std::vector<int, std::allocator<int> >::size", "vector<int>::size", true),
            ("geo::area", "::area", false),
            ("geo::subarea", "area", false),
            ("Box::operator<", "operator<", true),
            ("Box::operator std::string", "string", false),
        ] {
            assert_eq!(matches(qualified, typed), expected, "{qualified} {typed}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn components_lose_nothing(name in "(operator|[a-cé:<>() ]){0,16}") {
            prop_assert_eq!(components(&name).join("::"), name);
        }
    }
}
