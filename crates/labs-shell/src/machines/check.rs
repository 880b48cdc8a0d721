//! Whether a command's outcome is what its task expects.

use regex::{Regex, RegexBuilder};
use roadstead_api::hobbyfarm::Task;

use super::{LONGEST_OUTPUT, MachineError, Outcome};

/// The result of a task's check.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// The command's output, without its last line ends.
    pub output: String,
    /// Its exit code.
    pub code: i64,
    /// Whether the task is done.
    pub success: bool,
}

pub(super) enum Expectation<'a> {
    Code(i64),
    Text(&'a str),
    CodeAndText(i64, &'a str),
    Pattern(Regex),
}

impl<'a> Expectation<'a> {
    pub fn of(task: &'a Task) -> Result<Self, MachineError> {
        let (code, text) = (task.expected_return_code, task.expected_output_value.as_str());
        match task.return_type.as_str() {
            "Return_Code" => Ok(Self::Code(code)),
            "Return_Text" => Ok(Self::Text(text)),
            "Return_Code_And_Text" => Ok(Self::CodeAndText(code, text)),
            "Match_Regex" if text.len() > Task::LONGEST_PATTERN => {
                Err(format!("the task's regular expression is longer than {} bytes", Task::LONGEST_PATTERN))
            }
            "Match_Regex" => (RegexBuilder::new(text).size_limit(Task::LARGEST_REGEX).build().map(Self::Pattern))
                .map_err(|error| format!("the task's regular expression cannot be used: {error}")),
            other => Err(format!(
                "`{other}` is no return type: use `Return_Code`, `Return_Text`, `Return_Code_And_Text` or `Match_Regex`"
            )),
        }
        .map_err(MachineError::BadTask)
    }

    pub fn judge(&self, outcome: Outcome) -> Result<Verdict, MachineError> {
        let output = outcome.output.trim_end_matches(['\r', '\n']);
        let success = match self {
            Self::Code(code) => outcome.code == *code,
            _ if outcome.is_truncated => {
                let limit = LONGEST_OUTPUT >> 10;
                return Err(MachineError::BadTask(format!("the command wrote over {limit} KiB, too much to compare")));
            }
            Self::Text(text) => output == *text,
            Self::CodeAndText(code, text) => outcome.code == *code && output == *text,
            Self::Pattern(pattern) => pattern.is_match(output),
        };
        Ok(Verdict { output: output.to_owned(), code: outcome.code, success })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(return_type: &str, text: &str, outcome: Outcome) -> Result<bool, String> {
        let task = Task { return_type: return_type.into(), expected_output_value: text.into(), ..Task::default() };
        let verdict = Expectation::of(&task).and_then(|expectation| expectation.judge(outcome));
        verdict.map(|verdict| verdict.success).map_err(|error| error.to_string())
    }

    #[test]
    fn each_type_compares_its_own_part() {
        let table = [
            ("Return_Code", "other", "yes", 0, true),
            ("Return_Code", "yes", "yes", 1, false),
            ("Return_Text", "yes", "yes\r\n\n", 1, true),
            ("Return_Text", "yes", "yes \n", 0, false),
            ("Return_Code_And_Text", "yes", "yes\n", 0, true),
            ("Return_Code_And_Text", "yes", "yes\n", 1, false),
            ("Match_Regex", r"\d+$", "port 80\n", 1, true),
            ("Match_Regex", "^80", "port 80\n", 0, false),
            ("Match_Regex", "error", "regex:error", 0, true),
        ];
        for (return_type, text, output, code, expected) in table {
            let outcome = Outcome { output: output.into(), is_truncated: false, code };
            assert_eq!(judge(return_type, text, outcome), Ok(expected), "{return_type} on {output:?}");
        }
    }

    #[test]
    fn what_cannot_be_judged_says_why() {
        let long = || Outcome { output: "a".into(), is_truncated: true, code: 0 };
        assert_eq!(judge("Return_Code", "", long()), Ok(true));
        let table = [
            ("Return_Text", "a", "64 KiB"),
            ("Match_Regex", "(", "unclosed group"),
            ("Match_Regex", "(a{1000}){1000}", "size limit"),
            ("Match_Regex", &"a".repeat(5000), "longer than"),
            ("Exit", "", "`Exit` is no return type"),
        ];
        for (return_type, text, said) in table {
            assert!(judge(return_type, text, long()).unwrap_err().contains(said), "{said}");
        }
    }
}
