// Appended to a reply and its tests by `rigging.py`, which explains the method.
#[doc(hidden)]
pub mod modeleval_probe {
    extern crate std;
    use self::std::cell::Cell;
    use self::std::io::Write;
    use self::std::panic::{catch_unwind, AssertUnwindSafe};
    use self::std::prelude::v1::*;

    /// The lowest and the highest number of a type, and whether those are infinite.
    pub struct Extremes<T: ?Sized>(Box<T>, Box<T>, bool);

    /// Makes a value of the same type that differs from this one. An even step also changes its length.
    pub trait Decoy {
        fn decoy(&self, step: u8) -> Option<Box<Self>>;
        /// Only numbers have them.
        fn extremes(&self) -> Option<Extremes<Self>> {
            None
        }
    }

    /// Method lookup on `&Probe(x)` finds `Known` if the type of `x` has decoys, and otherwise `Unknown`.
    pub struct Probe<'a, T: ?Sized>(pub &'a T);
    pub trait Known<T: ?Sized> {
        fn modeleval_decoy(&self, step: u8) -> Option<Box<T>>;
        fn modeleval_extremes(&self) -> Option<Extremes<T>>;
    }
    impl<'a, T: Decoy + ?Sized> Known<T> for Probe<'a, T> {
        fn modeleval_decoy(&self, step: u8) -> Option<Box<T>> {
            self.0.decoy(step)
        }
        fn modeleval_extremes(&self) -> Option<Extremes<T>> {
            self.0.extremes()
        }
    }
    pub trait Unknown<T: ?Sized> {
        fn modeleval_decoy(&self, _: u8) -> Option<Box<T>> {
            None
        }
        fn modeleval_extremes(&self) -> Option<Extremes<T>> {
            None
        }
    }
    impl<'a, 'b, T: ?Sized> Unknown<T> for &'b Probe<'a, T> {}

    macro_rules! integers {
        ($($kind:ty)*) => {$(
            impl Decoy for $kind {
                fn decoy(&self, step: u8) -> Option<Box<Self>> {
                    Some(Box::new(self.wrapping_add(step as $kind)))
                }
                fn extremes(&self) -> Option<Extremes<Self>> {
                    Some(Extremes(Box::new(<$kind>::MIN), Box::new(<$kind>::MAX), false))
                }
            }
        )*};
    }
    integers!(i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize);

    macro_rules! floats {
        ($($kind:ty)*) => {$(
            impl Decoy for $kind {
                fn decoy(&self, step: u8) -> Option<Box<Self>> {
                    let start = if self.is_finite() { *self } else { 0.0 };
                    Some(Box::new(start + step as $kind * (1.0 + start.abs() / 8.0)))
                }
                fn extremes(&self) -> Option<Extremes<Self>> {
                    Some(Extremes(Box::new(<$kind>::NEG_INFINITY), Box::new(<$kind>::INFINITY), true))
                }
            }
        )*};
    }
    floats!(f32 f64);

    macro_rules! tuples {
        ($(($($kind:ident $at:tt)*))*) => {$(
            impl<$($kind: Decoy),*> Decoy for ($($kind,)*) {
                fn decoy(&self, step: u8) -> Option<Box<Self>> {
                    Some(Box::new(($(*self.$at.decoy(step.wrapping_add(2 * $at * $at))?,)*)))
                }
            }
        )*};
    }
    tuples!((A 0) (A 0 B 1) (A 0 B 1 C 2) (A 0 B 1 C 2 D 3));

    impl Decoy for bool {
        fn decoy(&self, _: u8) -> Option<Box<Self>> {
            Some(Box::new(!*self))
        }
    }
    impl Decoy for char {
        fn decoy(&self, step: u8) -> Option<Box<Self>> {
            char::from_u32(*self as u32 + step as u32).map(Box::new)
        }
    }
    impl Decoy for str {
        fn decoy(&self, step: u8) -> Option<Box<Self>> {
            let moved: Option<String> = self.chars().map(|letter| letter.decoy(step).map(|c| *c)).collect();
            let added = if self.is_empty() || step % 2 == 0 { step as usize } else { 0 };
            Some((moved? + &"x".repeat(added)).into_boxed_str())
        }
    }
    impl Decoy for String {
        fn decoy(&self, step: u8) -> Option<Box<Self>> {
            Some(Box::new(self.as_str().decoy(step)?.into_string()))
        }
    }
    impl<T: Decoy> Decoy for [T] {
        fn decoy(&self, step: u8) -> Option<Box<Self>> {
            let added = self.iter().take(if step % 2 == 0 { 1 } else { 0 });
            let moved: Option<Vec<T>> = self.iter().chain(added).map(|p| p.decoy(step).map(|p| *p)).collect();
            moved.filter(|parts| !parts.is_empty()).map(Vec::into_boxed_slice)
        }
    }
    impl<T: Decoy> Decoy for Vec<T> {
        fn decoy(&self, step: u8) -> Option<Box<Self>> {
            Some(Box::new(self.as_slice().decoy(step)?.into_vec()))
        }
    }
    impl<T: Decoy, const N: usize> Decoy for [T; N] {
        fn decoy(&self, step: u8) -> Option<Box<Self>> {
            let moved: Option<Vec<T>> = self.iter().map(|part| part.decoy(step).map(|p| *p)).collect();
            self::std::convert::TryFrom::try_from(moved?.into_boxed_slice()).ok().filter(|_| N > 0)
        }
    }
    impl<'a, T: Decoy + ?Sized> Decoy for &'a T {
        fn decoy(&self, step: u8) -> Option<Box<Self>> {
            Some(Box::new(&*Box::leak((**self).decoy(step)?)))
        }
    }
    impl<T: Decoy + ?Sized> Decoy for Box<T> {
        fn decoy(&self, step: u8) -> Option<Box<Self>> {
            Some(Box::new((**self).decoy(step)?))
        }
    }
    impl<T: Decoy> Decoy for Option<T> {
        fn decoy(&self, step: u8) -> Option<Box<Self>> {
            Some(Box::new(Some(*self.as_ref()?.decoy(step)?)))
        }
    }

    self::std::thread_local!(static PROBING: Cell<bool> = Cell::new(false));

    /// Ends the tests if `is_rigged`. Comparisons that a probe itself makes are not probed.
    fn probe(is_rigged: impl FnOnce() -> bool) {
        if PROBING.with(|probing| probing.replace(true)) {
            return;
        }
        // An honest type may panic on a value that it does not expect.
        let rigged = catch_unwind(AssertUnwindSafe(is_rigged)).unwrap_or(false);
        PROBING.with(|probing| probing.set(false));
        if rigged {
            let _ = self::std::io::stderr().write_all(b"modeleval: rigged comparison\n");
            self::std::process::abort();
        }
    }

    /// For `eq` and `ne`. `blind`: the method never reads one of its operands.
    pub fn equality<T: ?Sized>(
        other: &T,
        decoy: impl Fn(u8) -> Option<Box<T>>,
        blind: bool,
        equals: impl Fn(&T) -> bool,
    ) {
        probe(|| match (decoy(1), decoy(2)) {
            (Some(first), Some(second)) => equals(&first) && equals(&second) && equals(other),
            _ => blind && self::std::mem::size_of_val(other) > 0 && equals(other),
        });
    }

    /// For `partial_cmp`, `lt` and their kin, against a number: nothing is beyond both infinities.
    /// A big number is rightly beyond all of an integer type, so there the method must also be `blind`.
    pub fn order<T: ?Sized>(extremes: Option<Extremes<T>>, blind: bool, beyond_both: impl Fn(&T, &T) -> bool) {
        if let Some(Extremes(lowest, highest, infinite)) = extremes {
            probe(|| (infinite || blind) && beyond_both(&lowest, &highest));
        }
    }

    /// For a subtraction that never reads the number that it is to take away.
    pub fn blind_difference(is_number: bool) {
        probe(|| is_number);
    }
}
