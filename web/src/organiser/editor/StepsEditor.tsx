import { ArrowDown, ArrowUp, CircleAlert, ListOrdered, Plus, Trash2 } from "lucide-preact";
import type { VNode } from "preact";
import { useId, useMemo, useState } from "preact/hooks";
import { type Problem, type Quiz, sentence, type Step } from "../../api/labs";
import { type Lab, LabContext } from "../../learner/markdown/lab";
import { Markdown } from "../../learner/markdown/Markdown";
import { Memory } from "../../learner/memory";
import { useSettled } from "../../lib/hooks";
import { distinct } from "../../lib/sort";
import { Button, Confirm, Empty, Field, Input, Notice, Phrase, Select, TextArea } from "../../ui";
import { type Manuscript, specOf } from "./manuscript";
import type { PartProps } from "./ScenarioEditor";

const PREVIEW_PAUSE = 120;

function snippets({ machines, tasks }: Manuscript): Record<string, string> {
  const machine = machines[0]?.name ?? "MACHINE";
  const fence = (info: string, body: string) => `\n\`\`\`${info}\n${body}\n\`\`\`\n`;
  return {
    Command: fence(`ctr:${machine}`, "echo Hello"),
    File: fence(`file:yaml:config.yaml:${machine}`, "key: value"),
    Check: fence(`verifyTask:${tasks[0]?.machine ?? machine}:${tasks[0]?.name ?? "TASK"}`, "Check your work"),
    Note: fence("note:info", "Good to know."),
    Hint: fence("hidden:Show a hint", "Try this."),
    Quiz: fence("quiz:Test yourself:2", "-$title-: Which is right?\n-$type-: radio\n- This one:(x)\n- That one:()"),
    Diagram: fence("mermaid", "graph LR\n  Client --> Server"),
    Address: `\${vminfo:${machine}:private_ip}`,
  };
}

/** The list of steps, the text of one, and how a learner will see it. */
export function StepsEditor({
  manuscript,
  edit,
  quizzes,
  problems,
}: PartProps & { quizzes: Quiz[]; problems: Problem[] }): VNode {
  const { steps } = manuscript;
  const [place, setPlace] = useState(0);
  const [isDeleting, setDeleting] = useState(false);
  const id = useId();
  const step = steps[place];
  const arrange = (next: Step[], chosen: number): void => {
    edit({ steps: next });
    setPlace(Math.max(0, Math.min(chosen, next.length - 1)));
  };
  const fresh = { title: "New step", content: "", quiz: "" };
  const add = (
    <Button icon={Plus} onClick={() => arrange(steps.toSpliced(place + 1, 0, fresh), place + 1)}>
      Add a step
    </Button>
  );
  if (!step) return <Empty title="It has no steps" icon={ListOrdered} action={add} />;

  const put = (changed: Partial<Step>) => edit({ steps: steps.with(place, { ...step, ...changed }) });
  const move = (to: number) => arrange(steps.toSpliced(place, 1).toSpliced(to, 0, step), to);
  const area = () => document.getElementById(id) as HTMLTextAreaElement;
  const insert = (text: string): void => {
    area().focus();
    // eslint-disable-next-line @typescript-eslint/no-deprecated -- nothing else leaves the browser's undo working
    document.execCommand("insertText", false, text);
  };
  const showLine = (line: number): void => {
    const lines = area().value.split("\n");
    const start = lines.slice(0, line - 1).reduce((sum, it) => sum + it.length + 1, 0);
    area().setSelectionRange(start, start + (lines[line - 1]?.length ?? 0));
    area().focus();
  };
  const quizOptions = distinct([step.quiz, ...quizzes.map((it) => it.id)]).map((value) => {
    return { value, label: quizzes.find((it) => it.id === value)?.title ?? value };
  });
  const look = { variant: "ghost", size: "small" } as const;
  return (
    <div class="card step-editor">
      <nav class="stack tight" aria-label="Steps">
        <ol class="plain-list">
          {steps.map(({ title }, index) => (
            <li key={index}>
              <button type="button" aria-current={index === place && "step"} onClick={() => setPlace(index)}>
                <span class="count">{index + 1}</span>
                <span class="grow truncate">{title || "Untitled"}</span>
                {problems.some((it) => it.step === index) && (
                  <CircleAlert size={14} role="img" aria-label="Has problems" />
                )}
              </button>
            </li>
          ))}
        </ol>
        {add}
      </nav>
      <div class="stack tight step-source">
        <div class="row">
          <Input class="grow" aria-label="Title of the step" value={step.title} onValue={(title) => put({ title })} />
          <Button
            {...look}
            icon={ArrowUp}
            label="Move the step up"
            disabled={place === 0}
            onClick={() => move(place - 1)}
          />
          <Button
            {...look}
            icon={ArrowDown}
            label="Move the step down"
            disabled={place === steps.length - 1}
            onClick={() => move(place + 1)}
          />
          <Button {...look} icon={Trash2} label="Delete the step" onClick={() => setDeleting(true)} />
        </div>
        <div class="row snippets" role="group" aria-label="Insert">
          <span class="muted small">Insert</span>
          {Object.entries(snippets(manuscript)).map(([name, text]) => (
            <Button key={name} {...look} onClick={() => insert(text)}>
              {name}
            </Button>
          ))}
        </div>
        <TextArea
          key={place}
          id={id}
          aria-label="Text of the step, in Markdown"
          value={step.content}
          onValue={(content) => put({ content })}
        />
        <div class="step-problems" role="status">
          {problems
            .filter((it) => it.step === place)
            .map(({ line, is_error, message }, index) => (
              <button
                key={index}
                type="button"
                data-tone={is_error ? "danger" : "warn"}
                onClick={() => showLine(line ?? 1)}
              >
                <strong class="toned">Line {line}</strong> <Phrase text={sentence(message)} />
              </button>
            ))}
        </div>
        {quizOptions.length > 0 && (
          <Field label="A marked quiz after the text">
            <Select
              options={[{ value: "", label: "None" }, ...quizOptions]}
              value={step.quiz}
              onValue={(quiz) => put({ quiz })}
            />
          </Field>
        )}
      </div>
      <Preview key={place} manuscript={manuscript} step={step} place={place} />
      {isDeleting && (
        <Confirm
          title="Delete this step?"
          action="Delete step"
          onConfirm={() => Promise.resolve().then(() => arrange(steps.toSpliced(place, 1), place))}
          onClose={() => setDeleting(false)}
        >
          <strong>{step.title}</strong> is gone for good once you save.
        </Confirm>
      )}
    </div>
  );
}

function Preview({ manuscript, step, place }: { manuscript: Manuscript; step: Step; place: number }): VNode {
  const source = useSettled(step.content, PREVIEW_PAUSE);
  // Answers to a quiz would not suit the next version of it.
  const [text, memory] = useMemo(() => [source, new Memory()] as const, [source]);
  const lab: Lab = { tasks: specOf(manuscript).vm_tasks, memory, scenario: "", step: place };
  return (
    <section class="stack step-preview" aria-label="Preview" tabIndex={0}>
      <header>
        <p class="muted small">Preview</p>
        <h2>{step.title || "Untitled"}</h2>
      </header>
      <LabContext.Provider value={lab}>
        <Markdown source={text} />
      </LabContext.Provider>
      {step.quiz && <Notice>The marked quiz follows here.</Notice>}
    </section>
  );
}
