import { ChevronRight, CircleAlert, Info, ListTodo, type LucideIcon, StickyNote, TriangleAlert } from "lucide-preact";
import { createContext, h, type ComponentChildren, type VNode } from "preact";
import { useContext, useMemo, useState } from "preact/hooks";
import type { Tone } from "../../ui";
import { Check } from "./Check";
import { Code, Runnable } from "./Code";
import { Diagram } from "./Diagram";
import "./markdown.css";
import { type Block, type Markup, parse, type Piece } from "./parse";
import { QuizBlock } from "./QuizBlock";
import type { Values } from "./variables";

const NO_VALUES: Values = { machines: [] };
const EMPTY_TAGS = ["br", "hr", "img"];

const NOTES: Record<(Block & { kind: "note" })["sort"], { name: string; tone: Tone; icon: LucideIcon }> = {
  info: { name: "Note", tone: "info", icon: Info },
  warn: { name: "Warning", tone: "warn", icon: TriangleAlert },
  caution: { name: "Caution", tone: "danger", icon: CircleAlert },
  task: { name: "Task", tone: "violet", icon: ListTodo },
  other: { name: "Aside", tone: "neutral", icon: StickyNote },
};

const TopHeading = createContext(3);

interface MarkdownProps {
  source: string;
  values?: Values;
  /** The level that `#` has in the page's outline. */
  topHeading?: number;
}

/** A step's text. Its blocks act on the `LabContext` around it. */
export function Markdown({ source, values = NO_VALUES, topHeading = 3 }: MarkdownProps): VNode {
  const pieces = useMemo(() => parse(source, values), [source, values]);
  return (
    <TopHeading.Provider value={topHeading}>
      <div class="prose">{draw(pieces)}</div>
    </TopHeading.Provider>
  );
}

function draw(pieces: Piece[]): ComponentChildren[] {
  return pieces.map((piece) => {
    if (typeof piece === "string") return piece;
    return piece.kind === "markup" ? <Element markup={piece} /> : <Fence key={piece.id} block={piece} />;
  });
}

function Element({ markup: { tag, attributes, children } }: { markup: Markup }): VNode {
  const top = useContext(TopHeading);
  const level = /^h(\d)$/.exec(tag)?.[1];
  const ours = {
    ...(tag === "a" && { target: "_blank", rel: "noreferrer" }),
    ...(tag === "img" && { alt: attributes.alt ?? "", loading: "lazy", referrerpolicy: "no-referrer" }),
    ...(tag === "details" && { open: "open" in attributes }),
    // These scroll sideways, which must work by keyboard.
    ...((tag === "table" || tag === "pre") && { tabIndex: 0 }),
    "data-level": level,
  };
  const name = level ? `h${Math.min(Number(level) + top - 1, 6)}` : tag;
  return h(name, { ...attributes, ...ours }, EMPTY_TAGS.includes(tag) ? undefined : draw(children));
}

function Fence({ block }: { block: Block }): VNode {
  switch (block.kind) {
    case "run":
    case "file":
      return <Runnable block={block} />;
    case "code":
      return <Code text={block.text} language={block.language} title={block.title} />;
    case "check":
      return <Check machine={block.machine} task={block.task} label={block.label} />;
    case "quiz":
      return <QuizBlock id={block.id} quiz={block.quiz} />;
    case "diagram":
      return <Diagram text={block.text} />;
    case "group":
      return <>{draw(block.children)}</>;
    case "glossary":
      return <Term term={block.title}>{draw(block.children)}</Term>;
    case "hidden":
      return (
        <details class="folded">
          <summary>
            <ChevronRight size={16} />
            {block.title || "Show"}
          </summary>
          <div>{draw(block.children)}</div>
        </details>
      );
    case "note": {
      const { name, tone, icon: Icon } = NOTES[block.sort];
      return (
        <div class="note" role="note" data-tone={tone}>
          <strong class="row toned">
            <Icon size={16} />
            {block.title || name}
          </strong>
          {draw(block.children)}
        </div>
      );
    }
  }
}

/** Its meaning shows under the pointer, and stays after a press, for fingers and keys. */
function Term({ term, children }: { term: string; children: ComponentChildren }): VNode {
  const [isPinned, setPinned] = useState(false);
  return (
    <div class="term">
      <button type="button" aria-expanded={isPinned} onClick={() => setPinned(!isPinned)}>
        {term || "Glossary"}
      </button>
      <div>{children}</div>
    </div>
  );
}
