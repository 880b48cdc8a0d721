// A scenario as the editor holds it: flat lists that can be half typed, where the API has maps and groups.

import type { ScenarioSpec, Task } from "../../api/labs";

export interface Manuscript extends Omit<ScenarioSpec, "virtualmachines" | "vm_tasks" | "categories" | "tags"> {
  /** With commas between them. */
  categories: string;
  tags: string;
  /** Those of one `group` are claimed together. */
  machines: { name: string; template: string; group: number }[];
  tasks: (Task & { machine: string })[];
}

export function blank(template: string | undefined): ScenarioSpec {
  const content = "Say what the learner does here." + (template ? "\n\n```ctr:box\necho Hello\n```\n" : "");
  return {
    name: "",
    description: "",
    steps: [{ title: "First step", content, quiz: "" }],
    categories: [],
    tags: [],
    virtualmachines: template ? [{ box: template }] : [],
    keepalive_duration: "10m",
    pause_duration: "1h",
    pauseable: true,
    vm_tasks: [],
  };
}

export function manuscriptOf({ virtualmachines, vm_tasks, categories, tags, ...rest }: ScenarioSpec): Manuscript {
  return {
    ...rest,
    categories: categories.join(", "),
    tags: tags.join(", "),
    machines: virtualmachines.flatMap((it, group) =>
      Object.entries(it).map(([name, template]) => ({ name, template, group })),
    ),
    tasks: vm_tasks.flatMap(({ vm_name, tasks }) => tasks.map((task) => ({ ...task, machine: vm_name }))),
  };
}

/** It is the same for a manuscript and for what the API gives back of it, so the two can be compared as JSON. */
export function specOf({ machines, tasks, categories, tags, ...rest }: Manuscript): ScenarioSpec {
  const words = (text: string) => [...new Set(text.split(",").map((it) => it.trim()))].filter(Boolean);
  const taskOf = ({ name, description, command, expected_output_value, expected_return_code, return_type }: Task) => {
    return { name, description, command, expected_output_value, expected_return_code, return_type };
  };
  const byName = machines.toSorted((one, other) => (one.name < other.name ? -1 : 1));
  return {
    ...rest,
    name: rest.name.trim(),
    description: rest.description.trim(),
    // To the API, an empty field is one that is left out. These are its defaults.
    keepalive_duration: rest.keepalive_duration.trim() || "5m",
    pause_duration: rest.pause_duration.trim() || "2h",
    steps: rest.steps.map(({ title, content, quiz }) => ({ title, content, quiz })),
    categories: words(categories),
    tags: words(tags),
    virtualmachines: [...new Set(machines.map((it) => it.group))].map((group) =>
      Object.fromEntries(byName.filter((it) => it.group === group).map((it) => [it.name, it.template])),
    ),
    vm_tasks: [...new Set(tasks.map((it) => it.machine))].map((vm_name) => {
      return { vm_name, tasks: tasks.filter((it) => it.machine === vm_name).map(taskOf) };
    }),
  };
}
