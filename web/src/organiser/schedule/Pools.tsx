import { Plus, Trash2 } from "lucide-preact";
import type { VNode } from "preact";
import { distinct } from "../../lib/sort";
import { Button, Card, Checkbox, Field, Input, Notice, Select } from "../../ui";
import { needsOf, type Pool, poolsOf } from "./draft";
import type { PartProps } from "./ScheduleClass";

const MOST = 10_000;

/** A class's machines. They follow from the number of learners until one of them is edited. */
export function Pools({ draft, catalog, edit }: PartProps): VNode {
  const { environments, templates } = catalog;
  const pools = poolsOf(draft, catalog);
  const having = (template: string) => environments.filter((it) => Object.hasOwn(it.template_mapping, template));
  const offered = distinct(environments.flatMap((it) => Object.keys(it.template_mapping)));
  const poolOf = (template: string, count: string) => ({
    template,
    count,
    environment: having(template)[0]?.name ?? "",
  });
  const lacked = [...needsOf(draft, catalog).keys()].filter((needed) => !pools.some((it) => it.template === needed));

  const row = (pool: Pool, index: number) => {
    const put = (next: Pool) => edit({ pools: pools.with(index, next) });
    const kinds = distinct([pool.template, ...offered]).map((value) => {
      return { value, label: templates.find(({ id }) => id === value)?.name || value };
    });
    const places = distinct([pool.environment, ...having(pool.template).map((it) => it.name)]).map((value) => {
      return { value, label: environments.find(({ name }) => name === value)?.display_name || value };
    });
    return (
      <div key={index} class="form-row" role="group" aria-label={`Machines ${index + 1}`}>
        <Field label="Machines">
          <Input
            type="number"
            required
            min={0}
            max={MOST}
            value={pool.count}
            onValue={(count) => put({ ...pool, count })}
          />
        </Field>
        <Field label="Template">
          <Select options={kinds} value={pool.template} onValue={(template) => put(poolOf(template, pool.count))} />
        </Field>
        <Field label="Environment">
          <Select options={places} value={pool.environment} onValue={(environment) => put({ ...pool, environment })} />
        </Field>
        <Button
          variant="ghost"
          icon={Trash2}
          label="Remove these machines"
          onClick={() => edit({ pools: pools.toSpliced(index, 1) })}
        />
      </div>
    );
  };
  const spare = lacked.find((it) => offered.includes(it)) ?? offered[0];
  const add = spare !== undefined && (
    <Button size="small" icon={Plus} onClick={() => edit({ pools: [...pools, poolOf(spare, draft.learners || "1")] })}>
      Add machines
    </Button>
  );
  return (
    <Card title="Machines" actions={add}>
      <div class="grid">
        <Field
          label="Learners"
          hint={draft.pools ? "Changing it resets the machines below." : "How many work at once. More wait in line."}
        >
          <Input
            type="number"
            min={0}
            max={MOST}
            value={draft.learners}
            onValue={(learners) => edit({ learners, pools: null })}
          />
        </Field>
        <Field label="Queue" hint="The LocalQueue whose quota pays for pod machines.">
          <Input placeholder="default" value={draft.queue} onValue={(queue) => edit({ queue })} />
        </Field>
      </div>
      {pools.map(row)}
      {lacked.map((template) => (
        <Notice key={template} tone="warn">
          The content needs machines of <code>{template}</code>, and{" "}
          {offered.includes(template) ? "the class has none." : "no environment has that template."}
        </Notice>
      ))}
      <Checkbox checked={draft.onDemand} onValue={(onDemand) => edit({ onDemand })}>
        Make a machine only when a learner asks, rather than before the class
      </Checkbox>
    </Card>
  );
}
