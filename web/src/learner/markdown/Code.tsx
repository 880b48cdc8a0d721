import { Check, FilePlus, FileText, Play, SquareTerminal } from "lucide-preact";
import type { VNode } from "preact";
import { useCallback, useContext } from "preact/hooks";
import { toError, useAsync } from "../../lib/async";
import { Button, toast } from "../../ui";
import { Copy } from "../Copy";
import { useRemembered } from "../memory";
import { commands, hereDocument } from "./keystrokes";
import { blockKey, LabContext } from "./lab";
import type { Block } from "./parse";

/** It is plain until the grammars have come, and stays so if they do not. */
function Coloured({ language, text }: { language: string; text: string }): VNode {
  const colour = useCallback(
    async () => (language ? (await import("./highlight")).highlight(language, text) : text),
    [language, text],
  );
  return <code>{useAsync(colour).data ?? text}</code>;
}

export function Code({ text, language, title }: { text: string; language: string; title: string }): VNode {
  return (
    <div class="code">
      <div class={title ? "code-bar" : "code-bar floating"}>
        {title && <FileText size={14} />}
        <span class="grow">{title}</span>
        <Copy text={text} label="Copy the code" />
      </div>
      <pre>
        <Coloured language={language} text={text} />
      </pre>
    </div>
  );
}

/** Commands, or a file, that a click types into a machine's terminal. */
export function Runnable({ block }: { block: Block & { kind: "run" | "file" } }): VNode {
  const lab = useContext(LabContext);
  const [clicks, setClicks] = useRemembered(lab.memory, blockKey(lab, block.id), 0);
  const isFile = block.kind === "file";
  const isSpent = !isFile && clicks >= block.clicks;
  const canRun = lab.run !== undefined && !isSpent;
  // After a click the keyboard goes to the terminal, which may ask something. After Enter it stays in the text.
  const run = ({ detail: presses }: MouseEvent): void => {
    if (!canRun) return;
    try {
      lab.run?.(block.machine, isFile ? hereDocument(block.path, block.text) : commands(block.text), presses > 0);
      setClicks(clicks + 1);
    } catch (error) {
      toast(toError(error).message, "warn");
    }
  };
  const verb = isFile ? "Write" : "Run";
  return (
    <div class="code" data-runnable={canRun || undefined} data-ran={clicks > 0 || undefined}>
      <div class="code-bar">
        {isFile ? <FileText size={14} /> : <SquareTerminal size={14} />}
        <span class="grow">{isFile ? `${block.path} on ${block.machine}` : block.machine}</span>
        <Copy text={block.text} label={isFile ? "Copy the file" : "Copy the commands"} />
        <Button
          class="run"
          size="small"
          icon={clicks > 0 ? Check : isFile ? FilePlus : Play}
          disabled={!canRun}
          onClick={run}
        >
          {isSpent ? "Done" : clicks > 0 ? `${verb} again` : verb}
          <span class="visually-hidden"> {isFile ? block.path : block.text.split("\n", 1)[0]}</span>
        </Button>
      </div>
      {/* Selecting a part ends in a click too, and so does each half of a double click. */}
      <pre onClick={(event) => event.detail === 1 && getSelection()?.isCollapsed !== false && run(event)}>
        <Coloured language={isFile ? block.language : "bash"} text={block.text} />
      </pre>
    </div>
  );
}
