import "./frame.css";

import { LogOut, Menu, X } from "lucide-preact";
import type { ComponentChildren, VNode } from "preact";
import { useCallback, useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { getRights, signOut } from "../api/console";
import * as learner from "../learner/routes";
import { toError, useAsync } from "../lib/async";
import { shortName } from "../lib/format";
import { withQuery } from "../lib/paths";
import { navigate, usePlace } from "../lib/router";
import type { NavLink } from "../lib/routes";
import * as operator from "../operator/routes";
import * as organiser from "../organiser/routes";
import { Button, Link, Logo, toast } from "../ui";
import { useConfig, useSession } from "./session";
import { ThemeSwitch } from "./theme";

/** The sidebar around a page. On a narrow screen it folds into a bar. */
export function Frame({ children }: { children: ComponentChildren }): VNode {
  const { path } = usePlace();
  const main = useRef<HTMLElement>(null);
  const [isOpen, setOpen] = useState(false);
  // A link in the sidebar hands the focus to the page that it opens.
  useLayoutEffect(() => {
    if (document.activeElement?.closest(".sidebar")) main.current?.focus({ preventScroll: true });
    setOpen(false);
  }, [path]);
  useSearchKey();
  return (
    <div class="frame">
      <header class="sidebar" data-open={isOpen}>
        <Button class="skip" onClick={() => main.current?.focus()}>
          Skip to the page
        </Button>
        <div class="sidebar-top">
          <Link to="/">
            <Logo />
          </Link>
          <Button
            variant="ghost"
            icon={isOpen ? X : Menu}
            label="Menu"
            aria-expanded={isOpen}
            onClick={() => setOpen(!isOpen)}
          />
        </div>
        <Navigation />
        <Account />
      </header>
      <main ref={main} tabIndex={-1}>
        {children}
      </main>
    </div>
  );
}

/** Lets `/` move to the page's search box. */
function useSearchKey(): void {
  useEffect(() => {
    const listen = (event: KeyboardEvent): void => {
      const isTyping = document.activeElement?.closest("input:not([type=radio]), textarea, select, dialog");
      const box = document.querySelector<HTMLElement>("main [aria-keyshortcuts='/']");
      if (event.key !== "/" || event.ctrlKey || event.metaKey || isTyping || !box) return;
      event.preventDefault();
      box.focus();
    };
    addEventListener("keydown", listen);
    return () => removeEventListener("keydown", listen);
  }, []);
}

function Navigation(): VNode {
  const { path, query } = usePlace();
  const session = useSession();
  const [isUser, hasLabs] = [Boolean(session?.user), Boolean(session?.labs)];
  const rights = useAsync(useCallback(async (signal) => (isUser ? getRights(undefined, signal) : undefined), [isUser]));
  const teaching = useAsync(useCallback(async (signal) => (hasLabs ? organiser.allowedLinks(signal) : []), [hasLabs]));
  // If the rights cannot be had, each page says for itself what is refused.
  const allowed = operator.links.filter(({ right }) => !right || (rights.data?.[right] ?? rights.error));
  const namespace = query.get("namespace") ?? undefined;
  const sections: Record<string, NavLink[]> = {
    Fleet: isUser ? allowed.map((link) => ({ ...link, to: withQuery(link.to, { namespace }) })) : [],
    Teach: teaching.data ?? [],
    Learn: useConfig().labs ? learner.links : [],
  };
  return (
    <nav aria-label="Pages">
      {Object.entries(sections).map(
        ([title, links]) =>
          links.length > 0 && (
            <div key={title}>
              <p>{title}</p>
              <ul class="plain-list" aria-label={title}>
                {links.map(({ to, label, icon: Icon }) => (
                  <li key={label}>
                    <Link to={to} aria-current={leadsTo(to, path) ? "page" : undefined}>
                      <Icon size={16} />
                      {label}
                    </Link>
                  </li>
                ))}
              </ul>
            </div>
          ),
      )}
    </nav>
  );
}

function leadsTo(link: string, path: string): boolean {
  const [to] = link.split("?");
  return path === to || path.startsWith(`${to ?? ""}/`);
}

function Account(): VNode {
  const session = useSession();
  const name = session?.user?.username ?? session?.labs?.email;
  const leave = (): void => {
    signOut().catch((error: unknown) => {
      toast(`This browser is signed out, but the session could not be ended. ${toError(error).message}`, "danger");
    });
    navigate("/", { force: true });
  };
  return (
    <div class="account">
      {name && (
        <div class="account-name">
          <span class="avatar" aria-hidden>
            {/[\p{L}\p{N}]/u.exec(shortName(name))}
          </span>
          <span class="grow truncate" title={name}>
            {shortName(name)}
          </span>
          <Button variant="ghost" icon={LogOut} label="Sign out" onClick={leave} />
        </div>
      )}
      <div class="account-name">
        <ThemeSwitch />
        <span class="grow small version">{useConfig().version}</span>
      </div>
    </div>
  );
}
