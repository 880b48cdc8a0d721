// What the two kinds of quiz have in common: those in the text, and those that the server marks.

import { Check, CircleHelp, X } from "lucide-preact";
import type { ComponentChildren, VNode } from "preact";
import { useId } from "preact/hooks";
import { Phrase } from "../../ui";

export function QuizFrame(props: { title: string; aside: string; children: ComponentChildren }): VNode {
  const title = props.title || "Quiz";
  return (
    <div class="quiz stack" role="group" aria-label={title}>
      <div class="row">
        <CircleHelp size={18} />
        <strong class="grow">{title}</strong>
        <span class="muted small">{props.aside}</span>
      </div>
      {props.children}
    </div>
  );
}

interface QuestionProps<Id> {
  title: string;
  info: string;
  isRadio: boolean;
  answers: { id: Id; text: string }[];
  chosen: Id[];
  /** Absent once it is handed in. */
  onChosen?: (chosen: Id[]) => void;
  /** What the learner is told. `right` is the right answers, if they may be shown. */
  mark?: { isRight: boolean; message: string; right?: Id[] };
}

export function Question<Id extends string | number>(props: QuestionProps<Id>): VNode {
  const { title, info, isRadio, answers, chosen, onChosen, mark } = props;
  const name = useId();
  const toggled = (id: Id) => (chosen.includes(id) ? chosen.filter((it) => it !== id) : [...chosen, id]);
  return (
    <fieldset class="question" disabled={!onChosen}>
      <legend>
        <Phrase text={title} />
      </legend>
      <p class="muted small">
        <Phrase text={info || (isRadio ? "Pick one." : "Pick all that apply.")} />
      </p>
      {answers.map(({ id, text }) => {
        const isChosen = chosen.includes(id);
        const isRight = mark?.right?.includes(id) ?? (mark?.isRight && isChosen);
        const isWrong = mark?.right && isChosen && !isRight;
        return (
          <label key={id} data-tone={isRight ? "ok" : isWrong ? "danger" : isChosen ? "accent" : undefined}>
            <input
              type={(isRadio ? "radio" : "checkbox") as "radio"}
              name={name}
              checked={isChosen}
              onChange={() => onChosen?.(isRadio ? [id] : toggled(id))}
            />
            <span class="grow">
              <Phrase text={text} />
            </span>
            {isRight && <Check size={16} role="img" aria-label="A right answer" />}
            {isWrong && <X size={16} role="img" aria-label="A wrong answer" />}
          </label>
        );
      })}
      {mark && (
        <p class="toned" data-tone={mark.isRight ? "ok" : "danger"}>
          <Phrase text={mark.message || (mark.isRight ? "Right." : "Not right.")} />
        </p>
      )}
    </fieldset>
  );
}
