use roadstead_labs_content::roster;

use crate::utf16;

#[track_caller]
fn learners(bytes: &[u8]) -> Vec<String> {
    let learners = roster::parse(bytes).expect("the roster is sound").learners;
    learners.into_iter().map(|it| format!("{} {}", it.email, it.password.unwrap_or_default()).trim().into()).collect()
}

#[test]
fn every_way_to_save_a_roster_gives_the_same_learners() {
    let saved = [
        "email,password\na@x.org,\"sé,1\"\nb@x.org,\n",
        "\u{feff}Name;E-mail;Password\r\n\"Ek; A\";a@x.org;sé,1\r\nB;b@x.org\r\n;;\r\n",
        "sep=;\rEMAIL ADDRESS;PWD\ra@x.org;sé,1\rb@x.org;",
        "Mail list, spring\nAsk\tt@x.org\n\nInitial password\tStudent e-mail\nsé,1\t a@x.org\u{a0}\n\tB <b@x.org>\n",
        "email, password, parent email\nmailto:a@x.org, ,\nb@x.org\nemail, password, parent email\nA@X.org,\"sé,1\"",
        "username;password\na@x.org;sé,1\nb@x.org;\n\u{1a}",
    ];
    for text in saved {
        for bytes in [text.into(), utf16(text.trim_start_matches('\u{feff}'))] {
            assert_eq!(learners(&bytes), ["a@x.org sé,1", "b@x.org"], "{text}");
        }
    }
    assert_eq!(learners(b"email;password\na@x.org;s\xe9\x80"), ["a@x.org sé€"]);
    assert_eq!(learners(b"Ada;a@x.org;1\n\nBo;b@x.org;2"), ["a@x.org", "b@x.org"]);
    assert_eq!(learners(b"Login\nseat01"), ["seat01"]);
}

#[test]
fn a_column_that_only_speaks_of_passwords_gives_none() {
    for heading in ["Force change password", "Password last set"] {
        let roster = roster::parse(format!("email,{heading}\na@x.org,TRUE").as_bytes()).unwrap();
        assert_eq!(roster.learners[0].password, None);
        assert!(roster.warnings[0].starts_with("column 2 is not read"));
        assert_eq!(learners(format!("email,{heading},password\na@x.org,TRUE,one").as_bytes()), ["a@x.org one"]);
    }
}

#[test]
fn a_bad_row_is_named_by_its_line() {
    let table = [
        ("email\r\n\r\na@x.org\r\n\r\n\r\nb at x.org\r\nc@\r\n", "line 6: column 1 is not an email address\nline 7"),
        ("name,email\n\"A\nB\",a@x.org\nC,\n", "line 4: the email, in column 2, is empty"),
        ("email,name\na@x.org,\"Ada\nb@x.org,Bo\n", "line 2: a quote is not closed"),
        ("email,password\na@x.org,one,two\n", "line 2: it has more cells"),
        ("email,password\na@x.org,one\nA@x.org,two\n", "line 3: line 2 has the same learner"),
        (&format!("email,password\na@x.org,{}", "é".repeat(37)), "line 2: the password is not"),
        ("Adres\na@x.org\n", "line 1: column 1 has no email address; if this is the header"),
        ("a@x.org,b@x.org\n", "line 1: columns 1 and 2 could both be the email"),
        ("email\n", "it lists no learners"),
        ("", "it has no column headed `email`"),
        ("PK\u{3}\u{4}\0\0", "it is not text"),
        (&" ".repeat(roster::MOST_BYTES + 1), "it is larger than 4 MiB"),
    ];
    for (text, expected) in table {
        let problem = roster::parse(text.as_bytes()).unwrap_err().to_string();
        assert!(problem.starts_with(expected), "{expected}: {problem}");
    }
}
