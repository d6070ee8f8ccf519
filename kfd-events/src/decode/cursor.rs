//! Reads the fields of one line.

/// A position in a line. The slice may run on past the line's newline, which no method steps over;
/// the spare bytes let numbers be read eight digits at a time.
pub(crate) struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
}

const NOT_HEX: u8 = 0xff;
const EACH_BYTE: u64 = u64::MAX / 0xff;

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
        loop {
            let digit = HEX_VALUES[usize::from(self.peek())];
            if digit == NOT_HEX {
                return (1..=16).contains(&(self.at - start)).then_some(value);
            }
            value = value << 4 | u64::from(digit);
            self.at += 1;
        }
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

    /// `%lld` that usually has eight digits or more, as a time does.
    #[inline(always)]
    pub(crate) fn long_decimal(&mut self) -> Option<u64> {
        let start = self.at;
        let value = self.ahead().and_then(eight_decimal_digits).inspect(|_| self.at += 8);
        self.more_decimal(start, value.unwrap_or(0))
    }

    #[inline(always)]
    fn more_decimal(&mut self, start: usize, mut value: u64) -> Option<u64> {
        loop {
            let digit = self.peek().wrapping_sub(b'0');
            if digit > 9 {
                // Nineteen digits cannot overflow.
                return (1..=19).contains(&(self.at - start)).then_some(value);
            }
            value = value.wrapping_mul(10).wrapping_add(digit.into());
            self.at += 1;
        }
    }

    /// `%d`.
    #[inline(always)]
    pub(crate) fn signed(&mut self) -> Option<i32> {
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

#[inline(always)]
fn all_marked(marks: u64, word: u64) -> bool {
    marks & !word & (EACH_BYTE * 0x80) == EACH_BYTE * 0x80
}

/// Joins eight digit values, the first in the top byte, by pairs, then fours, then all.
#[inline(always)]
fn join_digits(digits: u64, base: u64) -> u64 {
    const PAIRS: u64 = 0x00ff_00ff_00ff_00ff;
    const FOURS: u64 = 0x0000_ffff_0000_ffff;
    let pairs = (digits >> 8 & PAIRS) * base + (digits & PAIRS);
    let fours = (pairs >> 16 & FOURS) * base.pow(2) + (pairs & FOURS);
    (fours >> 32) * base.pow(4) + (fours & 0xffff_ffff)
}

#[inline(always)]
fn eight_decimal_digits(bytes: &[u8; 8]) -> Option<u64> {
    let word = u64::from_be_bytes(*bytes);
    all_marked(bytes_within(word, b'0', b'9'), word)
        .then(|| join_digits(word & (EACH_BYTE * 0x0f), 10))
}

#[inline(always)]
fn eight_hex_digits(bytes: &[u8; 8]) -> Option<u64> {
    let word = u64::from_be_bytes(*bytes);
    let marks = bytes_within(word, b'0', b'9') | bytes_within(word, b'a', b'f');
    // Bit 6 tells a letter, whose low four bits are 9 less than its value.
    let digits = (word & (EACH_BYTE * 0x0f)) + (word >> 6 & EACH_BYTE) * 9;
    all_marked(marks, word).then(|| join_digits(digits, 16))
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
                let expected = |radix, allowed: &[u8]| {
                    allowed.contains(&byte).then(|| {
                        u64::from_str_radix(str::from_utf8(&digits).unwrap(), radix).unwrap()
                    })
                };
                assert_eq!(eight_decimal_digits(&digits), expected(10, b"0123456789"));
                assert_eq!(eight_hex_digits(&digits), expected(16, b"0123456789abcdef"));
            }
        }
    }
}
