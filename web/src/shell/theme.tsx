import { Monitor, Moon, Sun } from "lucide-preact";
import type { VNode } from "preact";
import { Store, useStore } from "../lib/store";
import { Segmented } from "../ui/Choice";

const KEY = "roadstead.theme";

const THEMES = [
  { value: "light", label: "Light", icon: Sun },
  { value: "dark", label: "Dark", icon: Moon },
  { value: "system", label: "As the system", icon: Monitor },
] as const;

type Theme = (typeof THEMES)[number]["value"];

const theme = new Store<Theme>("system");

function apply(chosen: Theme): void {
  document.documentElement.dataset.theme = chosen;
  theme.set(chosen);
}

/** Applies the theme that was last chosen in this browser. */
export function restoreTheme(): void {
  try {
    apply(THEMES.find(({ value }) => value === localStorage.getItem(KEY))?.value ?? "system");
  } catch {
    // With storage turned off, the system's theme serves.
  }
}

function choose(chosen: Theme): void {
  apply(chosen);
  try {
    localStorage.setItem(KEY, chosen);
  } catch {
    // The choice then lasts as long as the page.
  }
}

export function ThemeSwitch(): VNode {
  return <Segmented label="Theme" options={THEMES} value={useStore(theme)} onValue={choose} iconOnly />;
}
