//! Reads the Standard Workload Format: header lines that start with `;`, and 18 numbers a job, with -1 for unknown.

use std::fmt;
use std::time::Duration;

/// What each field holds.
const FIELDS: [&str; 18] = [
    "job number",
    "submit time",
    "wait time",
    "run time",
    "processors given",
    "CPU time",
    "memory used",
    "processors asked",
    "time asked",
    "memory asked",
    "status",
    "user",
    "group",
    "program",
    "queue",
    "partition",
    "preceding job",
    "think time",
];

/// About 300 years, in seconds. It leaves room for logs that count from 1970, and none for an overflow.
const LONGEST: f64 = 1e10;

/// How much of a bad value an error quotes.
const QUOTED: usize = 24;

/// A log of jobs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trace {
    /// The size of the machine: the header's `MaxProcs`, else its `MaxNodes`.
    pub processors: Option<u32>,
    /// The header's `UnixStartTime`: the second from which submit times count.
    pub start: Option<i64>,
    /// The header's `TimeZoneString`.
    pub time_zone: Option<String>,
    /// The header's `TimeZone`: seconds east of Greenwich.
    pub utc_offset: Option<i32>,
    /// The jobs that can be replayed, in order of submission.
    pub jobs: Vec<TraceJob>,
    /// The lines that cannot.
    pub dropped: Dropped,
    /// How many jobs ran for longer than they asked, and were cut to that.
    pub cut: usize,
}

/// One job of a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceJob {
    /// The line that it is on, from 1.
    pub line: usize,
    /// When it was submitted, from the start of the log.
    pub submitted: Duration,
    /// The processors that it asked for, or else those that it was given.
    pub processors: u32,
    /// The time that it asked for, if it did.
    pub time_limit: Option<Duration>,
    /// The time that it took, which is at most its limit.
    pub run_time: Duration,
    /// Whose it is.
    pub owner: Owner,
}

impl TraceJob {
    /// Ends it at `limit`. Returns whether it would have run on.
    pub(crate) fn cut_to(&mut self, limit: Option<Duration>) -> bool {
        limit.filter(|limit| *limit < self.run_time).inspect(|limit| self.run_time = *limit).is_some()
    }
}

/// The numbers by which a log says whose a job is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Owner {
    /// Its user.
    pub user: Option<u32>,
    /// Its user's group.
    pub group: Option<u32>,
    /// The queue that it was submitted to.
    pub queue: Option<u32>,
}

/// How many lines were left out, each under the first cause that applies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dropped {
    /// It records one part of an interrupted job, which another line records whole.
    pub partial: usize,
    /// It has no submit time.
    pub no_submit_time: usize,
    /// It has no run time.
    pub no_run_time: usize,
    /// It has no processors.
    pub no_processors: usize,
}

impl Dropped {
    /// How many in all.
    pub fn total(&self) -> usize {
        self.by_cause().iter().map(|(count, _)| count).sum()
    }

    fn by_cause(&self) -> [(usize, &'static str); 4] {
        [
            (self.partial, "for part of a job"),
            (self.no_submit_time, "with no submit time"),
            (self.no_run_time, "with no run time"),
            (self.no_processors, "with no processors"),
        ]
    }
}

/// Writes `8 with no run time, 1 with no processors`.
impl fmt::Display for Dropped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let causes = self.by_cause().into_iter().filter(|(count, _)| *count > 0);
        f.write_str(&causes.map(|(count, cause)| format!("{count} {cause}")).collect::<Vec<_>>().join(", "))
    }
}

/// A line that does not follow the format.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct TraceError {
    /// Its number, from 1.
    pub line: usize,
    /// What is wrong with it.
    pub problem: String,
}

impl Trace {
    /// Reads a log. Its lines may be in any order, and end in any way.
    pub fn parse(text: &str) -> Result<Self, TraceError> {
        let (mut trace, mut nodes) = (Self::default(), None);
        let lines = text.lines().flat_map(|line| line.split('\r'));
        for (line, text) in (1..).zip(lines) {
            let text = text.trim_matches(|character: char| character.is_whitespace() || character == '\u{feff}');
            let (fields, comment) = text.split_once(';').unwrap_or((text, ""));
            let read = match fields {
                "" => trace.read_header(comment, &mut nodes),
                _ => Record::parse(fields, comment).and_then(|record| trace.read_job(line, &record)),
            };
            read.map_err(|problem| TraceError { line, problem })?;
        }
        trace.processors = trace.processors.or(nodes);
        trace.jobs.sort_by_key(|job| job.submitted);
        Ok(trace)
    }

    /// Takes what it knows from a header line. Any other is a comment.
    fn read_header(&mut self, text: &str, nodes: &mut Option<u32>) -> Result<(), String> {
        let Some((key, value)) = text.trim_start_matches(';').split_once(':') else { return Ok(()) };
        let (key, mut words) = (key.trim(), value.split_whitespace());
        let Some(value) = words.next().filter(|value| *value != "-1") else { return Ok(()) };
        // A size may be followed by those of the partitions, in brackets. More digits would be part of it.
        let is_split = words.next().is_some_and(|word| word.starts_with(|it: char| it.is_ascii_digit()));
        let whole = |least: f64, most: f64| {
            let number = number(value).filter(|it| it.fract() == 0.0 && (least..=most).contains(it) && !is_split);
            number.ok_or_else(|| format!("`{key}` must be one whole number from {least} to {most}"))
        };
        match key.to_ascii_lowercase().as_str() {
            "maxprocs" => self.processors = Some(whole(1.0, u32::MAX.into())? as u32),
            "maxnodes" => *nodes = Some(whole(1.0, u32::MAX.into())? as u32),
            "unixstarttime" => self.start = Some(whole(0.0, LONGEST)? as i64),
            // The format has given this field up, and old logs put anything in it.
            "timezone" => self.utc_offset = whole(-86_400.0, 86_400.0).ok().map(|offset| offset as i32),
            "timezonestring" => self.time_zone = Some(value.to_owned()),
            _ => {}
        }
        Ok(())
    }

    fn read_job(&mut self, line: usize, record: &Record) -> Result<(), String> {
        let (submitted, run_time, time_limit) = (record.seconds(2)?, record.seconds(4)?, record.seconds(9)?);
        let [run_time, time_limit] = [run_time, time_limit].map(|time| time.filter(|time| !time.is_zero()));
        let processors = [record.whole(8)?, record.whole(5)?].into_iter().flatten().find(|count| *count > 0);
        let owner = Owner { user: record.whole(12)?, group: record.whole(13)?, queue: record.whole(15)? };
        let is_partial = matches!(record.whole(11)?, Some(2..=4));
        let count = match (submitted, run_time, processors) {
            _ if is_partial => &mut self.dropped.partial,
            (None, ..) => &mut self.dropped.no_submit_time,
            (_, None, ..) => &mut self.dropped.no_run_time,
            (.., None) => &mut self.dropped.no_processors,
            (Some(submitted), Some(run_time), Some(processors)) => {
                let mut job = TraceJob { line, submitted, processors, time_limit, run_time, owner };
                self.cut += usize::from(job.cut_to(time_limit));
                self.jobs.push(job);
                return Ok(());
            }
        };
        *count += 1;
        Ok(())
    }
}

/// The fields of one line. They are numbered from 1, as the format numbers them.
struct Record<'a>([(&'a str, f64); FIELDS.len()]);

impl<'a> Record<'a> {
    fn parse(fields: &'a str, comment: &str) -> Result<Self, String> {
        let (found, expected) = (fields.split_whitespace().count(), FIELDS.len());
        if found != expected {
            let advice = if fields.matches(',').count() + comment.matches(';').count() >= expected - 2 {
                "separate them with spaces or tabs"
            } else if !fields.starts_with(|it: char| it.is_ascii_digit()) {
                "if it is a comment, start it with `;`"
            } else {
                "write -1 for one that is unknown"
            };
            return Err(format!("a job has {expected} fields, and this line has {found}; {advice}"));
        }
        let mut record = Self([("", 0.0); FIELDS.len()]);
        for (index, text) in fields.split_whitespace().enumerate() {
            record.0[index] = (text, number(text).ok_or_else(|| complaint(index + 1, text, "is not a number"))?);
        }
        Ok(record)
    }

    /// A field that is unknown, or from 0 to `most`.
    fn known(&self, field: usize, most: f64) -> Result<Option<f64>, String> {
        match self.0[field - 1] {
            (_, -1.0) => Ok(None),
            (text, ..0.0) => Err(complaint(field, text, "is negative; only -1 may be, for unknown")),
            (text, value) if value > most => Err(complaint(field, text, &format!("is above {most}"))),
            (_, value) => Ok(Some(value)),
        }
    }

    /// Rounded to the planner's milliseconds.
    fn seconds(&self, field: usize) -> Result<Option<Duration>, String> {
        Ok(self.known(field, LONGEST)?.map(|seconds| Duration::from_millis((seconds * 1000.0).round() as u64)))
    }

    fn whole(&self, field: usize) -> Result<Option<u32>, String> {
        match self.known(field, u32::MAX.into())? {
            Some(value) if value.fract() != 0.0 => Err(complaint(field, self.0[field - 1].0, "is not a whole number")),
            value => Ok(value.map(|value| value as u32)),
        }
    }
}

fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

fn complaint(field: usize, text: &str, problem: &str) -> String {
    let quoted: String = text.chars().take(QUOTED).collect();
    let more = if quoted.len() < text.len() { "..." } else { "" };
    format!("`{quoted}{more}` in field {field} ({}) {problem}", FIELDS[field - 1])
}

#[cfg(test)]
mod tests {
    use super::*;

    const JOB: &str = "1 10 0 60 4 -1 -1 2 100 -1 1 7 8 -1 9 -1 -1 -1";

    /// [`JOB`] with some fields replaced.
    fn job_with(changes: &[(usize, &str)]) -> String {
        let mut fields: Vec<_> = JOB.split(' ').collect();
        changes.iter().for_each(|(field, text)| fields[field - 1] = text);
        fields.join(" ") + "\n"
    }

    #[test]
    fn a_log_reads_the_same_however_it_was_saved() {
        let clean = format!("; MaxProcs: 8\n\n{JOB}\n");
        let trace = Trace::parse(&clean).unwrap();
        let ([submitted, run_time], time_limit) = ([10, 60].map(Duration::from_secs), Some(Duration::from_secs(100)));
        let owner = Owner { user: Some(7), group: Some(8), queue: Some(9) };
        assert_eq!(trace.jobs, [TraceJob { line: 3, submitted, processors: 2, time_limit, run_time, owner }]);
        for saved in [
            format!("\u{feff}{clean}"),
            clean.replace('\n', "\r\n"),
            clean.replace('\n', "\r"),
            clean.replace('\n', " \n  "),
            clean.replace(' ', "\t"),
            clean.replace(' ', "\u{a0}"),
            clean.replace(" 60 ", " 60.00 ").replace(" 2 100 ", " 2.0 1e2 ").replace("-1", "-1.00"),
            clean.replace("MaxProcs: 8", "maxprocs :8 (4 4)"),
            clean.replace("MaxProcs", "MaxNodes"),
            format!("{} ; a remark", clean.trim_end()),
        ] {
            assert_eq!(Trace::parse(&saved).as_ref(), Ok(&trace), "{saved:?}");
        }
    }

    #[test]
    fn the_header_gives_the_size_and_the_date() {
        let header = "; MaxProcs: 64\n; MaxNodes: 8\n; UnixStartTime: 900\n; TimeZone: 3600\n; TimeZoneString: CET";
        let trace = Trace::parse(header).unwrap();
        assert_eq!((trace.processors, trace.start, trace.utc_offset), (Some(64), Some(900), Some(3600)));
        assert_eq!(trace.time_zone.as_deref(), Some("CET"));
    }

    #[test]
    fn jobs_are_sorted_cut_and_dropped() {
        let lines = [
            job_with(&[(2, "30.5"), (8, "-1")]),
            job_with(&[(4, "101")]),
            job_with(&[(2, "-1")]),
            job_with(&[(4, "0")]),
            job_with(&[(9, "-1")]),
            job_with(&[(5, "-1"), (8, "0")]),
            job_with(&[(11, "2")]),
        ];
        let trace = Trace::parse(&lines.concat()).unwrap();
        let jobs = trace.jobs.iter().map(|it| (it.submitted.as_millis(), it.run_time.as_secs(), it.processors));
        assert_eq!(jobs.collect::<Vec<_>>(), [(10_000, 100, 2), (10_000, 60, 2), (30_500, 60, 4)]);
        let dropped = Dropped { partial: 1, no_submit_time: 1, no_run_time: 1, no_processors: 1 };
        assert_eq!((trace.cut, trace.dropped), (1, dropped));
    }

    #[test]
    fn a_malformed_line_is_named_with_its_cause() {
        for (line, cause) in [
            ("1 2 3".to_owned(), "this line has 3; write -1"),
            (format!("{JOB} 0"), "this line has 19"),
            (JOB.replace(' ', ","), "separate them with spaces"),
            (JOB.replace(' ', ";"), "separate them with spaces"),
            ("# made by a script".to_owned(), "start it with `;`"),
            (job_with(&[(4, "1,5")]), "`1,5` in field 4 (run time) is not a number"),
            (job_with(&[(18, "NaN")]), "field 18 (think time) is not a number"),
            (job_with(&[(9, "-60")]), "is negative"),
            (job_with(&[(2, "1e300")]), "is above 10000000000"),
            (job_with(&[(8, "2.5")]), "is not a whole number"),
            ("; MaxProcs: many".to_owned(), "`MaxProcs` must be one whole number"),
            ("; MaxProcs: 1 024".to_owned(), "`MaxProcs` must be one whole number"),
        ] {
            let error = Trace::parse(&format!(";\r\n{JOB}\r\n{line}")).unwrap_err();
            assert!(error.line == 3 && error.problem.contains(cause), "{line}: {error}");
        }
    }
}
