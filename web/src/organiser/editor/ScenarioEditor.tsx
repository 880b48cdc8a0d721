import { Save } from "lucide-preact";
import type { VNode } from "preact";
import { useCallback, useEffect, useState } from "preact/hooks";
import {
  getQuizzes,
  getScenario,
  getTemplates,
  lintScenario,
  type Problem,
  type Quiz,
  saveScenario,
  type ScenarioSpec,
  sentence,
  type Template,
} from "../../api/labs";
import { useAction, useAsync } from "../../lib/async";
import { plural } from "../../lib/format";
import { useSettled } from "../../lib/hooks";
import { path } from "../../lib/paths";
import { navigate, useLeaveGuard } from "../../lib/router";
import { Badge, Button, Confirm, Loaded, Notice, Page, Phrase, Tabs, toast } from "../../ui";
import { changes } from "../changes";
import "../organiser.css";
import { ifAllowed, useMay } from "../rights";
import "./editor.css";
import { Settings } from "./Settings";
import { blank, type Manuscript, manuscriptOf, specOf } from "./manuscript";
import { StepsEditor } from "./StepsEditor";
import { TasksEditor } from "./TasksEditor";

const BACK = { to: "/scenarios", label: "Scenarios" };
const TYPING_PAUSE = 600;

export interface PartProps {
  manuscript: Manuscript;
  edit: (changed: Partial<Manuscript>) => void;
}

/** A new scenario, or with `id` a stored one. */
export function ScenarioEditor({ id }: { id?: string }): VNode {
  const load = useCallback(
    async (signal: AbortSignal) => {
      const [stored, templates, quizzes] = await Promise.all([
        id === undefined ? undefined : getScenario(id, signal),
        ifAllowed(getTemplates(signal)),
        ifAllowed(getQuizzes(signal)),
      ]);
      return { opened: stored ?? blank(templates[0]?.id), templates, quizzes };
    },
    [id],
  );
  const loaded = useAsync(load);
  if (loaded.data) return <Editor key={id} id={id} {...loaded.data} />;
  return (
    <Page title="Scenario" back={BACK}>
      <Loaded what="the scenario" resource={loaded}>
        {() => null}
      </Loaded>
    </Page>
  );
}

interface EditorProps {
  id: string | undefined;
  opened: ScenarioSpec;
  templates: Template[];
  quizzes: Quiz[];
}

function Editor({ id, opened, templates, quizzes }: EditorProps): VNode {
  const maySave = useMay()(id ? "update" : "create", "scenarios");
  const [manuscript, setManuscript] = useState(() => manuscriptOf(opened));
  const [saved, setSaved] = useState(() => specOf(manuscript));
  const [tab, setTab] = useState<"steps" | "tasks" | "settings">(id ? "steps" : "settings");
  const [isClashing, setClashing] = useState(false);
  const spec = specOf(manuscript);
  const edited = changes(saved, spec);
  const isEdited = Object.keys(edited).length > 0;
  useLeaveGuard(isEdited);
  const problems = useProblems(spec);

  const write = async (): Promise<void> => {
    const made = await saveScenario(id, id ? edited : spec);
    setSaved(spec);
    toast("The scenario is saved.");
    if (!id) navigate(path`/scenarios/${made}`, { force: true, replace: true });
  };
  const save = useAction(async () => {
    if (!spec.name) throw new Error("Give the scenario a name, under Settings.");
    const names = manuscript.machines.map(({ name }) => name.toLowerCase());
    if (new Set(names).size < names.length) throw new Error("Two machines have the same name, under Settings.");
    const theirs = id ? changes(saved, specOf(manuscriptOf(await getScenario(id)))) : {};
    if (Object.keys(edited).some((field) => field in theirs)) setClashing(true);
    else await write();
  });
  useEffect(() => {
    const press = (event: KeyboardEvent): void => {
      if (event.key !== "s" || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      if (maySave) save.run();
    };
    addEventListener("keydown", press);
    return () => removeEventListener("keydown", press);
  });

  const parts = {
    manuscript,
    edit: (changed: Partial<Manuscript>) => setManuscript((last) => ({ ...last, ...changed })),
  };
  const status = (
    <>
      {isEdited && <Badge tone="warn">Not saved</Badge>}
      {problems.length > 0 && <Badge tone="danger">{plural(problems.length, "problem")}</Badge>}
    </>
  );
  const action = maySave ? (
    <Button variant="primary" icon={Save} busy={save.busy} aria-keyshortcuts="Control+S" onClick={() => save.run()}>
      Save
    </Button>
  ) : (
    <Badge>Read only</Badge>
  );
  const tabs = [
    { value: "steps", label: "Steps", count: manuscript.steps.length },
    { value: "tasks", label: "Tasks", count: manuscript.tasks.length },
    { value: "settings", label: "Settings" },
  ] as const;
  return (
    <Page title={spec.name || "New scenario"} back={BACK} status={status} actions={action}>
      {save.error && (
        <Notice tone="danger" title="Not saved">
          <Phrase text={save.error.message} />
        </Notice>
      )}
      <Tabs label="Parts of the scenario" options={tabs} value={tab} onValue={setTab}>
        <div hidden={tab !== "steps"}>
          <StepsEditor {...parts} quizzes={quizzes} problems={problems} />
        </div>
        {tab === "tasks" && <TasksEditor {...parts} />}
        {tab === "settings" && <Settings {...parts} templates={templates} />}
        {problems
          .filter(({ step }) => step === null)
          .map(({ is_error, message }) => (
            <Notice key={message} tone={is_error ? "danger" : "warn"}>
              <Phrase text={sentence(message)} />
            </Notice>
          ))}
      </Tabs>
      {isClashing && (
        <Confirm
          title="Somebody else has edited it"
          action="Overwrite theirs"
          onConfirm={write}
          onClose={() => setClashing(false)}
        >
          What you changed has been changed by another since you opened it. To keep theirs, copy your text and reload.
        </Confirm>
      )}
    </Page>
  );
}

/** What `roadstead lab lint` would say. The last answer stays until the next has come. */
function useProblems(spec: ScenarioSpec): Problem[] {
  const [problems, setProblems] = useState<Problem[]>([]);
  const asked = useSettled(JSON.stringify(spec), TYPING_PAUSE);
  useEffect(() => {
    const abort = new AbortController();
    lintScenario(JSON.parse(asked) as ScenarioSpec, abort.signal).then(setProblems, (error: unknown) => {
      const message = `the scenario could not be checked. ${error instanceof Error ? error.message : ""}`;
      if (!abort.signal.aborted) setProblems([{ step: null, line: null, is_error: false, message }]);
    });
    return () => abort.abort();
  }, [asked]);
  return problems;
}
