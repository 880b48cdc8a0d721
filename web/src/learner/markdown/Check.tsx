import { CircleCheck, CircleDashed, CircleX } from "lucide-preact";
import type { VNode } from "preact";
import { useContext } from "preact/hooks";
import { sentence, type TaskResult } from "../../api/labs";
import { useAction } from "../../lib/async";
import { Button, Phrase } from "../../ui";
import { useRemembered } from "../memory";
import { LabContext, taskKey } from "./lab";

/** A task of the scenario, with a button that has the shell server check it. */
export function Check({ machine, task, label = "" }: { machine: string; task: string; label?: string }): VNode {
  const lab = useContext(LabContext);
  const [result, setResult] = useRemembered<TaskResult | null>(lab.memory, taskKey(lab, machine, task), null);
  const check = useAction(async () => setResult((await lab.check?.(machine, task)) ?? null));
  const groups = lab.tasks.filter((group) => group.vm_name.toLowerCase() === machine.toLowerCase());
  const description = groups.flatMap((group) => group.tasks).find(({ name }) => name === task)?.description;

  const isPassed = result?.task_output.success;
  const Icon = isPassed ? CircleCheck : result ? CircleX : CircleDashed;
  const trouble = check.error?.message ?? (result?.error ? sentence(result.error) : "");
  return (
    <div
      class="check"
      role="group"
      aria-label={`Task ${task}`}
      data-tone={isPassed ? "ok" : result ? "warn" : "neutral"}
    >
      <Icon size={22} />
      <div class="grow">
        <strong>{label || task}</strong>
        {description && <p>{description}</p>}
        <div role="status">
          {check.busy ? (
            result && <p>Checking…</p>
          ) : trouble ? (
            <p class="toned">
              It could not be checked. <Phrase text={trouble} />
            </p>
          ) : (
            result && <Verdict result={result} />
          )}
        </div>
      </div>
      <Button
        variant={result ? "default" : "primary"}
        busy={check.busy}
        disabled={!lab.check}
        onClick={() => check.run()}
      >
        {result ? "Check again" : "Check"}
      </Button>
    </div>
  );
}

function Verdict({ result: { task, task_output: output } }: { result: TaskResult }): VNode {
  if (output.success) return <p class="toned">Passed.</p>;
  const printed = output.actual_output_value.trim();
  const code = task.return_type.startsWith("Return_Code") ? `ended with code ${output.actual_return_code}, and ` : "";
  return (
    <>
      <p class="toned">
        Not yet. The check {code}printed{printed ? ":" : " nothing."}
      </p>
      {printed && <pre tabIndex={0}>{printed}</pre>}
    </>
  );
}
