import { ArrowLeft, ArrowRight, ListChecks } from "lucide-preact";
import type { ComponentChildren, VNode } from "preact";
import { useContext, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Reading, TaskResult } from "../../api/labs";
import { useStore } from "../../lib/store";
import { Button, Dialog, Empty, Notice, Select } from "../../ui";
import { Check } from "../markdown/Check";
import { LabContext, taskKey } from "../markdown/lab";
import { Markdown } from "../markdown/Markdown";
import type { Values } from "../markdown/variables";
import { MarkedQuiz } from "./MarkedQuiz";

/** More would be too thin to see. */
const MOST_MARKS = 40;

interface StepsProps {
  reading: Reading;
  values: Values;
  furthest: number;
  onStep: (step: number) => void;
  /** What stands in the place of Next on the last step. A visitor has nothing there, and sits no quiz. */
  finish?: ComponentChildren;
}

/** One step of a scenario, and the ways to the others. */
export function Steps({ reading: { steps }, values, furthest, onStep, finish }: StepsProps): VNode {
  const { step: place } = useContext(LabContext);
  const step = steps[place];
  const heading = useRef<HTMLHeadingElement>(null);
  const hasMoved = useRef(false);
  // Next leads to the top of the new step, for the keyboard and a screen reader too.
  useLayoutEffect(() => {
    if (hasMoved.current) heading.current?.focus();
    hasMoved.current = false;
  }, [place]);
  const turn = (to: number): void => {
    hasMoved.current = true;
    onStep(to);
  };
  const options = steps.map(({ title }, index) => ({ value: String(index), label: `${index + 1}. ${title}` }));
  const marks = Math.min(steps.length, MOST_MARKS);
  const stateOf = (mark: number) => {
    const index = Math.floor((mark * steps.length) / marks);
    return index <= place ? "here" : index <= furthest ? "seen" : undefined;
  };
  return (
    <>
      <div class="step-marks" aria-hidden>
        {Array.from({ length: marks }, (_, mark) => (
          <i key={mark} data-state={stateOf(mark)} />
        ))}
      </div>
      <article key={place} class="step stack" tabIndex={0} aria-label="The step's text">
        {step ? (
          <>
            <header>
              <p class="step-count">
                Step {place + 1} of {steps.length}
              </p>
              <h2 ref={heading} tabIndex={-1}>
                {step.title}
              </h2>
            </header>
            <Markdown source={step.content} values={values} />
            {step.quiz && (finish ? <MarkedQuiz id={step.quiz} /> : <Notice>The learner has a quiz here.</Notice>)}
          </>
        ) : (
          <Empty title="This scenario has no steps">The machines are yours to explore.</Empty>
        )}
      </article>
      <nav class="step-nav" aria-label="Steps">
        <Button icon={ArrowLeft} label="Previous step" disabled={place === 0} onClick={() => turn(place - 1)} />
        {steps.length > 1 && (
          <Select
            aria-label="Go to a step"
            options={options}
            value={String(place)}
            onValue={(to) => onStep(Number(to))}
          />
        )}
        <span class="grow" />
        <Tasks />
        {place < steps.length - 1 ? (
          <Button variant="primary" onClick={() => turn(place + 1)}>
            Next
            <ArrowRight size={16} />
          </Button>
        ) : (
          finish
        )}
      </nav>
    </>
  );
}

/** The scenario's tasks, and how many of them have passed their last check. */
export function useTasks(): { all: { machine: string; task: string }[]; passed: number } {
  const lab = useContext(LabContext);
  const results = useStore(lab.memory.values) as Record<string, TaskResult | undefined>;
  const all = lab.tasks.flatMap(({ vm_name, tasks }) => tasks.map(({ name }) => ({ machine: vm_name, task: name })));
  return { all, passed: all.filter((it) => results[taskKey(lab, it.machine, it.task)]?.task_output.success).length };
}

/** Every task, since the text need not have a button for each. */
function Tasks(): VNode | null {
  const { all, passed } = useTasks();
  const [isOpen, setOpen] = useState(false);
  if (all.length === 0) return null;
  return (
    <>
      <Button variant="ghost" icon={ListChecks} onClick={() => setOpen(true)}>
        Tasks {passed}/{all.length}
      </Button>
      {isOpen && (
        <Dialog title="Tasks" wide onClose={() => setOpen(false)}>
          {all.map((it) => (
            <Check key={`${it.machine}/${it.task}`} {...it} />
          ))}
        </Dialog>
      )}
    </>
  );
}
