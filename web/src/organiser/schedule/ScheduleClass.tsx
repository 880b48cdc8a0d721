import { BookOpen, CalendarCheck } from "lucide-preact";
import type { VNode } from "preact";
import { useCallback, useState } from "preact/hooks";
import { getCourses, getEnvironments, getEvent, getScenarios, getTemplates, saveEvent } from "../../api/labs";
import { useAction, useAsync } from "../../lib/async";
import { path } from "../../lib/paths";
import { navigate, useLeaveGuard } from "../../lib/router";
import { sortBy } from "../../lib/sort";
import {
  Button,
  Card,
  Checkbox,
  Empty,
  Field,
  Input,
  LinkButton,
  Loaded,
  Notice,
  Page,
  Phrase,
  SearchInput,
  toast,
} from "../../ui";
import { changes } from "../changes";
import "../organiser.css";
import { ifAllowed } from "../rights";
import { blank, type Catalog, type Draft, draftOf, fieldsOf, lacking, startingAt } from "./draft";
import { FitCheck } from "./FitCheck";
import { Pools } from "./Pools";
import { When } from "./When";

/** A list that is longer gets a search box. */
const SHORT_LIST = 8;

/** The form of a new class, or with `id` of an edit. */
export function ScheduleClass({ id }: { id?: string }): VNode {
  const load = useCallback(
    async (signal: AbortSignal) => {
      const [event, scenarios, courses, environments, templates] = await Promise.all([
        id === undefined ? undefined : getEvent(id, signal),
        getScenarios(signal),
        ifAllowed(getCourses(signal)),
        getEnvironments(signal),
        ifAllowed(getTemplates(signal)),
      ]);
      const catalog = { scenarios, courses, environments, templates };
      return { catalog, opened: event ? draftOf(event, catalog) : blank(Date.now()) };
    },
    [id],
  );
  const back = id ? { to: path`/classes/${id}`, label: "Class" } : { to: "/classes", label: "Classes" };
  return (
    <Page title={id ? "Edit the class" : "Schedule a class"} back={back}>
      <Loaded what="the form" resource={useAsync(load)}>
        {(loaded) => <Form id={id} {...loaded} />}
      </Loaded>
    </Page>
  );
}

export interface PartProps {
  draft: Draft;
  catalog: Catalog;
  edit: (changed: Partial<Draft>) => void;
}

function Form({ id, catalog, opened }: { id: string | undefined; catalog: Catalog; opened: Draft }): VNode {
  const [draft, setDraft] = useState(opened);
  const edit = (changed: Partial<Draft>) => setDraft((last) => ({ ...last, ...changed }));
  const edited = changes(fieldsOf(opened, catalog), fieldsOf(draft, catalog));
  const fields = id ? edited : fieldsOf(draft, catalog);
  useLeaveGuard(Object.keys(edited).length > 0);
  // A refusal is about the form as it was then.
  const [sent, setSent] = useState<Draft>();
  const save = useAction(async () => {
    setSent(draft);
    if (lacking(draft)) throw new Error(lacking(draft));
    const saved = await saveEvent(id, fields);
    toast(id ? "The class is saved." : "The class is scheduled. Hand out its code.");
    navigate(path`/classes/${saved}` + (id ? "" : "?tab=codes"), { force: true });
  });
  const parts = { draft, catalog, edit };
  return (
    <form
      class="class-form"
      onSubmit={(event) => {
        event.preventDefault();
        save.run();
      }}
    >
      <div class="stack">
        <Card title="The class">
          <div class="grid">
            <Field label="Name">
              <Input required value={draft.name} onValue={(name) => edit({ name })} />
            </Field>
            <Field label="Access code" hint="Five or more letters, digits, dots or dashes.">
              <Input class="mono" required maxLength={63} value={draft.code} onValue={(code) => edit({ code })} />
            </Field>
          </div>
          <Field label="Description">
            <Input value={draft.description} onValue={(description) => edit({ description })} />
          </Field>
        </Card>
        <When {...parts} />
        <Content {...parts} />
        <Pools {...parts} />
      </div>
      <Card title="Does it fit?" class="class-fit">
        <FitCheck id={id} fields={fields} {...parts} onMove={(start) => setDraft(startingAt(draft, start))} />
        {save.error && sent === draft && (
          <Notice tone="danger" title="Not saved">
            <Phrase text={save.error.message} />
          </Notice>
        )}
        <Button type="submit" variant="primary" size="large" icon={CalendarCheck} busy={save.busy}>
          {id ? "Save the class" : "Book the class"}
        </Button>
      </Card>
    </form>
  );
}

function Content({ draft, catalog, edit }: PartProps): VNode {
  const [search, setSearch] = useState("");
  const offers = (["courses", "scenarios"] as const).flatMap((kind) => {
    const known = sortBy<{ id: string; name: string; description: string }>(catalog[kind], (it) => it.name);
    const missing = draft[kind].filter((id) => !known.some((it) => it.id === id));
    return [...missing.map((id) => ({ id, name: id, description: "It cannot be found." })), ...known].map((it) => ({
      ...it,
      kind,
    }));
  });
  const write = <LinkButton to="/scenarios/_new">Write a scenario</LinkButton>;
  return (
    <Card
      title="What they learn"
      actions={offers.length > SHORT_LIST && <SearchInput label="Find a scenario" value={search} onValue={setSearch} />}
    >
      {offers.length === 0 && <Empty title="There are no scenarios to pick" icon={BookOpen} action={write} />}
      <div class="offers">
        {offers
          .filter(({ name }) => name.toLowerCase().includes(search.toLowerCase()))
          .map(({ kind, id, name, description }) => (
            <Checkbox
              key={`${kind}/${id}`}
              checked={draft[kind].includes(id)}
              onValue={(isOn) => edit({ [kind]: isOn ? [...draft[kind], id] : draft[kind].filter((it) => it !== id) })}
            >
              <span class="grow">
                <strong>{kind === "courses" ? `Course: ${name}` : name}</strong>
                <span class="muted small truncate">{description}</span>
              </span>
            </Checkbox>
          ))}
      </div>
      <Checkbox checked={draft.printable} onValue={(printable) => edit({ printable })}>
        Learners may print a scenario as a handout
      </Checkbox>
    </Card>
  );
}
