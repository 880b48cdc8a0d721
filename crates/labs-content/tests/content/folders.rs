use std::fs;
use std::path::{Path, PathBuf};

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use roadstead_api::hobbyfarm::{self, MachineTasks, Scenario, ScenarioSpec, Step, Task, decode, encode};
use roadstead_labs_content::folder::disk::{self, Export};
use roadstead_labs_content::folder::{self, Files};
use roadstead_labs_content::lint;

use crate::{files, sound, utf16};

/// Text that is hard on YAML, TOML and front matter.
fn text() -> impl Strategy<Value = String> {
    const PIECES: &[&str] = &[
        "+++",
        "\n",
        "\n",
        "\r\n",
        "\r",
        "---",
        "title = \"x\"",
        "'''",
        "\"",
        "\\",
        " ",
        "\t",
        "#",
        ": ",
        "- ",
        "null",
        "~",
        "no",
        "010",
        "1e3",
        "é",
        "\u{feff}",
        "\u{85}",
        "\u{7f}",
        "\0",
        "<<",
        "```ctr:a",
        "${vminfo:b:id}",
        "word",
    ];
    vec(prop::sample::select(PIECES), 0..5).prop_map(|pieces| pieces.concat())
}

prop_compose! {
    fn task()([name, description, command, expected_output_value, return_type] in prop::array::uniform5(text()),
              expected_return_code in -1..300_i64) -> Task {
        Task { name, description, command, expected_output_value, expected_return_code, return_type }
    }
}

prop_compose! {
    fn spec()([name, description, keepalive_duration, pause_duration] in prop::array::uniform4(text()),
              steps in vec((text(), text(), text()), 0..13), categories in vec(text(), 0..3), tags in vec(text(), 0..3),
              virtualmachines in vec(btree_map(text(), text(), 0..3), 0..3), pauseable: bool,
              tasks in vec((text(), vec(task(), 0..3)), 0..3)) -> ScenarioSpec {
        let step = |(title, content, quiz): (String, String, _)| Step { title: encode(&title), content: encode(&content), quiz };
        ScenarioSpec {
            name: encode(&name), description: encode(&description), steps: steps.into_iter().map(step).collect(),
            categories, tags, virtualmachines, keepalive_duration, pause_duration, pauseable,
            vm_tasks: tasks.into_iter().map(|(vm_name, tasks)| MachineTasks { vm_name, tasks }).collect(),
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_scenario_reads_back_exactly(spec in spec()) {
        let linted = lint(&folder::render(&spec).unwrap());
        prop_assert_eq!(linted.folder.map(|folder| folder.spec("other")), Some(spec), "{:?}", linted.findings);
    }
}

#[test]
fn steps_go_by_weight_and_then_by_name_and_have_defaults() {
    let steps = [
        ("scenario.yml", ""),
        ("content/b.md", "\n \nsecond last\n\t\n "),
        ("content/c.md", "+++\n+++\nlast"),
        ("content/y.md", " +++\n title = 'Ten'\n weight = 10\n +++\n--- a\n+++ b\n+++\n"),
        ("content/z.md", "+++\ntitle = 'Two'\nweight = 2\n+++\n\nfirst\n"),
    ];
    let spec = sound(&files(&steps)).spec("intro");
    let steps = spec.steps.iter().map(|it| format!("{}: {}", decode(&it.title).unwrap(), decode(&it.content).unwrap()));
    assert_eq!(Vec::from_iter(steps), ["Two: first", "Ten: --- a\n+++ b\n+++", "b.md: second last", "c.md: last"]);
    assert_eq!((spec.name, &*spec.keepalive_duration), (encode("intro"), "10m"));
}

#[test]
fn files_read_the_same_however_they_were_saved() {
    let clean = [
        ("scenario.yml", "name: Café\ndescription: |\n  Two\n  lines\n"),
        ("content/1.md", "+++\ntitle = 'Één'\n+++\n\na\nb\n"),
        ("content/2.md", "+++\nverbatim = true\n+++\n\na\nb\n"),
    ];
    let savers: [fn(&str) -> Vec<u8>; 4] = [
        |text| text.replace('\n', "\r\n").into(),
        |text| text.replace('\n', "\r").into(),
        |text| format!("\u{feff}{text}").into(),
        |text| utf16(&text.replace('\n', "\r\n")),
    ];
    for save in savers {
        let saved = clean.iter().map(|(name, text)| (name.replace(".yml", ".yaml").into(), save(text))).collect();
        assert_eq!(sound(&saved).spec("s"), sound(&files(&clean)).spec("s"));
    }
}

fn write(folder: &Path, files: &Files) {
    Export::plan(folder, files).and_then(|export| export.write()).expect("the folder is ours");
}

#[test]
fn an_export_names_what_it_would_lose_and_leaves_what_is_no_step() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    write(folder, &files(&[("scenario.yaml", "old"), ("content/step-1.md", "old"), ("content/step-2.md", "old")]));
    fs::create_dir(folder.join("content/images")).unwrap();
    let others = ["README.md", "content/.DS_Store", "content/step-1.md~", "content/#a#", "content/Thumbs.db"];
    others.iter().for_each(|name| fs::write(folder.join(name), "\0").unwrap());

    let new = files(&[("scenario.yml", "new"), ("content/step-1.md", "new")]);
    let export = Export::plan(folder, &new).unwrap();
    assert_eq!(export.replaced, [Path::new("content/step-1.md")]);
    assert_eq!(export.removed, [Path::new("content/step-2.md"), Path::new("scenario.yaml")]);
    export.write().unwrap();
    assert_eq!(disk::read(folder).unwrap(), new);
    assert!(others.iter().all(|name| folder.join(name).exists()));
}

#[test]
fn too_much_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = || std::error::Error::source(&disk::read(folder.path()).unwrap_err()).unwrap().to_string();
    write(folder.path(), &(0..=folder::MOST_STEPS).map(|step| (format!("content/{step}").into(), vec![])).collect());
    assert!(refusal().contains("500 steps"));
    fs::remove_dir_all(folder.path().join("content")).unwrap();
    fs::File::create(folder.path().join("scenario.yml")).unwrap().set_len(1 << 32).unwrap();
    assert!(refusal().contains("1 MiB"));
}

#[test]
fn our_example_has_no_findings() {
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/labs/first-steps");
    assert_eq!(lint(&disk::read(&example).unwrap()).findings, []);
}

#[test]
fn real_scenarios_have_no_errors_and_survive() {
    let data = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../../shared/peer-data/labs");
    let Ok(manifests) = fs::read_dir(data.join("scenario-manifests")) else {
        return eprintln!("skipped: there is no ../shared/peer-data/labs");
    };
    let manifests =
        manifests.map(|it| it.unwrap().path()).chain([data.join("gargantua-examples/example-scenario.yaml")]);
    let of_manifests = manifests.map(|path| {
        let value = serde_saphyr::from_slice(&fs::read(path).unwrap()).unwrap();
        hobbyfarm::from_value::<Scenario>(value).unwrap().spec
    });
    let of_folders = ["hfcli-example", "scenario-folders/rancher_workshop"]
        .map(|name| sound(&disk::read(&data.join(name)).unwrap()).spec("peer"));
    for spec in of_manifests.chain(of_folders) {
        assert_eq!(sound(&folder::render(&spec).unwrap()).spec("other"), spec);
    }
}
