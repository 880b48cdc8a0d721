use std::collections::BTreeSet;

use super::*;

const ENVIRONMENTS: [&str; 2] = ["east", "west"];
const CAPACITY: i64 = 3;
const BURST: i64 = 2;

/// Each letter is a template. Those in lower case come from a pool of their own name, and the others are made.
fn request(claim: &str, event: &str, templates: &str, standing: Standing) -> Request {
    let environment = |name: &str| Source::Environment { name: name.into(), capacity: CAPACITY, burst: BURST };
    let want = |(seat, template): (usize, char)| Want {
        seat: seat.to_string(),
        template: template.into(),
        sources: match template.is_lowercase() {
            true => vec![Source::Set { name: template.into(), count: 9 }],
            false => ENVIRONMENTS.map(environment).into(),
        },
        new_name: format!("{claim}-{seat}"),
    };
    Request {
        event: event.into(),
        wants: templates.chars().enumerate().map(want).collect(),
        standing,
        is_resting: false,
    }
}

fn free(template: char, is_running: bool) -> Item {
    Item { template: template.into(), free_in: Some(template.into()), is_running, ..Item::default() }
}

fn line(stock: &str, claims: &[&str]) -> Line {
    let mut line = Line::default();
    for (index, template) in stock.chars().enumerate() {
        line.stock.see(&format!("{template}{index}"), Some(free(template, index > 0)));
    }
    for (index, templates) in claims.iter().enumerate() {
        let claim = index.to_string();
        line.arrive(&claim, Timestamp::UNIX_EPOCH, None);
        line.ask(&claim, request(&claim, "class", templates, Standing::New));
    }
    line
}

fn outcome(line: &mut Line, claim: usize) -> String {
    match line.collect(&claim.to_string()) {
        Some(Answer::Picks(picks)) => {
            Vec::from_iter(picks.into_iter().map(|it| it.make_in.unwrap_or(it.machine))).join("+")
        }
        Some(Answer::Yield) => "yield".to_owned(),
        None => format!("#{}", line.place(&claim.to_string())),
    }
}

#[test]
fn claims_are_served_whole_and_in_order() {
    let table: [(&str, &str, &[&str], &str); 6] = [
        ("machines that run go first", "aa", &["a", "a", "a", "a"], "a1 a0 #1 #2"),
        ("a large claim is not overtaken", "a", &["aa", "a"], "#1 #2"),
        ("but it blocks nothing that it has no use for", "aab", &["ac", "a", "b", "a"], "#1 a0 b2 #2"),
        ("two large claims do not split a pool", "aaa", &["aa", "aa"], "a1+a2 #1"),
        ("new machines stay together if they can", "", &["X", "XX", "X", "X"], "east west+west east #1"),
        ("and are spread if they must", "", &["XXX"], "east+east+west"),
    ];
    for (behaviour, stock, claims, expected) in table {
        let mut line = line(stock, claims);
        line.serve();
        let outcomes = Vec::from_iter((0..claims.len()).map(|claim| outcome(&mut line, claim)));
        assert_eq!(outcomes.join(" "), expected, "{behaviour}");
    }
}

#[test]
fn a_claim_with_a_part_goes_first_or_gives_it_up() {
    for (stock, standing, is_resting, expected) in [
        ("a", Standing::Interrupted, false, "#1 a0"),
        ("", Standing::Interrupted, false, "#1 yield"),
        ("", Standing::Served, false, "#2 #1"),
        ("a", Standing::Served, true, "#1 #0"),
    ] {
        let mut line = line(stock, &["a", "a"]);
        line.ask("1", Request { is_resting, ..request("1", "class", "a", standing) });
        line.serve();
        assert_eq!([0, 1].map(|claim| outcome(&mut line, claim)).join(" "), expected);
    }
}

#[test]
fn a_long_line_moves_with_few_writes() {
    let mut line = line("", &["a"; 500]);
    assert_eq!(line.serve().moved.len(), 500);
    let mut writes = 0;
    for first in 0..100 {
        line.forget(&first.to_string());
        writes += line.serve().moved.len();
        assert_eq!(line.place(&(first + 3).to_string()), 3);
    }
    assert!(writes < 100 * 25, "{writes}");
}

/// The world as a checker sees it, with none of the line's bookkeeping.
#[derive(Default)]
struct World {
    /// Each with the claim that has it, or that is binding it.
    machines: BTreeMap<String, (Item, Option<String>)>,
    /// By name, which is in order of arrival.
    waiting: BTreeMap<String, Request>,
    binding: BTreeMap<String, (Request, Vec<Pick>)>,
    served: BTreeSet<String>,
}

impl World {
    fn count(&self, holds: impl Fn(&Item, bool) -> bool) -> usize {
        self.machines.values().filter(|(item, owner)| holds(item, owner.is_none())).count()
    }

    /// How many more of a template an event could get.
    fn available(&self, event: &str, template: &str) -> usize {
        if template.chars().all(char::is_lowercase) {
            return self.count(|item, is_free| is_free && item.template == template);
        }
        let room = |environment: &str| {
            let is_there = |item: &Item| item.template == template && item.environment == environment;
            let (all, own) = (self.count(|it, _| is_there(it)), self.count(|it, _| is_there(it) && it.event == event));
            assert!(all <= CAPACITY as usize && own <= BURST as usize, "over capacity");
            (CAPACITY as usize - all).min(BURST as usize - own)
        };
        ENVIRONMENTS.into_iter().map(room).sum()
    }

    fn serve(&mut self, line: &mut Line) {
        let mut answered = line.serve().answered;
        answered.sort();
        for claim in answered {
            let Some(Answer::Picks(picks)) = line.collect(&claim) else { panic!("no picks") };
            let request = self.waiting.remove(&claim).unwrap();
            assert_eq!(picks.len(), request.wants.len(), "a part was granted");
            for (pick, want) in picks.iter().zip(&request.wants) {
                let (event, template) = (request.event.clone(), want.template.clone());
                if let Some(environment) = pick.make_in.clone() {
                    let item = Item { event, environment, template, ..Item::default() };
                    self.machines.insert(pick.machine.clone(), (item, None));
                }
                let (item, owner) = self.machines.get_mut(&pick.machine).unwrap();
                assert_eq!((&item.template, owner.replace(claim.clone())), (&want.template, None), "two owners");
            }
            for want in &request.wants {
                let earlier = self.waiting.range(..claim.clone()).filter(|(_, it)| it.event == request.event);
                let needed = earlier.map(|(_, it)| it.wants.iter().filter(|it| it.template == want.template).count());
                let available = self.available(&request.event, &want.template);
                let is_pooled = picks.iter().all(|pick| pick.make_in.is_none());
                assert!(!is_pooled || available >= needed.sum(), "{claim} took what an earlier claim needs");
            }
            self.binding.insert(claim, (request, picks));
        }
        if let Some((claim, Request { event, wants, .. })) = self.waiting.first_key_value() {
            let needed = |template| wants.iter().filter(|it| it.template == template).count();
            let is_short = wants.iter().any(|it| self.available(event, &it.template) < needed(it.template.as_str()));
            assert!(is_short, "{claim} is first and could be served");
        }
    }

    fn end_binding(&mut self, line: &mut Line, claim: &str, lands: bool) {
        let (request, picks) = self.binding.remove(claim).unwrap();
        for pick in &picks {
            let (item, owner) = self.machines.get_mut(&pick.machine).unwrap();
            match (lands, &pick.make_in) {
                (true, _) => line.stock.see(&pick.machine, Some(Item { free_in: None, ..item.clone() })),
                (false, None) => *owner = None,
                (false, Some(_)) => drop(self.machines.remove(&pick.machine)),
            }
        }
        if lands {
            self.served.insert(claim.to_owned());
        } else {
            line.ask(claim, request.clone());
            self.waiting.insert(claim.to_owned(), request);
        }
        line.settle(&picks);
    }

    fn finish(&mut self, line: &mut Line, claim: &str) {
        self.served.remove(claim);
        line.forget(claim);
        let used: Vec<_> = self.machines.extract_if(.., |_, (_, owner)| owner.as_deref() == Some(claim)).collect();
        for (name, (item, _)) in used {
            line.stock.see(&name, None);
            if item.free_in.is_some() {
                line.stock.see(&format!("{name}'"), Some(item.clone()));
                self.machines.insert(format!("{name}'"), (item, None));
            }
        }
    }
}

#[test]
fn whatever_happens_no_machine_is_shared_nothing_overflows_and_everyone_is_served() {
    for seed in 0..200 {
        let (mut random, mut line, mut world) = (fastrand::Rng::with_seed(seed), Line::default(), World::default());
        for (index, template) in "aaabbb".chars().enumerate() {
            let item = free(template, random.bool());
            line.stock.see(&format!("m{index}"), Some(item.clone()));
            world.machines.insert(format!("m{index}"), (item, None));
        }
        for step in 0.. {
            let is_draining = step >= 60;
            match random.u8(..4) {
                0 if !is_draining => {
                    let (claim, letters) = (format!("{step:03}"), random.choice(["ab", "XY"]).unwrap());
                    let size = random.usize(1..=3);
                    let templates: String = (0..size).map(|_| letters.as_bytes()[random.usize(..2)] as char).collect();
                    let request = request(&claim, random.choice(["one", "two"]).unwrap(), &templates, Standing::New);
                    line.arrive(&claim, Timestamp::UNIX_EPOCH, None);
                    line.ask(&claim, request.clone());
                    world.waiting.insert(claim, request);
                }
                1 if !world.binding.is_empty() => {
                    let claim = random.choice(world.binding.keys()).unwrap().clone();
                    world.end_binding(&mut line, &claim, random.u8(..4) > 0);
                }
                2 if !world.served.is_empty() => {
                    let claim = random.choice(&world.served).unwrap().clone();
                    world.finish(&mut line, &claim);
                }
                _ => world.serve(&mut line),
            }
            if is_draining && world.waiting.is_empty() {
                break;
            }
            assert!(step < 5000, "seed {seed} is stuck");
        }
    }
}
