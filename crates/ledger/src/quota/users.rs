//! Reads the caps that a ClusterQueue's annotations put on its users.

use std::collections::BTreeMap;

use roadstead_planner::{JOBS, PODS, ResourceGroup, UserCap, UserName};

/// A cap on a resource that the queue does not cover could never bind, so it is taken for a slip.
pub(super) fn cap(text: &str, groups: &[ResourceGroup]) -> Result<UserCap, String> {
    let cap = text.parse::<UserCap>().map_err(|error| error.to_string())?;
    let covered = groups.iter().flat_map(|group| &group.covered_resources).map(String::as_str);
    let known: Vec<&str> = covered.filter(|name| *name != PODS).chain([PODS, JOBS]).collect();
    if let Some((name, _)) = cap.0.iter().find(|(name, _)| !known.contains(name)) {
        return Err(format!("the queue has no quota for `{name}`; cap one of {}", known.join(", ")));
    }
    Ok(cap)
}

/// One `USER: CAP` a line. A user's name may have colons, and a cap has none.
pub(super) fn exceptions(text: &str, groups: &[ResourceGroup]) -> Result<BTreeMap<UserName, UserCap>, String> {
    let mut all = BTreeMap::new();
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    for (number, line) in lines.filter(|(_, line)| !line.is_empty()) {
        // Two lines that YAML has folded into one would otherwise pass for a user with a strange name.
        let pair =
            line.rsplit_once(':').filter(|(user, cap)| !user.is_empty() && !user.contains(": ") && !cap.is_empty());
        let Some((user, text)) = pair else {
            return Err(format!("line {number} is not `USER: RESOURCE=AMOUNT, ...`; give each user a line"));
        };
        let cap = cap(text, groups).map_err(|problem| format!("line {number}: {problem}"))?;
        if all.insert(user.trim().into(), cap).is_some() {
            return Err(format!("line {number} names a user again; give each user one line"));
        }
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn groups() -> [ResourceGroup; 1] {
        [ResourceGroup { covered_resources: vec!["cpu".into(), "nvidia.com/gpu".into()], flavors: Vec::new() }]
    }

    #[test]
    fn a_cap_reads_the_same_however_it_is_spaced() {
        for text in [
            "cpu=1.5,jobs=10,nvidia.com/gpu=0",
            "\u{feff}nvidia.com/gpu = 0; CPU=1500m;  Jobs=10,",
            "cpu=1.5\r\njobs=10\r\n\r\nnvidia.com/gpu=0\r\n",
        ] {
            assert_eq!(cap(text, &groups()).unwrap().to_string(), "cpu=1500m, jobs=10, nvidia.com/gpu=0", "{text:?}");
        }
    }

    #[test]
    fn a_slip_in_a_cap_is_named() {
        for (text, expected) in [
            ("gpu=4", "no quota for `gpu`; cap one of cpu, nvidia.com/gpu, pods, jobs"),
            ("cpu: 4", "`cpu: 4` is not RESOURCE=AMOUNT"),
            ("=4", "`=4` is not RESOURCE=AMOUNT"),
            ("cpu=-1", "must not be negative"),
            ("cpu=1 jobs=2", "is not a valid amount of cpu"),
            ("jobs=1, JOBS=2", "`jobs` is capped twice"),
        ] {
            let problem = cap(text, &groups()).unwrap_err();
            assert!(problem.contains(expected), "{text}: {problem}");
        }
    }

    #[test]
    fn exceptions_are_one_user_a_line() {
        let read =
            exceptions("\u{feff}ada : cpu=2\r\n\r\n system:serviceaccount:ci:runner: jobs=5, pods=9\n", &groups());
        let read: Vec<_> = read.unwrap().iter().map(|(user, cap)| format!("{user} {cap}")).collect();
        assert_eq!(read, ["ada cpu=2", "system:serviceaccount:ci:runner jobs=5, pods=9"]);
        for (text, expected) in [
            ("cpu=2", "line 1 is not"),
            ("ada:", "line 1 is not"),
            ("ada: cpu=2 bob: cpu=3", "line 1 is not"),
            ("ada: cpu=2\nbob: gpu=1", "line 2: the queue has no quota for `gpu`"),
            ("ada: cpu=2\n\nada: jobs=1", "line 3 names a user again"),
        ] {
            let problem = exceptions(text, &groups()).unwrap_err();
            assert!(problem.starts_with(expected), "{text}: {problem}");
        }
    }
}
