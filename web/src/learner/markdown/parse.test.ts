// @vitest-environment jsdom

import { describe, expect, test } from "vitest";
import { commands, hereDocument } from "./keystrokes";
import { blocksOf, parse, type Piece } from "./parse";
import { isRight, parseQuiz, shuffled } from "./quiz";

const fields = { public_ip: "192.0.2.7", tainted: false, hostname: "<b>*x*</b>\nreboot", user: "javascript:alert(1)" };
const values = { session: "ss-1", machines: [{ name: "Box", fields }] };

/** The tree in one line: `tag[attribute=value](children)`, with text in quotes. */
function outline(pieces: Piece[]): string {
  const shown = pieces.filter((piece) => piece !== "\n");
  const one = (piece: Piece) => {
    if (typeof piece === "string") return `'${piece.trim()}'`;
    const inner = "children" in piece ? `(${outline(piece.children)})` : "";
    if (piece.kind !== "markup") return piece.kind + inner;
    return piece.tag + Object.entries(piece.attributes).reduce((all, it) => `${all}[${it.join("=")}]`, "") + inner;
  };
  return shown.map(one).join(" ");
}

const fenced = (info: string, body: string) => `\`\`\`${info}\n${body}\n\`\`\``;

describe("a fence", () => {
  test.each([
    ["ctr:box", "ls\npwd", { kind: "run", machine: "box", text: "ls\npwd", clicks: Infinity }],
    ["ctr:box:2", "ls", { kind: "run", clicks: 2 }],
    ["ctr:box:often", "ls", { kind: "run", clicks: Infinity }],
    ["file:yaml:/etc/a.yaml:box", "a: 1", { kind: "file", language: "yaml", path: "/etc/a.yaml", machine: "box" }],
    ["file:text:${vminfo:box:public_ip}.txt:box", "", { kind: "file", path: "192.0.2.7.txt", machine: "box" }],
    ["verifyTask:box:nginx runs", "Check it", { kind: "check", machine: "box", task: "nginx runs", label: "Check it" }],
    ["note:warn:Mind: the gap", "x", { kind: "note", sort: "warn", title: "Mind: the gap" }],
    ["note", "x", { kind: "note", sort: "info", title: "" }],
    ["note:shout", "x", { kind: "note", sort: "info" }],
    ["hidden:A hint", "x", { kind: "hidden", title: "A hint" }],
    ["glossary:pod", "x", { kind: "glossary", title: "pod" }],
    ["mermaid", "graph LR", { kind: "diagram", text: "graph LR" }],
    ["python:main.py", "<b>", { kind: "code", language: "python", title: "main.py", text: "<b>" }],
    ["", "a\n~~~~\nb", { kind: "code", language: "", text: "a\n~~~~\nb" }],
    [
      "quiz:Ships:3:1:true",
      "- a:(x)\n---\n- b:(x)",
      { quiz: { title: "Ships", attempts: 3, count: 1, shuffle: true } },
    ],
    ["quiz:Ships::9", "- a:(x)\n---\n\n---\n- b:(x)", { quiz: { attempts: 1, count: 2, shuffle: false } }],
  ])("%j", (info, body, block) => {
    expect(blocksOf(parse(fenced(info, body), values))).toMatchObject([block]);
  });

  test.each([
    [fenced("hidden:Hint", "**Try**\n~~~ctr:box\nls\n~~~"), "hidden(p(strong('Try')) run)"],
    [fenced("note:task", "~~~~hidden:a\n~~~ctr:box\nls\n~~~\n~~~~"), "note(hidden(run))"],
    [fenced("", "before\n\n~~~ctr:box\nls\n~~~\nafter"), "group(code run code)"],
    [fenced("bash", "~~~ctr:box\nls\n~~~"), "code"],
    ["1. One\n   ```ctr:box\n   ls\n   ```", "ol(li('One' run))"],
    ["<details><summary>S</summary>\n\n```ctr:box\nls\n```\n\n</details>", "details(summary('S') run)"],
    ["\ufeff```ctr:box\r\nls\r\n```\r\n", "run"],
  ])("inside another: %j", (text, tree) => {
    expect(outline(parse(text, values))).toBe(tree);
  });

  test("has an id of its own, and nesting has an end", () => {
    let text = "deep";
    for (let level = 3; level < 30; level++) text = `${"~".repeat(level)}hidden:x\n${text}\n${"~".repeat(level)}`;
    expect(blocksOf(parse(text, values)).map((block) => block.id)).toEqual([0, 1, 2, 3, 4, 5, 6, 7, 8]);
  });
});

test.each([
  ["${session} ${vminfo:BOX:public_ip} ${vminfo:box:tainted}", "p('ss-1 192.0.2.7 false')"],
  ["${vminfo:no:public_ip} ${vminfo:box:a_b_c} ${HOME}", "p('${vminfo:no:public_ip} ${vminfo:box:a_b_c} ${HOME}')"],
  ["${vminfo:box:constructor}", "p('${vminfo:box:constructor}')"],
  ["`${vminfo:box:public_ip}`", "p(code('192.0.2.7'))"],
  ["http://a.${vminfo:box:public_ip}.test", "p(a[href=http://a.192.0.2.7.test]('http://a.192.0.2.7.test'))"],
  ['<a href="https://${vminfo:box:public_ip}" target="_top">x</a>', "p(a[href=https://192.0.2.7]('x'))"],
  ["${vminfo:box:hostname}", "p('<b>*x*</b>reboot')"],
  ["[x](${vminfo:box:user})", "p(a('x'))"],
])("the variables of %j", (text, tree) => {
  expect(outline(parse(text, values))).toBe(tree);
});

test.each([
  ["<script>alert(1)</script>", "'<script>alert(1)</script>'"],
  ["a <script><iframe src=x></script>", "p('a <script><iframe src=x></script>')"],
  ["Type <YOUR NAME> here", "p('Type <YOUR NAME> here')"],
  ["<svg onload=alert(1)>", "'<svg onload=alert(1)>'"],
  ["<img src=x onerror=alert(1)>", "'<img src=x onerror=alert(1)>'"],
  ['<img src="https://a.test/a.png" alt=">" onerror="alert(1)">', "img[src=https://a.test/a.png][alt=>]()"],
  ['<b style="position:fixed" class="button" id="app" aria-hidden="true">x</b>', "p(b('x'))"],
  ['<div data-block="0">x</div>\n\n```ctr:box\nls\n```', "div('x') run"],
  ["[x](javascript:alert(1)) [y](JaVa&#9;Script:alert(1))", "p(a('x') '' a('y'))"],
  ["[x](data:text/html,a) [y](/auth/delete) [z](//a.test)", "p(a('x') '' a('y') '' a('z'))"],
  ["![x](/auth/delete) [m](mailto:a@a.test)", "p(img[alt=x]() '' a[href=mailto:a@a.test]('m'))"],
  ["<!-- lab test: skip -->\nShown", "p('Shown')"],
  ["- [x] done", "ul(li('☑ done'))"],
])("markup stays harmless: %j", (text, tree) => {
  expect(outline(parse(text, values))).toBe(tree);
});

test("text that is nested too deeply to parse is shown as it is", () => {
  const text = `${">".repeat(20_000)} deep`;
  expect(parse(text, values)).toMatchObject([{ kind: "code", text }]);
});

describe("a quiz", () => {
  const body = [
    "-$title-: Which float?\n-$info-: Two do\n-$validation-: detailed\n-$errorMsg-: No: look again",
    "- Cork:(x)\n- Lead:()\n- Oak:(X)\n- Iron:(x) \n---\n-$type-: radio\n-$successMsg-: Yes\n- A:(x)",
  ].join("\n");
  const [first, second] = parseQuiz([], body).questions;

  test("has keys, and defaults for them", () => {
    expect([first, second]).toMatchObject([
      { title: "Which float?", info: "Two do", isRadio: false, validation: "detailed", errorMessage: "No: look again" },
      { title: "", isRadio: true, validation: "standard", successMessage: "Yes" },
    ]);
  });

  test.each([
    [[2, 0], true],
    [[0], false],
    [[0, 2, 3], false],
    [[], false],
  ])("marks %j as %s", (chosen, expected) => {
    expect(first && isRight(first, chosen)).toBe(expected);
  });

  test("is dealt in every order, and alike for one seed", () => {
    const deal = (seed: number) => shuffled(["a", "b", "c"], seed).join("");
    expect(new Set(Array.from({ length: 100 }, (_, seed) => deal(seed))).size).toBe(6);
    expect(deal(7)).toBe(deal(7));
  });
});

test.each([
  [commands("cd /\nls"), "cd /\rls\r"],
  [hereDocument("~/a", "$HOME"), "cat << END_OF_FILE > ~/a\r$HOME\rEND_OF_FILE\r"],
  [hereDocument("a", "END_OF_FILE"), "cat << END_OF_FILEEND_OF_FILE > a\rEND_OF_FILE\rEND_OF_FILEEND_OF_FILE\r"],
  [hereDocument("a", "\tb\\\t"), "cat << END_OF_FILE > a\r$(printf '\\t')b\\\\$(printf '\\t')\rEND_OF_FILE\r"],
])("a click types %j", (typed, expected) => {
  expect(typed).toBe(expected);
});
