import { expect, test } from "vitest";
import { changes } from "../changes";
import { blank, manuscriptOf, specOf } from "./manuscript";

const task = (name: string) => {
  return {
    name,
    description: "",
    command: "true",
    expected_output_value: "",
    expected_return_code: 0,
    return_type: "Return_Code",
  };
};

test("a scenario that is opened and not edited has no changes", () => {
  const spec = {
    ...blank("box"),
    categories: ["linux", "shell"],
    virtualmachines: [{ a: "box", b: "gpu" }, { c: "box" }] as Record<string, string>[],
    vm_tasks: [
      { vm_name: "b", tasks: [task("x"), task("y")] },
      { vm_name: "a", tasks: [task("z")] },
    ],
  };
  expect(changes(spec, specOf(manuscriptOf(spec)))).toEqual({});
});

test("what is half typed is saved tidily", () => {
  const machines = ["z", "a"].map((name) => ({ name, template: "box", group: 3 }));
  const spec = specOf({ ...manuscriptOf(blank("box")), tags: " a,, b , a,", keepalive_duration: "", machines });
  expect(spec).toMatchObject({ tags: ["a", "b"], keepalive_duration: "5m" });
  expect(JSON.stringify(spec.virtualmachines)).toBe('[{"a":"box","z":"box"}]');
});
