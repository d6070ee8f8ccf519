//! Reads the fields of one line.

/// A position in a line. The slice may run on past the line's newline, which no method steps over;
/// the spare bytes let numbers be read eight digits at a time.
pub(crate) struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
}

const NOT_HEX: u8 = 0xff;
const EACH_BYTE: u64 = u64::MAX / 0xff;
const POWERS_OF_TEN: [u64; 9] =
    [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];

const HEX_VALUES: [u8; 256] = {
    let (mut table, mut value) = ([NOT_HEX; 256], 0);
    while value < 16 {
        table[b"0123456789abcdef"[value] as usize] = value as u8;
        value += 1;
    }
    table
};

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    #[inline(always)]
    pub(crate) fn position(&self) -> usize {
        self.at
    }

    #[inline(always)]
    pub(crate) fn rewind(&mut self, position: usize) {
        self.at = position;
    }

    /// The next byte; a newline stands for the end of the slice too.
    #[inline(always)]
    pub(crate) fn peek(&self) -> u8 {
        self.bytes.get(self.at).copied().unwrap_or(b'\n')
    }

    #[inline(always)]
    fn ahead<const N: usize>(&self) -> Option<&'a [u8; N]> {
        self.bytes.get(self.at..)?.first_chunk()
    }

    #[inline(always)]
    pub(crate) fn expect<const N: usize>(&mut self, literal: &[u8; N]) -> Option<()> {
        (self.ahead()? == literal).then(|| self.at += N)
    }

    /// One printable character.
    #[inline(always)]
    pub(crate) fn letter(&mut self) -> Option<u8> {
        let letter = self.peek();
        letter.is_ascii_graphic().then(|| self.at += 1).map(|()| letter)
    }

    /// `%llx`.
    #[inline(always)]
    pub(crate) fn hex(&mut self) -> Option<u64> {
        self.more_hex(self.at, 0)
    }

    /// `%llx` that usually has eight digits or more, as a page number does.
    #[inline(always)]
    pub(crate) fn long_hex(&mut self) -> Option<u64> {
        let start = self.at;
        let value = self.ahead().and_then(eight_hex_digits).inspect(|_| self.at += 8);
        self.more_hex(start, value.unwrap_or(0))
    }

    #[inline(always)]
    fn more_hex(&mut self, start: usize, mut value: u64) -> Option<u64> {
        while let Some(&byte) = self.bytes.get(self.at)
            && let digit @ 0..16 = HEX_VALUES[usize::from(byte)]
        {
            value = value << 4 | u64::from(digit);
            self.at += 1;
        }
        (1..=16).contains(&(self.at - start)).then_some(value)
    }

    /// `%x`.
    #[inline(always)]
    pub(crate) fn hex32(&mut self) -> Option<u32> {
        self.hex()?.try_into().ok()
    }

    /// `%lld`, not negative.
    #[inline(always)]
    pub(crate) fn decimal(&mut self) -> Option<u64> {
        self.more_decimal(self.at, 0)
    }

    /// `%lld` that usually has several digits, as a time or a pid does.
    #[inline(always)]
    pub(crate) fn long_decimal(&mut self) -> Option<u64> {
        let start = self.at;
        let Some(&digits) = self.ahead() else { return self.decimal() };
        let digits = u128::from_le_bytes(digits);
        let (count, value) = leading_decimal(digits as u64);
        if count < 8 {
            self.at += count;
            return (count > 0).then_some(value);
        }
        let (count, more) = leading_decimal((digits >> 64) as u64);
        self.at += 8 + count;
        let value = value * POWERS_OF_TEN[count] + more;
        if count < 8 { Some(value) } else { self.more_decimal(start, value) }
    }

    #[inline(always)]
    fn more_decimal(&mut self, start: usize, mut value: u64) -> Option<u64> {
        while let Some(&digit @ b'0'..=b'9') = self.bytes.get(self.at) {
            value = value.wrapping_mul(10).wrapping_add((digit - b'0').into());
            self.at += 1;
        }
        // Nineteen digits cannot overflow.
        (1..=19).contains(&(self.at - start)).then_some(value)
    }

    /// `%d`.
    #[inline(always)]
    pub(crate) fn signed(&mut self) -> Option<i32> {
        if let Some(&[digit @ b'0'..=b'9', (..b'0')]) = self.ahead() {
            self.at += 1;
            return Some((digit - b'0').into());
        }
        let negative = self.expect(b"-").is_some();
        let magnitude = i64::try_from(self.decimal()?).ok()?;
        (if negative { -magnitude } else { magnitude }).try_into().ok()
    }
}

/// The top bit of each byte of `word` that is in `low..=high`. Every byte must be ASCII.
#[inline(always)]
fn bytes_within(word: u64, low: u8, high: u8) -> u64 {
    let at_least = |bound: u8| word.wrapping_add(EACH_BYTE * u64::from(0x80 - bound));
    at_least(low) & !at_least(high + 1)
}

/// How many digits `word` starts with, the first in its lowest byte, and their value.
#[inline(always)]
fn leading_decimal(word: u64) -> (usize, u64) {
    let values = word ^ (EACH_BYTE * 0x30);
    // A carry can spoil only the bytes after the first that is no digit.
    let others = (values.wrapping_add(EACH_BYTE * 0x76) | values) & (EACH_BYTE * 0x80);
    let count = others.trailing_zeros() / 8;
    let digits = values.unbounded_shl(64 - 8 * count);
    // Each multiplication joins neighbours: into pairs, then fours, then all eight.
    let pairs = digits.wrapping_mul(10 << 8 | 1) >> 8 & 0x00ff_00ff_00ff_00ff;
    let fours = pairs.wrapping_mul(100 << 16 | 1) >> 16 & 0x0000_ffff_0000_ffff;
    (count as usize, fours.wrapping_mul(10_000 << 32 | 1) >> 32)
}

#[inline(always)]
fn eight_hex_digits(bytes: &[u8; 8]) -> Option<u64> {
    let word = u64::from_be_bytes(*bytes);
    let marks = bytes_within(word, b'0', b'9') | bytes_within(word, b'a', b'f');
    // Bit 6 tells a letter, whose low four bits are 9 less than its value.
    let digits = (word & (EACH_BYTE * 0x0f)) + (word >> 6 & EACH_BYTE) * 9;
    let pairs = (digits >> 4 | digits) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs >> 8 | pairs) & 0x0000_ffff_0000_ffff;
    let are_all_hex = marks & !word & (EACH_BYTE * 0x80) == EACH_BYTE * 0x80;
    are_all_hex.then_some((fours >> 16 | fours) & 0xffff_ffff)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eight_digits_at_once_agree_with_the_standard_library_for_every_byte_in_every_place() {
        for place in 0..8 {
            for byte in 0..=u8::MAX {
                let mut digits = *b"90817263";
                digits[place] = byte;
                let as_hex = b"0123456789abcdef"
                    .contains(&byte)
                    .then(|| u64::from_str_radix(str::from_utf8(&digits).unwrap(), 16).unwrap());
                let count = if byte.is_ascii_digit() { 8 } else { place };
                let value = str::from_utf8(&digits[..count]).unwrap().parse().unwrap_or(0);
                assert_eq!(leading_decimal(u64::from_le_bytes(digits)), (count, value));
                assert_eq!(eight_hex_digits(&digits), as_hex);
            }
        }
    }
}
