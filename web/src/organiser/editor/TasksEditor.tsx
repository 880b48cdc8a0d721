import { ListChecks, Plus, Trash2 } from "lucide-preact";
import type { VNode } from "preact";
import { distinct } from "../../lib/sort";
import { Button, Card, Empty, Field, Input, Select, TextArea } from "../../ui";
import type { Manuscript } from "./manuscript";
import type { PartProps } from "./ScenarioEditor";

const RULES = [
  { value: "Return_Code", label: "It ends with a code" },
  { value: "Return_Text", label: "It prints a text" },
  { value: "Return_Code_And_Text", label: "Both of those" },
  { value: "Match_Regex", label: "What it prints matches a pattern" },
];

/** The commands that check a learner's work. */
export function TasksEditor({ manuscript: { tasks, machines }, edit }: PartProps): VNode {
  const fresh = {
    machine: machines[0]?.name ?? "",
    name: `task-${tasks.length + 1}`,
    description: "",
    command: "",
    return_type: "Return_Code",
    expected_return_code: 0,
    expected_output_value: "",
  };
  const add = (
    <Button icon={Plus} onClick={() => edit({ tasks: [...tasks, fresh] })}>
      Add a task
    </Button>
  );
  if (tasks.length === 0) {
    return (
      <Card>
        <Empty title="It has no tasks" icon={ListChecks} action={add}>
          A task is a command that is run on the learner's machine when they press Check.
        </Empty>
      </Card>
    );
  }
  return (
    <div class="stack narrow-form">
      {tasks.map((task, index) => {
        const put = (changed: Partial<Manuscript["tasks"][number]>) =>
          edit({ tasks: tasks.with(index, { ...task, ...changed }) });
        const remove = (
          <Button
            variant="ghost"
            size="small"
            icon={Trash2}
            label="Delete the task"
            onClick={() => edit({ tasks: tasks.toSpliced(index, 1) })}
          />
        );
        const rule = task.return_type;
        return (
          <Card key={index} title={task.name || "Task"} actions={remove}>
            <div class="grid">
              <Field label="Name">
                <Input value={task.name} onValue={(name) => put({ name })} />
              </Field>
              <Field label="Machine">
                {machines.length > 0 ? (
                  <Select
                    options={distinct([task.machine, ...machines.map((it) => it.name)])}
                    value={task.machine}
                    onValue={(machine) => put({ machine })}
                  />
                ) : (
                  <Input
                    placeholder="As the course calls it"
                    value={task.machine}
                    onValue={(machine) => put({ machine })}
                  />
                )}
              </Field>
            </div>
            <Field label="What the learner is told to achieve">
              <Input value={task.description} onValue={(description) => put({ description })} />
            </Field>
            <Field label="Command">
              <TextArea
                class="mono"
                rows={2}
                spellcheck={false}
                value={task.command}
                onValue={(command) => put({ command })}
              />
            </Field>
            <div class="grid">
              <Field label="It passes if">
                <Select options={RULES} value={rule} onValue={(return_type) => put({ return_type })} />
              </Field>
              {rule.startsWith("Return_Code") && (
                <Field label="Exit code">
                  <Input
                    type="number"
                    min={0}
                    max={255}
                    value={String(task.expected_return_code)}
                    onValue={(code) => put({ expected_return_code: Math.trunc(Number(code)) })}
                  />
                </Field>
              )}
              {rule !== "Return_Code" && (
                <Field label={rule === "Match_Regex" ? "Regular expression" : "Text"}>
                  <TextArea
                    class="mono"
                    rows={1}
                    spellcheck={false}
                    value={task.expected_output_value}
                    onValue={(text) => put({ expected_output_value: text })}
                  />
                </Field>
              )}
            </div>
          </Card>
        );
      })}
      <div>{add}</div>
    </div>
  );
}
