// What a click types.

/** Each line, and Enter. */
export function commands(text: string): string {
  return `${text.replaceAll("\n", "\r")}\r`;
}

/** The delimiter is unquoted, as HobbyFarm's is, so the shell expands `$` in the text. */
export function hereDocument(path: string, text: string): string {
  let end = "END_OF_FILE";
  while (text.includes(end)) end += end;
  // A typed tab would ask the shell for a completion.
  const typed = text.replace(/\\[^]|\t/g, (found) =>
    found.endsWith("\t") ? `${found.length > 1 ? "\\\\" : ""}$(printf '\\t')` : found,
  );
  return commands(`cat << ${end} > ${path}\n${typed}\n${end}`);
}
