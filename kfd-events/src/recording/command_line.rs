//! Takes the values out of a command line, since any of them can be a password or a key.

use crate::event::text::Text;

/// How an interpreter is told what to run.
#[derive(Clone, Copy)]
enum Interpreter {
    /// The script is its first operand.
    Direct {
        /// The letters of the options after which no operand is a script, as `-c` gives the code itself.
        inline: &'static [u8],
        /// The letters of the options whose value is the next word.
        valued: &'static [u8],
    },
    /// It has too many options to know, so its script is the first word that is named like one.
    PythonLauncher,
}

const PYTHON: Interpreter = Interpreter::Direct { inline: b"c", valued: b"WX" };

impl Interpreter {
    fn named(program: &[u8]) -> Option<Self> {
        let name = str::from_utf8(program.rsplit(|&byte| byte == b'/').next()?).ok()?;
        let versioned = name.strip_prefix("python").or(name.strip_prefix("pypy"));
        match name {
            _ if versioned.is_some_and(|rest| !rest.starts_with(char::is_alphabetic)) => {
                Some(PYTHON)
            }
            "sh" | "bash" | "dash" | "ksh" | "zsh" => {
                Some(Self::Direct { inline: b"cs", valued: b"oO" })
            }
            "julia" | "node" | "perl" | "ruby" | "Rscript" => {
                Some(Self::Direct { inline: b"eEp", valued: b"CIJLrt" })
            }
            "torchrun" | "deepspeed" | "accelerate" => Some(Self::PythonLauncher),
            _ => None,
        }
    }

    /// The place of the script or module among `arguments`, and its name.
    fn script<'a>(self, arguments: &[&'a [u8]]) -> Option<(usize, &'a [u8])> {
        let mut is_value = false;
        for (place, &word) in arguments.iter().enumerate() {
            match (self, word) {
                (_, b"-m" | b"--module") => {
                    return Some((place + 1, *arguments.get(place + 1)?));
                }
                (_, b"-" | b"--no-python" | b"--no_python") => return None,
                // Nothing says whether a long option takes the next word as its value.
                (_, [b'-', b'-', name @ ..]) => {
                    is_value = !name.is_empty() && !name.contains(&b'=')
                }
                (Self::Direct { inline, valued }, [b'-', letters @ ..]) => {
                    let is_special = |letter: &u8| [inline, valued, b"m"].concat().contains(letter);
                    is_value = match letters.iter().position(is_special).map(|at| &letters[at..]) {
                        Some([b'm']) => return Some((place + 1, *arguments.get(place + 1)?)),
                        Some([b'm', module @ ..]) => return Some((place, module)),
                        Some([letter, ..]) if inline.contains(letter) => return None,
                        Some(rest) => rest.len() == 1,
                        None => false,
                    };
                }
                (_, [b'-', ..]) => {}
                _ if is_named_like_a_script(word) => return Some((place, word)),
                (Self::PythonLauncher, _) => {}
                // After a long option, this word may have been the script, so no later one can be trusted.
                _ if is_value && arguments[place - 1].starts_with(b"--") => return None,
                _ if std::mem::take(&mut is_value) => {}
                _ => return Some((place, word)),
            }
        }
        None
    }
}

fn is_named_like_a_script(word: &[u8]) -> bool {
    [".py", ".sh", ".jl"].iter().any(|ending| word.ends_with(ending.as_bytes()))
}

/// The start of a word, up to the first byte that could bring in a value. People quote a whole
/// command by mistake, or put `KEY=value` where only a shell would take it.
fn up_to_a_value(word: &[u8]) -> &[u8] {
    let is_end = |byte: &u8| byte.is_ascii_whitespace() || b"=:".contains(byte);
    word.split(is_end).next().unwrap_or_default()
}

/// `None` if the word is no option, as a negative number is not.
fn option_name(word: &[u8]) -> Option<&[u8]> {
    match word {
        [b'-', b'-', first, rest @ ..] if first.is_ascii_alphabetic() => {
            let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || b"-_.".contains(byte);
            Some(&word[..3 + rest.iter().take_while(is_part).count()])
        }
        [b'-', letter, ..] if letter.is_ascii_alphabetic() => Some(&word[..2]),
        _ => None,
    }
}

/// The place of the script or module among a program's arguments, and as much of its name as may be kept.
fn script<'a>(program: &[u8], arguments: &[&'a [u8]]) -> Option<(usize, &'a [u8])> {
    let (place, name) = Interpreter::named(program)?.script(arguments)?;
    let has_option = name.windows(2).any(|pair| pair == b" -") || name.contains(&b'=');
    let is_whole = is_named_like_a_script(name) && !has_option;
    (!name.starts_with(b"-")).then(|| (place, if is_whole { name } else { up_to_a_value(name) }))
}

pub(crate) fn is_interpreter(program: &[u8]) -> bool {
    Interpreter::named(program).is_some()
}

/// The script or module that a command line runs, without its folder.
pub(crate) fn script_of(words: &[Vec<u8>]) -> Option<Text> {
    let (program, arguments) = words.split_first()?;
    let (_, path) = script(program, &Vec::from_iter(arguments.iter().map(Vec::as_slice)))?;
    path.rsplit(|&byte| byte == b'/').find(|part| !part.is_empty()).map(Text::new)
}

/// The program, its script or module, and the names of its options, in their order.
pub(crate) fn without_values(words: &[Text]) -> Vec<Text> {
    let words = Vec::from_iter(words.iter().map(Text::as_bytes));
    let Some((program, arguments)) = words.split_first() else { return Vec::new() };
    let script = script(program, arguments);
    let mut kept = vec![Text::new(up_to_a_value(program))];
    for (place, word) in arguments.iter().enumerate() {
        kept.extend(option_name(word).map(Text::new));
        kept.extend(script.filter(|script| script.0 == place).map(|script| Text::new(script.1)));
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A comma separates the words.
    fn kept(line: &str) -> String {
        let once = without_values(&Vec::from_iter(line.split(',').map(Text::new)));
        assert_eq!(without_values(&once), once, "a recording is read as it was written");
        Vec::from_iter(once.iter().map(Text::to_string)).join(" ")
    }

    #[test]
    fn only_the_program_its_script_and_the_names_of_options_stay() {
        for (line, expected) in [
            ("vllm,serve,org/model,--api-key,KEY", "vllm --api-key"),
            ("job,--token=KEY,-pKEY,-k,KEY,--seed,-123", "job --token -p -k --seed"),
            ("job,--api-key KEY,--url:KEY,-----BEGIN KEY", "job --api-key --url"),
            ("job,KEY.py,--,KEY,-", "job"),
            ("env,TOKEN=KEY,python3,train.py", "env"),
            ("TOKEN=KEY,python3", "TOKEN"),
            ("vllm serve --api-key KEY", "vllm"),
            ("/env/bin/python3.11,/env/bin/vllm,serve,KEY", "/env/bin/python3.11 /env/bin/vllm"),
            ("python3,-u,-X,KEY,train.py,KEY.py,-m,KEY", "python3 -u -X train.py -m"),
            ("python,-m,vllm.server,--api-key,KEY", "python -m vllm.server --api-key"),
            ("python,-mhttp.server,KEY", "python -m http.server"),
            ("python,-c,KEY,KEY.py", "python -c"),
            ("python,my job.py", "python my job.py"),
            ("python,job.py --key KEY --config a.py", "python job.py"),
            ("python,-ucKEY,KEY", "python -u"),
            ("python,-,KEY", "python"),
            ("sh,-ec,job KEY,KEY,--api-key,KEY", "sh -e --api-key"),
            ("bash,-s,KEY", "bash -s"),
            ("bash,-o,KEY,./job.sh,KEY", "bash -o ./job.sh"),
            ("bash,--norc,job,KEY", "bash --norc"),
            ("node,--eval,KEY", "node --eval"),
            ("torchrun,--rdzv-id,KEY,train.py,KEY.py", "torchrun --rdzv-id train.py"),
            ("torchrun,--no-python,job,KEY.py", "torchrun --no-python"),
        ] {
            assert_eq!(kept(line), expected);
        }
    }
}
