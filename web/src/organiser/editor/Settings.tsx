import { Plus, Trash2 } from "lucide-preact";
import type { VNode } from "preact";
import type { Template } from "../../api/labs";
import { distinct } from "../../lib/sort";
import { Button, Card, Checkbox, Field, Input, Select } from "../../ui";
import type { PartProps } from "./ScenarioEditor";

export function Settings({ manuscript, edit, templates }: PartProps & { templates: Template[] }): VNode {
  const { machines } = manuscript;
  const text = (field: "name" | "description" | "categories" | "tags" | "keepalive_duration" | "pause_duration") => (
    <Input value={manuscript[field]} onValue={(value) => edit({ [field]: value })} />
  );
  const fresh = {
    name: `box${machines.length + 1}`,
    template: templates[0]?.id ?? "",
    group: machines.at(-1)?.group ?? 0,
  };
  const add = (
    <Button
      size="small"
      icon={Plus}
      disabled={!fresh.template}
      onClick={() => edit({ machines: [...machines, fresh] })}
    >
      Add a machine
    </Button>
  );
  return (
    <div class="stack narrow-form">
      <Card title="The scenario">
        <Field label="Name">{text("name")}</Field>
        <Field label="Description">{text("description")}</Field>
        <div class="grid">
          <Field label="Categories" hint="With commas between them. Courses pick by these.">
            {text("categories")}
          </Field>
          <Field label="Tags" hint="Words to find it by.">
            {text("tags")}
          </Field>
        </div>
      </Card>
      <Card title="Each learner's machines" actions={add}>
        {machines.length === 0 && <p class="muted">None. The learner only reads, unless a course brings machines.</p>}
        {machines.map((machine, index) => {
          const put = (changed: Partial<typeof machine>) =>
            edit({ machines: machines.with(index, { ...machine, ...changed }) });
          const options = distinct([machine.template, ...templates.map((it) => it.id)]).map((value) => {
            return { value, label: templates.find((it) => it.id === value)?.name || value };
          });
          const isTaken = machines.findIndex((it) => it.name.toLowerCase() === machine.name.toLowerCase()) < index;
          return (
            <div key={index} class="form-row" role="group" aria-label={`Machine ${index + 1}`}>
              <Field label="Name in the text" error={isTaken ? "Another machine has this name." : undefined}>
                <Input class="mono" value={machine.name} onValue={(name) => put({ name })} />
              </Field>
              <Field label="Template">
                <Select options={options} value={machine.template} onValue={(template) => put({ template })} />
              </Field>
              <Button
                variant="ghost"
                icon={Trash2}
                label="Remove the machine"
                onClick={() => edit({ machines: machines.toSpliced(index, 1) })}
              />
            </div>
          );
        })}
      </Card>
      <Card title="When the learner is away">
        <div class="grid">
          <Field label="Machines outlast a closed page by" hint="Such as 10m or 1h30m.">
            {text("keepalive_duration")}
          </Field>
          {manuscript.pauseable && <Field label="A pause lasts">{text("pause_duration")}</Field>}
        </div>
        <Checkbox checked={manuscript.pauseable} onValue={(pauseable) => edit({ pauseable })}>
          A learner may pause, and keep their machines for longer
        </Checkbox>
      </Card>
    </div>
  );
}
