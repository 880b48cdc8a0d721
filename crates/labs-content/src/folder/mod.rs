//! A scenario as a folder, in hfcli's format: `scenario.yml`, and a file for each step in `content/`.
//!
//! What [`render`] writes reads back as exactly the same scenario.

pub mod disk;
mod outline;
mod page;
mod settings;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use roadstead_api::hobbyfarm::{self, ScenarioSpec, Step, encode};

pub(crate) use self::outline::Outline;
pub use self::page::Page;
pub use self::settings::Settings;
use crate::{Finding, Place, markdown, text, variables};

/// The names that the settings file may have. hfcli knows the first.
pub const SETTINGS_FILES: [&str; 2] = ["scenario.yml", "scenario.yaml"];
/// The folder of the steps.
pub const CONTENT: &str = "content";
/// The most bytes in all of a scenario's text. In base64, that is near the most that etcd stores in an object.
pub const MOST_BYTES: usize = 1 << 20;
/// The most steps.
pub const MOST_STEPS: usize = 500;

const DEFAULT_KEEPALIVE: &str = "10m";

/// The files of a scenario, by their paths in its folder.
pub type Files = BTreeMap<PathBuf, Vec<u8>>;

/// A scenario in plain text, which knows where each part was written.
#[derive(Clone, Debug)]
pub struct Folder {
    /// What `scenario.yml` says.
    pub settings: Settings,
    /// The steps, in order.
    pub pages: Vec<Page>,
    pub(crate) outline: Outline,
}

impl Folder {
    /// Reads what can be read, and adds what cannot to `findings`. Without its settings a folder means nothing.
    pub(crate) fn parse(files: &Files, findings: &mut Vec<Finding>) -> Option<Self> {
        let steps = files.iter().filter(|(path, _)| path.starts_with(CONTENT));
        let mut pages: Vec<_> =
            steps.filter_map(|(path, bytes)| Page::parse(path, &decode(path, bytes, findings)?, findings)).collect();
        // The files come in order of name, which a stable sort keeps among equal weights.
        pages.sort_by_key(|page| page.weight);

        let mut found = SETTINGS_FILES.iter().filter_map(|name| files.get_key_value(Path::new(name)));
        let Some((path, bytes)) = found.next() else {
            findings.push(Place::new(SETTINGS_FILES[0], 1).error("there is no such file, and a scenario needs it"));
            return None;
        };
        if let Some((other, _)) = found.next() {
            findings.push(Place::new(other, 1).error(format!("there is a `{}` too; keep one", path.display())));
        }
        let (settings, outline) = Settings::parse(path, &decode(path, bytes, findings)?, findings)?;
        Some(Self { settings, pages, outline })
    }

    /// The spec of the Scenario called `name`.
    pub fn spec(&self, name: &str) -> ScenarioSpec {
        let settings = self.settings.clone();
        let step =
            |page: &Page| Step { title: encode(&page.title), content: encode(&page.content), quiz: page.quiz.clone() };
        ScenarioSpec {
            name: encode(settings.name.as_deref().unwrap_or(name)),
            description: encode(&settings.description.unwrap_or_default()),
            steps: self.pages.iter().map(step).collect(),
            categories: settings.categories,
            tags: settings.tags,
            virtualmachines: settings.virtualmachines,
            keepalive_duration: settings.keepalive_duration.unwrap_or_else(|| DEFAULT_KEEPALIVE.to_owned()),
            pause_duration: settings.pause_duration.unwrap_or_default(),
            pauseable: settings.pauseable.unwrap_or_default(),
            vm_tasks: settings.vm_tasks,
        }
    }
}

fn decode(path: &Path, bytes: &[u8], findings: &mut Vec<Finding>) -> Option<String> {
    let message = "this is not UTF-8 text; save it as that, or move the file out if it is no part of the scenario";
    text::decode(bytes).map_err(|line| findings.push(Place::new(path, line).error(message))).ok()
}

/// A scenario cannot be written as a folder.
#[derive(Debug, thiserror::Error)]
pub enum RenderError {
    /// The field that is not.
    #[error("`spec.{0}` is not text in base64")]
    NotText(String),
    /// The settings could not be written.
    #[error("cannot write the settings as YAML")]
    Yaml(#[from] serde_saphyr::SerializeError),
}

/// The files that stand for `spec`.
pub fn render(spec: &ScenarioSpec) -> Result<Files, RenderError> {
    let plain = |field: String, stored: &str| hobbyfarm::decode(stored).ok_or(RenderError::NotText(field));
    let (mut files, mut named) = (Files::new(), BTreeSet::new());
    for (index, step) in spec.steps.iter().enumerate() {
        let title = plain(format!("steps[{index}].title"), &step.title)?;
        let content = plain(format!("steps[{index}].content"), &step.content)?;
        named.extend(machines_named_in(&content));
        let path = Path::new(CONTENT).join(format!("step-{}.md", index + 1));
        files.insert(path, page::render(&title, index + 1, &step.quiz, &content).into_bytes());
    }
    named.extend(spec.vm_tasks.iter().map(|tasks| tasks.vm_name.to_lowercase()));

    let mut settings = Settings {
        name: Some(plain("name".to_owned(), &spec.name)?),
        description: Some(plain("description".to_owned(), &spec.description)?),
        categories: spec.categories.clone(),
        tags: spec.tags.clone(),
        virtualmachines: spec.virtualmachines.clone(),
        course_machines: Vec::new(),
        keepalive_duration: Some(spec.keepalive_duration.clone()),
        pause_duration: Some(spec.pause_duration.clone()),
        pauseable: Some(spec.pauseable),
        vm_tasks: spec.vm_tasks.clone(),
    };
    let own: BTreeSet<_> = settings.machines().map(str::to_lowercase).collect();
    settings.course_machines = named.into_iter().filter(|name| !name.is_empty() && !own.contains(name)).collect();
    files.insert(SETTINGS_FILES[0].into(), settings.render()?.into_bytes());
    Ok(files)
}

fn machines_named_in(content: &str) -> Vec<String> {
    let blocks = markdown::blocks(content);
    let in_variables = variables::find(content).filter_map(|variable| Some(variable.machine_field()?.0));
    blocks.iter().filter_map(|block| block.kind().machine()).chain(in_variables).map(str::to_lowercase).collect()
}
