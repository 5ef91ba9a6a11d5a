//! Turning loops and variables into constants, since registers cannot be indexed by a variable.

/// Runs `$body` for each `$index` below `$end`, which is at most 8, with no loop left.
///
/// LLVM does not unroll bodies this large by itself.
macro_rules! unroll {
    ($index:ident < 2 => $body:block) => {
        unroll!(@ $index, 2, $body, 0 1)
    };
    ($index:ident < 4 => $body:block) => {
        unroll!(@ $index, 4, $body, 0 1 2 3)
    };
    ($index:ident < $end:expr => $body:block) => {
        unroll!(@ $index, $end, $body, 0 1 2 3 4 5 6 7)
    };
    (@ $index:ident, $end:expr, $body:block, $($value:literal)*) => {
        const { assert!($end <= 8) };
        $(if const { $value < $end } {
            let $index: usize = $value;
            $body
        })*
    };
}

/// Evaluates `$body` with the constant `$name` set to `$height`, which is from 1 and below `$end`.
macro_rules! with_height {
    ($name:ident = $height:expr, below $end:expr => $body:expr) => {
        with_height!(@ $name, $height, $end, $body, 1 2 3 4 5 6)
    };
    (@ $name:ident, $height:expr, $end:expr, $body:expr, $($value:literal)*) => {{
        const { assert!(matches!($end, 1..=7)) };
        match $height {
            // The constant test keeps heights above the tile's from being compiled at all.
            $($value => if const { $value < $end } {
                const $name: usize = $value;
                $body
            },)*
            _ => unreachable!("no tile of this height is compiled"),
        }
    }};
}

pub(crate) use unroll;
pub(crate) use with_height;
