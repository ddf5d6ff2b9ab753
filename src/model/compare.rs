//! Compares the short names and keys that every reading brings.

/// The same as `==`, which calls the C library. For a few bytes, that call costs more than the comparison.
#[inline(always)]
pub fn same(a: &[u8], b: &[u8]) -> bool {
    if a.len() != b.len() {
        return false;
    }
    match a.len() {
        8..=16 => same_ends::<8>(a, b),
        4..8 => same_ends::<4>(a, b),
        2..4 => same_ends::<2>(a, b),
        0..2 => a.first() == b.first(),
        _ => a == b,
    }
}

/// Compares the first and the last `N` bytes, which cover a slice of `N` to `2 * N` bytes.
#[inline(always)]
fn same_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
    a.first_chunk::<N>() == b.first_chunk() && a.last_chunk::<N>() == b.last_chunk()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_difference_is_found_at_every_place_of_every_length() {
        for length in 0..40 {
            let bytes = Vec::from_iter(0..length);
            assert!(super::same(&bytes, &bytes.clone()) && !super::same(&bytes, &[&bytes[..], &[0]].concat()));
            for at in 0..bytes.len() {
                let mut other = bytes.clone();
                other[at] ^= 0x80;
                assert!(!super::same(&bytes, &other), "{length} {at}");
            }
        }
    }
}
